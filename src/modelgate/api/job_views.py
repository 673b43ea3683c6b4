"""A job, and its quote, as callers see them."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection

from modelgate.accounts.access import Caller, Owner, Policy
from modelgate.api.fields import Output, ShownAmount, ShownTime
from modelgate.billing.limits import Budget
from modelgate.clock import DAY
from modelgate.errors import TooLittleMoney
from modelgate.gateway import Gateway
from modelgate.jobs.drafts import require_draft
from modelgate.jobs.pricing import terms_of
from modelgate.jobs.quote import RouteQuote, quote_job
from modelgate.jobs.records import find_job, has_input, has_output, waiting_reasons
from modelgate.jobs.states import pending
from modelgate.jobs.submit import require_money
from modelgate.providers.capabilities import provider_profile
from modelgate.store.sql import Record


class Counts(Output):
    submitted: int
    pending: int
    completed: int
    failed: int
    expired: int
    cancelled: int


class Cost(Output):
    estimated: ShownAmount
    reserved: ShownAmount = Field(description="The hold at submit.")
    held: ShownAmount
    settled: ShownAmount
    currency: Literal["USD"] = "USD"


class Job(Output):
    job_id: str
    tenant_id: str
    key_id: str
    project_id: str | None
    customer_id: str | None
    endpoint: str
    model: str | None
    status: str
    waiting_reason: str | None
    counts: Counts
    cost: Cost
    created_at: ShownTime
    submitted_at: ShownTime | None
    started_at: ShownTime | None
    completed_at: ShownTime | None
    expires_at: ShownTime | None
    cancel_requested_at: ShownTime | None
    retrieval_deadline: ShownTime | None
    delete_at: ShownTime | None
    storage: str
    input_stored: bool
    output_stored: bool
    content_erased: bool
    error_counts: dict[str, int]
    max_attempts: int
    retry_of_job_id: str | None
    metadata: dict[str, Any]


class ModelQuote(Output):
    model: str
    items: int
    input_tokens: int
    estimated: ShownAmount
    highest: ShownAmount
    notes: list[str]


class Quote(Output):
    highest: ShownAmount = Field(description="The cost if every answer is as long as it can be.")
    affordable: bool
    shortfall: str | None = Field(description="Why a submit would be refused for money.")
    models: list[ModelQuote]


class QuotedJob(Job):
    """`cost.estimated` and `cost.reserved` are what a submit would expect and hold now."""

    quote: Quote


def job_views(conn: Connection, caller: Caller | None, rows: Sequence[Record]) -> list[Job]:
    reasons = waiting_reasons(conn, rows)
    return [_job(job, reasons.get(job.no), bool(caller and caller.customer_id)) for job in rows]


def job_view(conn: Connection, caller: Caller | None, job: Record) -> Job:
    return job_views(conn, caller, [job])[0]


def read_job_view(conn: Connection, caller: Caller | None, job_id: str) -> Job:
    return job_view(conn, caller, find_job(conn, caller, job_id))


def read_quote(conn: Connection, gate: Gateway, caller: Caller, job_id: str) -> QuotedJob:
    job = find_job(conn, caller, job_id)
    require_draft(job)
    quote = quote_job(conn, gate, job, caller.taking_over(Owner.of(job)))
    shortfall = None
    try:
        require_money(Budget.load(conn, Policy.load(conn, quote.owner), quote.terms, gate.clock()), caller, job, quote)
    except TooLittleMoney as refusal:
        shortfall = refusal.message
    shown = quote.terms.for_customer if caller.customer_id else int
    models = [
        ModelQuote(
            model=name,
            items=part.items,
            input_tokens=part.input_tokens,
            estimated=shown(part.estimated),
            highest=shown(part.highest),
            notes=_notes(part),
        )
        for name, part in quote.routes.items()
    ]
    cost = Cost(estimated=shown(quote.estimated), reserved=shown(quote.hold), held=0, settled=0)
    summary = Quote(highest=shown(quote.highest), affordable=shortfall is None, shortfall=shortfall, models=models)
    return QuotedJob(**{**dict(job_view(conn, caller, job)), "cost": cost}, quote=summary)


def _job(job: Record, waiting_reason: str | None, in_customer_price: bool) -> Job:
    cost = Cost(**job._mapping)
    if in_customer_price and job.terms:
        amounts = {name: terms_of(job).for_customer(getattr(job, name)) for name in ("estimated", "reserved", "held")}
        cost = Cost(**amounts, settled=job.customer_settled)
    return Job(
        **job._mapping,
        job_id=job.id,
        waiting_reason=waiting_reason,
        counts=Counts(**job._mapping, pending=pending(job)),
        cost=cost,
        retrieval_deadline=job.delete_at,
        input_stored=has_input(job),
        output_stored=has_output(job),
        content_erased=job.is_erased,
    )


def _notes(part: RouteQuote) -> list[str]:
    """What the capability matrix says that a user should know before paying."""
    provider = provider_profile(part.route.kind)
    notes = []
    if not provider.cancel_keeps_results:
        notes.append("This provider returns no answers from a batch that is cancelled or expires.")
    if not provider.can_delete_results:
        notes.append(
            f"This provider keeps answers for {provider.results_kept_seconds // DAY} days, and cannot delete them."
        )
    return notes
