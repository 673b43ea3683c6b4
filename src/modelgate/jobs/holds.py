"""Keeps a running job's hold in step with what its items really use, and says how much more it may send."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from modelgate.accounts.access import Owner
from modelgate.billing.ledger import Book
from modelgate.billing.limits import Budget
from modelgate.jobs.pricing import terms_of
from modelgate.jobs.records import change_job
from modelgate.jobs.states import BATCH_TASK, UNSETTLED, BatchState, Waiting
from modelgate.jobs.tables import batches, jobs
from modelgate.jobs.tallies import count_job
from modelgate.money import MAX_MONEY, Money
from modelgate.store.lookups import Lookup
from modelgate.store.prepared import Prepared
from modelgate.store.sql import Record, total
from modelgate.store.tasks import schedule

OWN_REASONS = (Waiting.SUSPENDED, Waiting.INSUFFICIENT_FUNDS, Waiting.SPEND_PACING)

_IDS = jobs.c["id", "tenant_id", "key_id", "group_id", "project_id", "customer_id"]
_OF_TENANT = batches.c.tenant_id == bindparam("tenant")
_EXPOSURES = Prepared(
    select(total(batches.c.exposure), *_IDS)
    .select_from(Lookup(batches, jobs))
    .where(_OF_TENANT, batches.c.state.in_(UNSETTLED), batches.c.exposure > 0)
    .group_by(*_IDS)
)
_HELD_BACK = Prepared(
    select(batches.c.no)
    .where(_OF_TENANT, batches.c.state == BatchState.WAITING, batches.c.waiting_reason.in_(OWN_REASONS))
    .order_by(batches.c.no)
)


def open_book(conn: Connection, job: Record, now: float) -> Book:
    return Book.open(conn, job.id, Owner.of(job), terms_of(job), now)


@dataclass(frozen=True)
class Funding:
    covered: bool  # the rest of the job is held
    past_max_cost: bool  # and never will be
    spare: Money  # what is left for uncapped items that may cost more than their share


def fund(book: Book, job: Record, now: float) -> Funding:
    """Hold what the pending items now look like costing, if it can be held. The job must be locked."""
    budget = Budget.load(book.conn, book.policy, book.terms, now)
    wanted = job.open_shares
    if job.settled > job.billed_shares > 0 and not book.terms.absorbs_overage:
        wanted = book.terms.with_margin(job.open_shares * job.settled // job.billed_shares)
    under_max_cost = (MAX_MONEY if job.max_cost is None else job.max_cost) - job.settled - wanted
    more = wanted - job.held
    covered = not wanted or (more <= budget.room({}) and under_max_cost >= 0)
    if more < 0 or (more > 0 and covered):
        book.note("batch.hold_adjusted", abs(more), held_change=more)
        book.move(job.held, wanted)
        count_job(book.conn, change_job(book.conn, job, held=wanted), now)
    exposed = _exposure(book.conn, job)
    spare = min(budget.room(exposed) - more, under_max_cost - exposed[job.id])
    return Funding(covered, bool(wanted) and under_max_cost < 0, max(spare, 0))


def wake_held_back(conn: Connection, tenant_id: str, now: float) -> None:
    """The tenant's money, limits or suspensions have changed: batches that waited on them look again."""
    schedule(conn, BATCH_TASK, [str(batch.no) for batch in _HELD_BACK(conn, tenant=tenant_id)], now)


def _exposure(conn: Connection, job: Record) -> Counter[str]:
    """How far the tenant's batches in flight could cost past their holds, by tenant, scope and job id."""
    sums: Counter[str] = Counter()
    for amount, *owners in _EXPOSURES(conn, tenant=job.tenant_id):
        sums.update(dict.fromkeys(owners, amount))
    return sums
