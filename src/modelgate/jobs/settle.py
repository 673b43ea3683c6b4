"""Commits outcomes. Each page's outcomes, ledger entries, counts and balances go in one transaction."""

from collections import Counter
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import ColumnElement, Connection, Select, and_, case, insert, literal, select

from modelgate.accounts.access import Owner
from modelgate.alerts import raise_alert
from modelgate.billing.ledger import LOSS, Book
from modelgate.jobs.batches import (
    SAME_ATTEMPT,
    add_batch,
    add_live_batch,
    change_batch,
    open_items,
    outcomes_of,
    span_of_open,
)
from modelgate.jobs.holds import fund, open_book, wake_held_back
from modelgate.jobs.lanes import backoff, block_lane, note_ended
from modelgate.jobs.losses import book_unaccounted
from modelgate.jobs.records import change_job, lock_job
from modelgate.jobs.states import WAYS, Status, Waiting, pending
from modelgate.jobs.step import BatchStep, done
from modelgate.jobs.tables import items, outcomes
from modelgate.jobs.tallies import count_job
from modelgate.money import Money
from modelgate.store.lookups import Lookup
from modelgate.store.rows import insert_many
from modelgate.store.sql import Record
from modelgate.totals.counting import ErrorCounts
from modelgate.totals.tally import Tally


class Outcome(Struct, gc=False):
    """A row of `outcomes`, less the columns that a whole page shares."""

    position: int
    status: str
    released: Money
    start: int = 0
    length: int = 0
    response_hash: str | None = None
    provider_cost: Money = 0
    cost: Money = 0
    customer_cost: Money = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    estimated: int = 0
    saved: Money = 0
    customer_saved: Money = 0
    retried: int = 0
    error_class: str | None = None
    error_code: str | None = None


def settle(conn: Connection, step: BatchStep, blob: str | None, page: list[Outcome]) -> None:
    batch, now = step.batch, step.gate.clock()
    job = lock_job(conn, batch.job)
    book = open_book(conn, job, now)
    cost = sum([outcome.cost for outcome in page])
    absorbed = max(job.settled + cost - job.reserved, 0) if book.terms.absorbs_overage else 0
    if absorbed:
        book.note(LOSS, absorbed, reference="overage absorbed")
        cost -= absorbed
        page = _capped(book, page, cost)

    shared = {"job": job.no, "attempt": batch.attempt, "batch": batch.no, "blob": blob, "ended_at": now}
    shared["live"] = int(batch.live)
    insert_many(conn, outcomes, shared, Outcome.__struct_fields__, list(map(astuple, page)))
    in_page = outcomes_in(batch, page)
    book.note_each(_item_entries(in_page))
    unhappy = [outcome for outcome in page if outcome.error_class]
    if lost := sum(outcome.provider_cost for outcome in unhappy if not outcome.response_hash):
        book.note_each(_loss_entries(in_page))
    if any(outcome.retried for outcome in unhappy):
        _add_next_attempts(conn, in_page)

    released = sum([outcome.released for outcome in page])
    customer_cost = sum([outcome.customer_cost for outcome in page])
    saved, customer_saved = sum([outcome.saved for outcome in page]), sum([outcome.customer_saved for outcome in page])
    book.move(job.held, job.held - released, cost, customer_cost)
    ended = [outcome for outcome in unhappy if not outcome.retried]
    statuses = Counter(outcome.status for outcome in ended)
    answered = 0 if batch.reused else len(page) - sum(not outcome.response_hash for outcome in unhappy)
    job = change_job(
        conn,
        job,
        completed=job.completed + len(page) - len(unhappy),
        **{status: getattr(job, status) + count for status, count in statuses.items()},
        error_counts=Counter(job.error_counts) + Counter(o.error_class for o in ended if o.status != "cancelled"),
        answered_via=Counter(job.answered_via) + Counter({WAYS[batch.live]: answered}),
        held=job.held - released,
        open_shares=job.open_shares - released,
        billed_shares=job.billed_shares + released - sum(o.released for o in ended if not o.response_hash),
        settled=job.settled + cost,
        customer_settled=job.customer_settled + customer_cost,
        saved=job.saved + saved,
        customer_saved=job.customer_saved + customer_saved,
    )
    tally = Tally(settled=cost, customer_settled=customer_cost, open_shares=-released, losses=absorbed + lost)
    tally.saved, tally.customer_saved = saved, customer_saved
    _count_items(tally, page, unhappy, is_retry=batch.attempt > 1 or job.retry_of_job_id is not None)
    count_job(conn, job, now, {batch.route: tally})
    errors = ErrorCounts()
    for code, times in Counter(o.error_code for o in ended if o.error_class == "validation").items():
        errors.add(Owner.of(job), book.terms.day, "batch", job.endpoint, "failed", batch.route, code, times=times)
    errors.save(conn)


def _count_items(tally: Tally, page: list[Outcome], unhappy: list[Outcome], is_retry: bool) -> None:
    tally.completed = len(page) - len(unhappy)
    tally.billed = tally.completed + sum(1 for outcome in unhappy if outcome.response_hash)
    for status, times in Counter(outcome.status for outcome in unhappy if not outcome.retried).items():
        tally.add_ended(status, times)
    if is_retry:
        tally.retries, tally.retries_succeeded = len(page) - tally.cancelled, tally.completed
    tally.provider_cost = sum([outcome.provider_cost for outcome in page])
    tally.input = sum([outcome.input for outcome in page])
    tally.cache_read = sum([outcome.cache_read for outcome in page])
    tally.cache_write = sum([outcome.cache_write for outcome in page])
    tally.output = sum([outcome.output for outcome in page])
    tally.reasoning = sum([outcome.reasoning for outcome in page])


def outcomes_in(batch: Record, page: list[Outcome]) -> ColumnElement[bool]:
    positions = [outcome.position for outcome in page]
    # With a list alone, PostgreSQL may read all of a new job to find them.
    in_range = outcomes.c.position.between(min(positions), max(positions))
    own = and_(outcomes.c.job == batch.job, in_range, outcomes.c.batch == batch.no)
    # Live calls end in any order, so their pages overlap.
    return own & outcomes.c.position.in_(positions) if batch.live else own


def close_batch(conn: Connection, step: BatchStep, is_fault: bool, answered: int = 0) -> None:
    """Every item of the batch has its outcome: queue those to be retried, and let others have the room."""
    gate, batch, now = step.gate, step.batch, step.gate.clock()
    job = lock_job(conn, batch.job)
    change_batch(conn, batch, **done(now))
    if answered:
        book_unaccounted(conn, step, job, answered)
    if pending(job):
        fund(open_book(conn, job, now), job, now)
    elif job.status != Status.CANCEL_REQUESTED:
        change_job(conn, job, status=Status.FINALIZING, finalizing_at=job.finalizing_at or now)
    if is_fault:
        change_job(conn, job, has_fault=True)
    if "provider_account" in job.error_counts and (code := _account_fault(conn, batch)):
        block_lane(conn, gate, batch, Waiting.PROVIDER_ACCOUNT, code)
    elif batch.native_id:
        note_ended(conn, batch, now)
    if batch.unmatched:
        message = (
            f"Batch {batch.no} at {batch.provider} had {batch.unmatched} result lines that match none of its items."
        )
        raise_alert(conn, "unmatched_results", job.id, message, now)
    if job.finish_by is not None and not batch.live and open_items(conn, batch, ["position"], after=0, most=1):
        add_live_batch(conn, job, batch, now)
    else:
        _queue_retries(conn, step, job, now)
    wake_held_back(conn, job.tenant_id, now)


def _queue_retries(conn: Connection, step: BatchStep, job: Record, now: float) -> None:
    batch = step.batch
    first, last, size = span_of_open(conn, batch, batch.attempt + 1)
    if size:
        wait = backoff(step.gate.config.jobs, batch.attempt)
        if job.finish_by is not None and now < job.finish_by:
            wait = min(wait, (job.finish_by - now) / (2 * job.max_attempts))
        add_batch(conn, job, batch.route, batch.attempt + 1, first, last, size, now + wait, Waiting.RETRY_BACKOFF)


def _capped(book: Book, page: list[Outcome], left: Money) -> list[Outcome]:
    """The same outcomes, with the tenant's costs cut so that they add up to no more than is left of the hold."""
    capped = []
    for outcome in page:
        if outcome.cost > left:
            outcome = Outcome(*astuple(outcome))
            outcome.cost, outcome.customer_cost = left, book.terms.for_customer(left)
        left -= outcome.cost
        capped.append(outcome)
    return capped


def _item_entries(in_page: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    is_billed = outcomes.c.response_hash.is_not(None)
    return (
        select(
            case((is_billed, "batch.item.settled"), else_="batch.item.refunded").label("kind"),
            outcomes.c.position,
            outcomes.c.attempt,
            outcomes.c.cost.label("amount"),
            outcomes.c.customer_cost.label("customer_amount"),
            (-outcomes.c.cost).label("balance_change"),
            (-outcomes.c.released).label("held_change"),
        )
        .where(in_page, outcomes.c.retried == 0)
        .order_by(outcomes.c.position)
    )


def _loss_entries(in_page: ColumnElement[bool]) -> Select[*tuple[Any, ...]]:
    zeros = (literal(0).label(name) for name in ("customer_amount", "balance_change", "held_change"))
    return select(
        literal(LOSS).label("kind"),
        outcomes.c.position,
        outcomes.c.attempt,
        outcomes.c.provider_cost.label("amount"),
        outcomes.c.error_code.label("reference"),
        *zeros,
    ).where(in_page, outcomes.c.response_hash.is_(None), outcomes.c.provider_cost > 0)


def _add_next_attempts(conn: Connection, in_page: ColumnElement[bool]) -> None:
    of_first_attempt = ("attempt", "retry_of_job", "retry_of_attempt", "indexed_job")
    same = [column for column in items.c if column.name not in of_first_attempt]
    again = select(*same, items.c.attempt + 1).select_from(Lookup(outcomes, items, SAME_ATTEMPT))
    conn.execute(insert(items).from_select([*same, items.c.attempt], again.where(in_page, outcomes.c.retried == 1)))


def _account_fault(conn: Connection, batch: Record) -> str | None:
    """The code with which the provider refused some of the batch's items for the operator's key or credit."""
    refused = (outcomes_of(batch), outcomes.c.error_class == "provider_account")
    code: str | None = conn.scalar(select(outcomes.c.error_code).where(*refused).limit(1))
    return code
