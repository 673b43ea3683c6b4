"""What a manifest or a draft would cost on each model."""

from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import Query
from pydantic import Field

from modelgate.accounts.access import Caller, Owner
from modelgate.api.calls import new_router
from modelgate.api.context import AnyKey, Gate, Once
from modelgate.api.fields import Label, Output, ShownAmount
from modelgate.api.jobs import LINES_BODY, read_lines
from modelgate.errors import Problem
from modelgate.gateway import Gateway
from modelgate.jobs.compare import Comparison, Offer, compare
from modelgate.jobs.drafts import require_draft
from modelgate.jobs.manifest import JobEndpoint
from modelgate.jobs.preflight import MAX_MODELS
from modelgate.jobs.records import find_job
from modelgate.jobs.stored_lines import stored_lines

router = new_router("/v1/jobs", "Jobs")

Models = Annotated[list[Label] | None, Query(max_length=MAX_MODELS, description="Default: every usable model.")]


class Obstacle(Output):
    line: int | None = Field(description="The first that it concerns. Null if the fault is not a line's.")
    custom_id: str | None
    error: str
    field: str | None
    message: str


class Way(Output):
    """The cost of running every item this way, or else the `problem`."""

    estimated: ShownAmount | None = None
    highest: ShownAmount | None = None
    problem: Obstacle | None = None


class ModelCosts(Output):
    model: str
    alias: bool = Field(description="Whether the operator configured this name.")
    batch: Way
    live: Way


class Costs(Output):
    endpoint: str
    items: int
    input_tokens: int
    currency: Literal["USD"] = "USD"
    models: list[ModelCosts] = Field(description="Cheapest first, and then those that cannot run it.")


@router.post("/compare", openapi_extra=LINES_BODY)
async def compare_manifest(
    gate: Gate, caller: AnyKey, once: Once, endpoint: JobEndpoint, model: Models = None
) -> Costs:
    """Prices `{"items": […]}`, or a streamed manifest, on each model. Stores, holds and sends nothing."""
    return await _costs(gate, caller, await compare(gate, caller, endpoint, model or (), await read_lines(once)))


@router.post("/{job_id}/compare")
async def compare_draft(gate: Gate, caller: AnyKey, job_id: str, model: Models = None) -> Costs:
    """The same for a draft's items, whatever models they name."""
    job = await gate.db.read(find_job, caller, job_id)
    require_draft(job)
    owner = caller.taking_over(Owner.of(job))
    return await _costs(gate, caller, await compare(gate, owner, job.endpoint, model or (), stored_lines(gate, job)))


async def _costs(gate: Gateway, caller: Caller, comparison: Comparison) -> Costs:
    shown = comparison.terms.for_customer if caller.customer_id else int

    def way(found: Offer | Problem) -> Way:
        if isinstance(found, Offer):
            return Way(estimated=shown(found.estimated), highest=shown(found.highest))
        return Way(problem=Obstacle(**asdict(found) | {"line": found.line or None}))

    models = [
        ModelCosts(model=row.model, alias=row.model in gate.config.models, batch=way(row.batch), live=way(row.live))
        for row in await gate.off_loop(comparison.results)
    ]
    sizes = {"items": comparison.items, "input_tokens": comparison.input_tokens}
    return Costs(endpoint=comparison.endpoint, **sizes, models=models)
