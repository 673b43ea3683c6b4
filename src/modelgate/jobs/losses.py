"""Work that a provider ran and that no item's outcome accounts for. The operator bears it, at its estimate."""

from sqlalchemy import Connection, func, select

from modelgate.billing.ledger import LOSS
from modelgate.jobs.batches import members, outcomes_of
from modelgate.jobs.holds import open_book
from modelgate.jobs.records import lock_job
from modelgate.jobs.step import BatchStep
from modelgate.jobs.tables import items, outcomes
from modelgate.jobs.tallies import count_job
from modelgate.store.sql import Record, total
from modelgate.totals.tally import Tally


def book_unaccounted(conn: Connection, step: BatchStep, job: Record, ran: int) -> None:
    """`ran` of the batch's items ran, and it is not known which. The job must be locked."""
    batch = step.batch
    is_accounted = outcomes.c.response_hash.is_not(None) | (outcomes.c.provider_cost > 0)
    missing = ran - conn.scalars(select(func.count()).where(outcomes_of(batch), is_accounted)).one()
    book_estimate(conn, step, job, missing)


def book_estimate(conn: Connection, step: BatchStep, job: Record, count: int) -> None:
    """So many of the batch's items, at their mean size. The job must be locked."""
    if count <= 0:
        return
    batch = step.batch
    sizes = (items.c.input_tokens, items.c.capped_tokens, items.c.uncapped_answers)
    among, *sums = conn.execute(select(func.count(), *map(total, sizes)).where(members(batch))).one()
    mean = step.pricing.expected_usage(*(-(-size // among) for size in sums))
    loss = min(count, batch.size) * step.pricing.tariff.charge(mean)[0]
    now = step.gate.clock()
    open_book(conn, job, now).note(LOSS, loss, reference=f"undelivered work of batch {batch.no}")
    count_job(conn, lock_job(conn, job.no), now, {batch.route: Tally(provider_cost=loss, losses=loss)})
