"""Provider batches as rows. A batch names its items by a range, so sending one changes no item row."""

from collections.abc import AsyncIterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Integer, and_, bindparam, false, func, insert, select, update

from modelgate.jobs.pricing import route_of
from modelgate.jobs.states import BATCH_TASK, UNSETTLED, BatchState, Waiting, is_hurried
from modelgate.jobs.tables import batches, items, outcomes, reused_answers
from modelgate.store.database import Database
from modelgate.store.lookups import Lookup, any_row
from modelgate.store.prepared import Prepared
from modelgate.store.sql import Record
from modelgate.store.tasks import schedule

PAGE_ITEMS = 1000

SAME_ATTEMPT = and_(*(outcomes.c[name] == items.c[name] for name in ("job", "position", "attempt")))
ENDED_ITEMS = Lookup(items, outcomes, SAME_ATTEMPT)
IS_OPEN = ~any_row(SAME_ATTEMPT)

_ADD_BATCH = insert(batches).returning(batches.c.no)
_BATCH = Prepared(select(batches).where(batches.c.no == bindparam("number")))
_CHANGE_BATCH = Prepared(update(batches).where(batches.c.no == bindparam("number")).returning(batches))
_OPEN = select(batches.c.no).where(batches.c.state == BatchState.OPEN, batches.c.provider == bindparam("provider"))
_COUNT_OPEN = Prepared(select(func.count()).select_from(_OPEN.limit(bindparam("most", type_=Integer)).subquery()))
_IS_FIRST_CLEANING = and_(batches.c.state == BatchState.CLEANING, batches.c.cleanup_tries == 0)
_BUSY_BATCH = Prepared(
    select(batches.c.no)
    .where(batches.c.job == bindparam("job"), batches.c.state.in_(UNSETTLED) | _IS_FIRST_CLEANING)
    .limit(1)
)
_HAS_COPY = any_row(reused_answers.c.job == items.c.job, reused_answers.c.position == items.c.position)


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
    new = {
        "job": job.no,
        "tenant_id": job.tenant_id,
        "route": route,
        "provider": job.routes[route]["provider"],
        "model": job.routes[route]["model"],
        "attempt": attempt,
        "first_position": first_position,
        "last_position": last_position,
        "size": size,
        "live": live or is_hurried(job, not_before) or route_of(job, route).profile.live_only,
        "reused": reused if job.reused else None,
        "state": BatchState.REUSING if reused else BatchState.WAITING,
        "waiting_reason": waiting_reason,
        "not_before": not_before,
    }
    schedule(conn, BATCH_TASK, [str(conn.scalar(_ADD_BATCH, new))], min(not_before, job.expires_at))


def add_live_batch(conn: Connection, job: Record, batch: Record, now: float) -> int:
    """Queue a batch's open items for live calls, and return their number.

    The new batch has the same range and attempt, so it also queues the retries of both when it closes.
    """
    *_, size = span_of_open(conn, batch, batch.attempt)
    add_batch(conn, job, batch.route, batch.attempt, batch.first_position, batch.last_position, size, now, live=True)
    return size


def load_batch(conn: Connection, number: int) -> Record:
    return _BATCH.one(conn, number=number)


def change_batch(conn: Connection, batch: Record, /, **changes: Any) -> Record:
    return _CHANGE_BATCH.one(conn, **changes, number=batch.no)


def wake_batches(conn: Connection, now: float, *conditions: ColumnElement[bool]) -> list[str]:
    """Make the matching batches due. Returns their task refs."""
    refs = [str(number) for number in conn.scalars(select(batches.c.no).where(*conditions).order_by(batches.c.no))]
    schedule(conn, BATCH_TASK, refs, now)
    return refs


def count_open(conn: Connection, provider: str, most: int) -> int:
    return int(_COUNT_OPEN.one(conn, provider=provider, most=most)[0])


def is_busy(conn: Connection, job: Record) -> bool:
    """Whether a batch still has items to end, or its first try at cleaning up to make."""
    return bool(_BUSY_BATCH(conn, job=job.no))


def members(batch: Record) -> ColumnElement[bool]:
    """The batch's items."""
    return _in_range(batch.reused, **_range_of(batch, batch.attempt))


def outcomes_of(batch: Record) -> ColumnElement[bool]:
    in_range = outcomes.c.position.between(batch.first_position, batch.last_position)
    return and_(outcomes.c.job == batch.job, in_range, outcomes.c.batch == batch.no)


def open_items(
    conn: Connection, batch: Record, columns: Sequence[str], after: int, most: int = PAGE_ITEMS
) -> Sequence[Record]:
    """The next page of the batch's items that have not ended, in manifest order."""
    page = _open_page(tuple(columns), batch.reused)
    return page(conn, **_range_of(batch, batch.attempt, after), most=min(most, PAGE_ITEMS))


async def open_pages(db: Database, batch: Record, columns: Sequence[str]) -> AsyncIterator[Sequence[Record]]:
    after = 0
    while after < batch.last_position and (rows := await db.read(open_items, batch, columns, after)):
        after = rows[-1].position
        yield rows


def span_of_open(conn: Connection, batch: Record, attempt: int) -> tuple[int, int, int]:
    """The first and last position, and the number, of the batch's items at which this attempt has not ended."""
    first, last, size = _open_span(batch.reused).one(conn, **_range_of(batch, attempt))
    return first, last, size


def _range_of(batch: Record, attempt: int, after: int = 0) -> dict[str, Any]:
    first = max(batch.first_position, after + 1)
    return {"job": batch.job, "first": first, "last": batch.last_position, "attempt": attempt, "route": batch.route}


def _in_range(reused: bool | None, job: Any, first: Any, last: Any, attempt: Any, route: Any) -> ColumnElement[bool]:
    return and_(
        items.c.job == job,
        items.c.position.between(first, last),
        # Adding zero keeps the planner to the range of the primary key, whatever it believes of other indexes.
        items.c.attempt + 0 == attempt,
        items.c.route == route,
        *(() if reused is None else [_HAS_COPY if reused else ~_HAS_COPY]),
    )


def _is_open_in_range(reused: bool | None) -> ColumnElement[bool]:
    """Its parameters are those of `_range_of`."""
    return _in_range(reused, *map(bindparam, ("job", "first", "last", "attempt", "route"))) & IS_OPEN


@cache
def _open_page(columns: tuple[str, ...], reused: bool | None) -> Prepared:
    query = select(*(items.c[name] for name in columns)).where(_is_open_in_range(reused))
    return Prepared(query.order_by(items.c.position).limit(bindparam("most", type_=Integer)))


@cache
def _open_span(reused: bool | None) -> Prepared:
    position = items.c.position
    return Prepared(select(func.min(position), func.max(position), func.count()).where(_is_open_in_range(reused)))
