"""Reads a job, or its quote, for a caller."""

from typing import Literal

from pydantic import Field
from sqlalchemy import Connection

from modelgate.accounts.access import Caller, Owner, Policy
from modelgate.api.fields import Output, ShownAmount
from modelgate.billing.limits import Budget
from modelgate.clock import DAY, rfc3339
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
    via: Literal["batch", "live"] = Field(description="How its items would be sent at first.")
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
    is_hurried = quote.live_from is not None and quote.live_from <= gate.clock()
    models = [
        ModelQuote(
            model=name,
            items=part.items,
            reused_items=part.reused,
            input_tokens=part.input_tokens,
            estimated=shown(part.estimated),
            highest=shown(part.highest),
            via="live" if part.route.profile.live_only or is_hurried else "batch",
            notes=_notes(part, quote.live_from, is_hurried),
        )
        for name, part in quote.routes.items()
    ]
    cost = Cost(estimated=shown(quote.estimated), reserved=shown(quote.hold), held=0, settled=0, saved=0)
    summary = Quote(highest=shown(quote.highest), affordable=shortfall is None, shortfall=shortfall, models=models)
    return QuotedJob(**{**dict(job_view(conn, caller, job)), "cost": cost, "reused_items": quote.reused}, quote=summary)


def _notes(part: RouteQuote, live_from: float | None, is_hurried: bool) -> list[str]:
    """What the capability matrix says that a user should know before paying."""
    provider = provider_profile(part.route.kind)
    if part.route.profile.live_only:
        return ["This model has no batch API. Its items run through live calls, at live prices."]
    if is_hurried:
        return ["finish_by is too near for a batch. The items go straight to live calls, at live prices."]
    notes = []
    if live_from is not None:
        notes.append(
            f"Quoted at live prices: items still open at {rfc3339(live_from)} go through live calls, to meet finish_by."
            " Those that a batch answers cost the batch price."
        )
    if not provider.cancel_keeps_results:
        notes.append("This provider returns no answers from a batch that is cancelled or expires.")
    if not provider.can_delete_results:
        notes.append(
            f"This provider keeps answers for {provider.results_kept_seconds // DAY} days, and cannot delete them."
        )
    return notes
