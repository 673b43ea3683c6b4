"""The audit of the running totals: against the ledger, and job by job against the jobs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, func, select

from modelgate.analytics.sums import PRICED, Query
from modelgate.billing.ledger import LOSS
from modelgate.billing.tables import ledger
from modelgate.clock import DAY, iso_day
from modelgate.jobs.tables import jobs
from modelgate.money import format_money
from modelgate.store.sql import total
from modelgate.totals.tables import MEASURES, OWNER, PLACE, daily_totals, job_totals

JOB_COLUMNS = (
    *("submitted", "completed", "failed", "expired", "cancelled"),
    *("estimated", "held", "open_shares", "settled", "customer_settled", "saved", "customer_saved"),
)
AMOUNTS = (*PRICED, "open_shares", "provider_cost", "losses")
BILLED = ("batch.item.settled", "request.settled")
UNBILLED = ("batch.item.refunded", "request.refunded")


def check_totals(conn: Connection) -> Iterator[str]:
    yield from _against_ledger(conn)
    yield from _against_jobs(conn)
    yield from _against_each_other(conn)


def _against_ledger(conn: Connection) -> Iterator[str]:
    day, entry = daily_totals.c, ledger.c

    def of(kinds: Sequence[str], value: ColumnElement[int] | int) -> ColumnElement[int]:
        return case((entry.kind.in_(kinds), value), else_=0)

    pairs: dict[str, tuple[ColumnElement[int], ColumnElement[int]]] = {
        "settled": (day.settled, -entry.balance_change),
        "customer_settled": (day.customer_settled, of(BILLED, entry.customer_amount)),
        "losses": (day.losses, of([LOSS], entry.amount)),
        "billed": (day.billed, of(BILLED, 1)),
        "ended": (day.completed + day.failed + day.expired + day.cancelled, of(BILLED + UNBILLED, 1)),
    }
    by = (*OWNER, "day")
    charge_day = func.floor(entry.created_at / DAY).label("charge_day")
    kept = _summed([day[name] for name in (*by, "charge_day")], {name: pair[0] for name, pair in pairs.items()})
    booked = _summed([*(entry[name] for name in by), charge_day], {name: pair[1] for name, pair in pairs.items()})
    for key, difference in _differences(conn, kept, booked.where(entry.work_id.is_not(None))):
        days = f"submitted on {iso_day(key[-2])} and charged on {iso_day(int(key[-1]))}"
        yield f"the totals of {key[1]}, {days}: {difference} by the ledger"


def _against_jobs(conn: Connection) -> Iterator[str]:
    kept = _summed([job_totals.c.job_id], {name: job_totals.c[name] for name in JOB_COLUMNS}).subquery()
    pairs = {name: (func.coalesce(kept.c[name], 0), jobs.c[name]) for name in JOB_COLUMNS}
    query = select(jobs.c.id, *(column for pair in pairs.values() for column in pair))
    query = query.outerjoin(kept, kept.c.job_id == jobs.c.id).where(jobs.c.submitted_at.is_not(None))
    for job_id, *values in conn.execute(query.execution_options(yield_per=1000)):
        for name, stored, true in zip(JOB_COLUMNS, values[::2], values[1::2], strict=True):
            if stored != true:
                yield f"the totals of {job_id}: {_differs(name, stored, true)} by the job"


def _against_each_other(conn: Connection) -> Iterator[str]:
    whole = [name for name in MEASURES if daily_totals.c[name].type.python_type is int]
    by_day, by_job = (
        _summed([table.c[name] for name in (*OWNER, "model", "day")], {name: table.c[name] for name in whole})
        for table in (daily_totals, job_totals)
    )
    for key, difference in _differences(conn, by_day.where(daily_totals.c.kind == "batch"), by_job):
        yield f"the totals of {key[1]} for {key[-2]} on {iso_day(key[-1])}: {difference} by its jobs' totals"


def _summed(by: Sequence[ColumnElement[Any]], measures: Mapping[str, ColumnElement[int]]) -> Query:
    return select(*by, *(total(value).label(name) for name, value in measures.items())).group_by(*by)


def _differences(conn: Connection, kept: Query, true: Query) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Each group and sum in which two queries of the same shape differ."""
    names = [name for name in kept.selected_columns.keys() if name not in PLACE]  # noqa: SIM118 - it yields columns
    split, zeros = -len(names), (0,) * len(names)
    stored, recomputed = (
        {tuple("" if part is None else part for part in row[:split]): row[split:] for row in conn.execute(query)}
        for query in (kept, true)
    )
    for key in sorted(stored.keys() | recomputed.keys()):
        for name, one, other in zip(names, stored.get(key, zeros), recomputed.get(key, zeros), strict=True):
            if one != other:
                yield key, _differs(name, one, other)


def _differs(name: str, stored: int, recomputed: int) -> str:
    shown = format_money if name.removeprefix("customer_") in AMOUNTS else str
    return f"{name} is {shown(stored)}, but {shown(recomputed)}"
