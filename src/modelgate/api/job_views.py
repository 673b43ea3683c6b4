"""Reads a job, or its quote, for a caller."""

from pydantic import Field
from sqlalchemy import Connection

from modelgate.accounts.access import Caller, Owner, Policy
from modelgate.api.fields import Output, ShownAmount
from modelgate.billing.limits import Budget
from modelgate.clock import DAY
from modelgate.errors import TooLittleMoney
from modelgate.gateway import Gateway
from modelgate.jobs.drafts import require_draft
from modelgate.jobs.matches import leave_out_matches
from modelgate.jobs.quote import RouteQuote, quote_job
from modelgate.jobs.records import find_job
from modelgate.jobs.submit import require_money
from modelgate.jobs.views import Cost, Job, job_view
from modelgate.providers.capabilities import provider_profile


class ModelQuote(Output):
    model: str
    items: int
    reused_items: int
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
    """`cost.estimated`, `cost.reserved` and `reused_items` are what a submit would expect, hold and reuse now."""

    quote: Quote


def read_job_view(conn: Connection, caller: Caller | None, job_id: str) -> Job:
    return job_view(conn, caller, find_job(conn, caller, job_id))


def read_quote(conn: Connection, gate: Gateway, caller: Caller, job_id: str) -> QuotedJob:
    job = find_job(conn, caller, job_id)
    require_draft(job)
    quote = quote_job(conn, gate, job, caller.taking_over(Owner.of(job)))
    leave_out_matches(conn, caller, job, quote, gate.clock())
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
            reused_items=part.reused,
            input_tokens=part.input_tokens,
            estimated=shown(part.estimated),
            highest=shown(part.highest),
            notes=_notes(part),
        )
        for name, part in quote.routes.items()
    ]
    cost = Cost(estimated=shown(quote.estimated), reserved=shown(quote.hold), held=0, settled=0)
    summary = Quote(highest=shown(quote.highest), affordable=shortfall is None, shortfall=shortfall, models=models)
    return QuotedJob(**{**dict(job_view(conn, caller, job)), "cost": cost, "reused_items": quote.reused}, quote=summary)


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
