"""The grouped reports. Each reads the running totals, so its time does not grow with the number of items."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from modelgate.accounts.tables import scopes
from modelgate.analytics.selection import Selection
from modelgate.analytics.sums import Query, sums, sums_of
from modelgate.settings import Config
from modelgate.store.sql import Record, total
from modelgate.totals.tables import daily_totals, error_totals


@dataclass(frozen=True)
class Window:
    """The part of a report's rows to read."""

    skip: int
    most: int

    def read(self, conn: Connection, query: Query) -> Sequence[Record]:
        return conn.execute(query.offset(self.skip).limit(self.most)).all()


def usage(
    conn: Connection, config: Config, chosen: Selection, by: Sequence[str], dearest_first: bool, window: Window
) -> tuple[Sequence[Record], Record]:
    """Some groups, and the total of all."""
    groups = sums(config, chosen, by).subquery()
    order = [groups.c[name].desc() if name == "job_id" else groups.c[name].asc() for name in by]
    if dearest_first:
        order.insert(0, groups.c.settled.desc())
    rows = window.read(conn, select(groups).order_by(*order))
    return rows, rows[0] if rows and not by else conn.execute(sums(config, chosen, ())).one()


def provider_costs(conn: Connection, chosen: Selection, window: Window) -> tuple[Sequence[Record], Record]:
    """By account and the day of the charge, and their total."""
    by = ("account", "charge_day")
    had_cost = (daily_totals.c.billed > 0) | (daily_totals.c.losses > 0)
    rows = window.read(conn, sums_of(daily_totals, chosen, by, had_cost, day="charge_day").order_by(*by))
    return rows, conn.execute(sums_of(daily_totals, chosen, (), day="charge_day")).one()


def commonest_errors(conn: Connection, chosen: Selection, window: Window) -> Sequence[Record]:
    groups = [error_totals.c[name] for name in ("endpoint", "model", "stage", "code", "field")]
    times = total(error_totals.c.times).label("times")
    query = select(*groups, times).where(*chosen.rows_of(error_totals)).group_by(*groups)
    return window.read(conn, query.order_by(times.desc(), *groups))


def scope_names(conn: Connection, ids: Collection[str]) -> dict[str, str]:
    return dict(conn.execute(select(scopes.c.id, scopes.c.name).where(scopes.c.id.in_(ids))).all())
