"""Finds the job that a run on the same input made, or else makes it. The gateway keeps all the state."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count

from modelgate.cli.client import Client
from modelgate.cli.failures import Json, Refused
from modelgate.cli.job_views import job_path

# In the job's metadata.
INPUT_KEY = "run_input"
MAX_COST_KEY = "run_max_cost"
SAME_DEADLINE = timedelta(seconds=5)


@dataclass(frozen=True)
class Order:
    """What a run asks for."""

    digest: str
    endpoint: str
    model: str | None
    max_cost: str | None
    reuse: bool
    finish_by: str | None

    @property
    def identity(self) -> str:
        """`max_cost`, `reuse` and `finish_by` are left out: none is a reason to pay for the same answers again."""
        return hashlib.sha256(json.dumps([self.digest, self.model, self.endpoint]).encode()).hexdigest()

    def has_limit_of(self, job: Json) -> bool:
        return bool(job["metadata"].get(MAX_COST_KEY) == self.max_cost)

    def has_deadline_of(self, job: Json) -> bool:
        """Commands that start together, each with `6h`, mean the same."""
        if not (self.finish_by and job["finish_by"]):
            return bool(self.finish_by == job["finish_by"])
        ours, its = map(datetime.fromisoformat, (self.finish_by, job["finish_by"]))
        return abs(ours - its) < SAME_DEADLINE


async def new_draft(api: Client, order: Order, once: str | None = None) -> Json:
    metadata = {INPUT_KEY: order.identity} | ({MAX_COST_KEY: order.max_cost} if order.max_cost else {})
    draft = {"endpoint": order.endpoint, "model": order.model, "max_cost": order.max_cost, "metadata": metadata}
    return await api.post("/v1/jobs", draft | {"reuse": order.reuse, "finish_by": order.finish_by}, once)


async def find_or_make(api: Client, order: Order) -> Json:
    # Commands that start together try the same Idempotency-Keys in the same order, and so get the same draft.
    # A key outlives a draft that was dropped; the next is then tried.
    keys = (f"run-{order.identity}-{number}" for number in count())
    while True:
        if job := await _find(api, order):
            return job
        try:
            draft = await new_draft(api, order, next(keys))
            return await api.get(job_path(draft["job_id"]))
        except Refused as refusal:
            is_dropped = refusal.code == "not_found"
            if not (is_dropped or refusal.code == "idempotency_key_reused"):
                raise


async def drop_draft(api: Client, job: Json) -> None:
    # Another command may have dropped or submitted it already.
    with suppress(Refused):
        await api.delete(job_path(job["job_id"]))


async def retries_of(api: Client, order: Order, job: Json) -> list[Json]:
    """The job's retries and theirs, oldest first."""
    family = {job["job_id"]: job}
    for other in reversed(await _jobs_of(api, order)):
        if other["retry_of_job_id"] in family:
            family[other["job_id"]] = other
    return list(family.values())[1:]


async def _find(api: Client, order: Order) -> Json | None:
    """The newest job that was paid for, or else the newest draft. Retries inherit the metadata, and are passed over."""
    own = [job for job in await _jobs_of(api, order) if job["retry_of_job_id"] is None]
    return min(own, key=lambda job: job["status"] == "draft", default=None)


async def _jobs_of(api: Client, order: Order) -> list[Json]:
    jobs: list[Json] = (await api.list("/v1/jobs", {f"metadata[{INPUT_KEY}]": order.identity}))["data"]
    return jobs
