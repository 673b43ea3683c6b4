"""Turns a quoted draft into a queued job, in one transaction: the hold, the frozen prices and the first batches."""

import msgspec
from sqlalchemy import Connection

from modelgate.accounts.access import Caller
from modelgate.billing.ledger import Book
from modelgate.billing.limits import Budget
from modelgate.clock import DAY
from modelgate.errors import Conflict, Invalid, TooLittleMoney
from modelgate.jobs.batches import add_batch
from modelgate.jobs.deadline import require_reachable
from modelgate.jobs.quote import Quote
from modelgate.jobs.records import change_job, lock_job
from modelgate.jobs.retention import delete_time
from modelgate.jobs.states import Status
from modelgate.jobs.tallies import count_job, split
from modelgate.money import MAX_MONEY, Money, format_money
from modelgate.store.sql import Record
from modelgate.totals.tally import Tally

DEFAULT_LIFE_SECONDS = 7 * DAY


def submit_quoted(conn: Connection, caller: Caller, job: Record, quote: Quote, now: float) -> Record:
    job = lock_job(conn, job.no)
    if job.expires_at is not None and job.expires_at <= now:
        raise Invalid("expires_at_passed", "This job's expires_at has passed.", "expires_at")
    require_reachable(job.finish_by, job.expires_at, now)
    book = Book.open(conn, job.id, quote.owner, quote.terms, now)
    book.policy.require_active()
    if quote.reused and book.policy.tenant.storage == "metadata":
        raise Conflict("storage_changed", "This account's storage changed during the submit. Submit again.")
    require_money(Budget.load(conn, book.policy, quote.terms, now), caller, job, quote)
    book.note("batch.estimated", quote.estimated)
    book.note("batch.reserved", quote.hold, held_change=quote.hold)
    book.note("batch.submitted", 0)
    book.move(0, quote.hold)
    job = change_job(
        conn,
        job,
        **quote.owner.columns,
        status=Status.QUEUED,
        appending=None,
        reused=quote.reused,
        storage="metadata" if book.policy.tenant.storage == "metadata" else job.storage,
        terms=msgspec.to_builtins(quote.terms),
        routes={name: msgspec.to_builtins(part.route) for name, part in quote.routes.items()},
        estimated=quote.estimated,
        highest=min(quote.highest, MAX_MONEY),
        reserved=quote.hold,
        held=quote.hold,
        open_shares=quote.hold,
        submitted_at=now,
        expires_at=job.expires_at or max(now + DEFAULT_LIFE_SECONDS, (job.finish_by or 0) + DAY),
        live_from=quote.live_from,
    )
    count_job(conn, job, now, _tallies(quote))
    for name, part in quote.routes.items():
        for size, reused in (part.reused, True), (part.items - part.reused, False):
            if size:
                add_batch(conn, job, name, 1, part.first_position, part.last_position, size, now, reused=reused)
    # The earliest that the content can go. The real date is set when the job ends.
    return change_job(conn, job, delete_at=delete_time(job, book.policy.tenant, now))


def _tallies(quote: Quote) -> dict[str, Tally]:
    estimates = {name: part.estimated for name, part in quote.routes.items()}
    for_customer = split(quote.terms.for_customer(quote.estimated), estimates)
    return {
        name: Tally(
            submitted=part.items, estimated=part.estimated, customer_estimated=for_customer[name], open_shares=part.hold
        )
        for name, part in quote.routes.items()
    }


def require_money(budget: Budget, caller: Caller, job: Record, quote: Quote) -> None:
    """Refuse unless the hold fits under the job's own `max_cost` and under every limit."""
    for_customer = caller.customer_id is not None

    def shown(amount: Money) -> str:
        return format_money(quote.terms.for_customer(amount) if for_customer else amount)

    if job.max_cost is not None and quote.hold > job.max_cost:
        needed, allowed = shown(quote.hold), shown(job.max_cost)
        message = f"This job needs a hold of {needed} USD, which is more than its max_cost of {allowed}."
        raise TooLittleMoney(
            "max_cost_exceeded", message, "max_cost", limit="max_cost", needed=needed, available=allowed
        )
    budget.require(quote.hold, for_customer)
