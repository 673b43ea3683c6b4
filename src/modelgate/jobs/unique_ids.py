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
from modelgate.store.prepared import Prepared
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease

ADVICE = "Each must be unique in its job."

_earlier = items.alias("earlier").c
_IS_NEW = (items.c.job == bindparam("job"), items.c.position > bindparam("after"))
_WAS_APPENDED = (
    select(_earlier.custom_id)
    .where(_earlier.indexed_job == bindparam("job"), _earlier.custom_id == items.c.custom_id)
    .limit(1)
    .scalar_subquery()
    .is_not(None)
)
_REPEATED = Prepared(
    select(items.c.custom_id, _WAS_APPENDED.label("was_appended"))
    .where(*_IS_NEW)
    .group_by(items.c.custom_id)
    .having((func.count() > 1) | ((bindparam("after") > 0) & _WAS_APPENDED))
    .order_by(func.max(items.c.position))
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
    which = {"job": job.no, "after": job.last_position}
    repeated = _REPEATED(conn, **which)
    if not repeated:
        return []
    uses = select(items.c.custom_id, items.c.position - job.last_position).order_by(items.c.position)
    # Each id's first use is no problem, so twice as many uses hold all that a refusal shows.
    uses = uses.where(*_IS_NEW, items.c.custom_id.in_([row.custom_id for row in repeated])).limit(2 * MAX_PROBLEMS)
    first_uses = {row.custom_id: "an item appended earlier" for row in repeated if row.was_appended}
    problems = []
    for custom_id, line in conn.execute(uses, which):
        if where := first_uses.get(custom_id):
            message = f"The custom_id {custom_id!r} on line {line} is used by {where} too. {ADVICE}"
            problems.append(Problem(line, custom_id, "duplicate_custom_id", "custom_id", message))
        else:
            first_uses[custom_id] = f"line {line}"
    return problems
