"""Provider batches as rows. A batch names its items by a range, so sending one changes no item row."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, bindparam, exists, false, func, insert, select, update

from modelgate.jobs.pricing import route_of
from modelgate.jobs.states import BATCH_TASK, UNSETTLED, BatchState, Waiting, is_hurried
from modelgate.jobs.tables import batches, items, outcomes, reused_answers
from modelgate.store.sql import Record
from modelgate.store.tasks import schedule

PAGE_ITEMS = 2000

OUTCOME_OF_ITEM = and_(
    outcomes.c.job == items.c.job, outcomes.c.position == items.c.position, outcomes.c.attempt == items.c.attempt
)
IS_OPEN = ~exists().where(OUTCOME_OF_ITEM)

_BATCH = select(batches).where(batches.c.no == bindparam("number"))
_CHANGE_BATCH = update(batches).where(batches.c.no == bindparam("number")).returning(batches)
_OPEN_AT_PROVIDER = select(func.count()).where(
    batches.c.state == BatchState.OPEN, batches.c.provider == bindparam("provider")
)
# Not EXISTS, which PostgreSQL may turn into a join that reads all of a job's copies for each page.
_HAS_COPY = (
    select(reused_answers.c.position)
    .where(reused_answers.c.job == items.c.job, reused_answers.c.position == items.c.position)
    .scalar_subquery()
    .is_not(None)
)


def is_reused(job: Record) -> ColumnElement[bool]:
    """Whether an item of the job is answered from an earlier one."""
    return _HAS_COPY if job.reused else false()


def add_batch(
    conn: Connection,
    job: Record,
    route: str,
    attempt: int,
    first_position: int,
    last_position: int,
    size: int,
    not_before: float,
    waiting_reason: Waiting | None = None,
    reused: bool = False,
    live: bool = False,
) -> None:
    """Queue the items of one route and attempt that lie in a range."""
    new = insert(batches).values(
        job=job.no,
        tenant_id=job.tenant_id,
        route=route,
        provider=job.routes[route]["provider"],
        model=job.routes[route]["model"],
        attempt=attempt,
        first_position=first_position,
        last_position=last_position,
        size=size,
        live=live or is_hurried(job, not_before) or route_of(job, route).profile.live_only,
        reused=reused if job.reused else None,
        state=BatchState.REUSING if reused else BatchState.WAITING,
        waiting_reason=waiting_reason,
        not_before=not_before,
    )
    schedule(conn, BATCH_TASK, [str(conn.scalar(new.returning(batches.c.no)))], min(not_before, job.expires_at))


def add_live_batch(conn: Connection, job: Record, batch: Record, now: float) -> int:
    """Queue a batch's open items for live calls, and return their number.

    The new batch has the same range and attempt, so it also queues the retries of both when it closes.
    """
    *_, size = span_of(conn, members(batch) & IS_OPEN)
    add_batch(conn, job, batch.route, batch.attempt, batch.first_position, batch.last_position, size, now, live=True)
    return size


def load_batch(conn: Connection, number: int) -> Record:
    return conn.execute(_BATCH, {"number": number}).one()


def change_batch(conn: Connection, batch: Record, /, **changes: Any) -> Record:
    return conn.execute(_CHANGE_BATCH, {**changes, "number": batch.no}).one()


def wake_batches(conn: Connection, now: float, *conditions: ColumnElement[bool]) -> list[str]:
    """Make the matching batches due. Returns their task refs."""
    refs = [str(number) for number in conn.scalars(select(batches.c.no).where(*conditions).order_by(batches.c.no))]
    schedule(conn, BATCH_TASK, refs, now)
    return refs


def count_open(conn: Connection, provider: str) -> int:
    return conn.scalars(_OPEN_AT_PROVIDER, {"provider": provider}).one()


def is_busy(conn: Connection, job: Record) -> bool:
    """Whether a batch still has items to end, or its first try at cleaning up to make."""
    first_cleaning = and_(batches.c.state == BatchState.CLEANING, batches.c.cleanup_tries == 0)
    busy = exists().where(batches.c.job == job.no, batches.c.state.in_(UNSETTLED) | first_cleaning)
    return bool(conn.scalar(select(busy)))


def members(batch: Record, attempt: int | None = None, after: int = 0) -> ColumnElement[bool]:
    """The batch's items past a position; with `attempt`, that attempt at them."""
    return and_(
        items.c.job == batch.job,
        items.c.position.between(max(batch.first_position, after + 1), batch.last_position),
        # Adding zero keeps the planner to the range of the primary key, whatever it believes of other indexes.
        items.c.attempt + 0 == (attempt or batch.attempt),
        items.c.route == batch.route,
        *(() if batch.reused is None else [_HAS_COPY if batch.reused else ~_HAS_COPY]),
    )


def outcomes_of(batch: Record) -> ColumnElement[bool]:
    in_range = outcomes.c.position.between(batch.first_position, batch.last_position)
    return and_(outcomes.c.job == batch.job, in_range, outcomes.c.batch == batch.no)


def open_items(
    conn: Connection, batch: Record, columns: Sequence[str], after: int, most: int = PAGE_ITEMS
) -> Sequence[Record]:
    """The next page of the batch's items that have not ended, in manifest order."""
    query = select(*(items.c[name] for name in columns)).where(members(batch, after=after), IS_OPEN)
    return conn.execute(query.order_by(items.c.position).limit(min(most, PAGE_ITEMS))).all()


def span_of(conn: Connection, condition: ColumnElement[bool]) -> tuple[int, int, int]:
    """The first and last position, and the number, of the matching items."""
    query = select(func.min(items.c.position), func.max(items.c.position), func.count()).where(condition)
    first, last, size = conn.execute(query).one()
    return first, last, size
