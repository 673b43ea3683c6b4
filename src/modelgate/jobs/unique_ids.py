"""Finds the lines of an append whose custom_id the job has already.

An index that took each id as it came would be written all over for every chunk of random ids. So an append is sorted
once, at its end, and its ids go into an index only if another append follows.
"""

from sqlalchemy import Connection, bindparam, func, select, update

from modelgate.errors import Problem
from modelgate.gateway import Gateway
from modelgate.jobs.batches import PAGE_ITEMS
from modelgate.jobs.preflight import MAX_PROBLEMS
from modelgate.jobs.records import change_job
from modelgate.jobs.tables import items
from modelgate.store.lookups import any_row
from modelgate.store.prepared import Prepared
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease

_earlier = items.alias("earlier").c
_IS_NEW = (items.c.job == bindparam("job"), items.c.position > bindparam("after"))
_WAS_APPENDED = (bindparam("after") > 0) & any_row(
    _earlier.indexed_job == bindparam("job"), _earlier.custom_id == items.c.custom_id
)
_ANY_REPEAT = Prepared(
    select(items.c.custom_id)
    .where(*_IS_NEW)
    .group_by(items.c.custom_id)
    .having((func.count() > 1) | _WAS_APPENDED)
    .limit(1)
)
_uses = (
    select(
        items.c.custom_id,
        items.c.position,
        func.min(items.c.position).over(partition_by=items.c.custom_id).label("first_use"),
        _WAS_APPENDED.label("was_appended"),
    )
    .where(*_IS_NEW)
    .subquery()
)
_FIRST_REPEATS = (
    select(_uses)
    .where((_uses.c.position > _uses.c.first_use) | _uses.c.was_appended)
    .order_by(_uses.c.position)
    .limit(MAX_PROBLEMS)
)


async def repeated_ids(gate: Gateway, lease: Lease, job: Record) -> list[Problem]:
    """`job` is as it was before the append, whose rows are stored."""
    for after in range(job.indexed_position, job.last_position, PAGE_ITEMS):
        await lease.write_page(_index, job, after, min(after + PAGE_ITEMS, job.last_position))
    return await gate.db.read(_find_repeats, job)


def _index(conn: Connection, job: Record, after: int, last: int) -> None:
    in_range = (items.c.job == job.no, items.c.position.between(after + 1, last))
    conn.execute(update(items).where(*in_range).values(indexed_job=job.no))
    change_job(conn, job, indexed_position=last)


def _find_repeats(conn: Connection, job: Record) -> list[Problem]:
    after = job.last_position
    # Asking whether there is any is much quicker than saying which.
    if not _ANY_REPEAT(conn, job=job.no, after=after):
        return []
    problems = []
    for custom_id, position, first_use, was_appended in conn.execute(_FIRST_REPEATS, {"job": job.no, "after": after}):
        line, where = position - after, "an item appended earlier" if was_appended else f"line {first_use - after}"
        message = f"The custom_id {custom_id!r} on line {line} is used by {where} too. Each must be unique in its job."
        problems.append(Problem(line, custom_id, "duplicate_custom_id", "custom_id", message))
    return problems
