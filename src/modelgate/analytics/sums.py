"""Sums of the chosen work by any of its columns: from the running totals, and from the requests still open."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Select, Subquery, case, func, literal, select, union_all

from modelgate.analytics.selection import REQUESTS, Selection
from modelgate.inference.tables import requests
from modelgate.inference.tallies import GONE
from modelgate.settings import Config
from modelgate.store.sql import total
from modelgate.totals.tables import MEASURES, daily_totals, job_totals

Query = Select[*tuple[Any, ...]]

PRICED = ("estimated", "held", "settled", "saved")
UNPRICED = tuple(name for name in MEASURES if name.removeprefix("customer_") not in (*PRICED, "open_shares"))
# `resold` is what a partner's customers owe it.
SUMS = (*UNPRICED, *PRICED, "resold")

# By their two partial indexes, so that no ended request is read.
_open_ids = union_all(
    *(select(requests.c.id).where(mark.is_not(None)) for mark in (requests.c.node, requests.c.due_at))
)


def sums(config: Config, chosen: Selection, by: Sequence[str]) -> Subquery:
    """A row for each group, with the columns `by` and `SUMS`. Amounts are in the caller's own price."""
    by_job = "job_id" in by or "job_id" in chosen.equal
    parts = [sums_of(job_totals if by_job else daily_totals, chosen, by)]
    if chosen.has_requests:
        if by_job:
            parts.append(sums_of(daily_totals, chosen, by).where(daily_totals.c.kind != "batch"))
        parts.append(_open_requests(config, chosen, by))
    every = union_all(*parts).subquery()
    groups = [every.c[name] for name in by]
    summed = select(*groups, *(_sum(every.c[name]).label(name) for name in SUMS)).group_by(*groups)
    if chosen.caller and by:
        # A model that lost a call before another answered it has nothing but the operator's loss.
        summed = summed.having(func.sum(every.c.submitted + every.c.billed) > 0)
    return summed.subquery()


def sums_of(table: FromClause, chosen: Selection, by: Sequence[str], day: str = "day") -> Query:
    """The same from one table of totals. The period is of the column `day`."""
    measures: dict[str, ColumnElement[Any]] = {name: table.c[name] for name in UNPRICED}
    measures |= {name: table.c[chosen.price(name)] for name in PRICED}
    measures["resold"] = case((table.c.customer_id != "", table.c.customer_settled), else_=0)
    groups = {name: table.c[name] for name in by if name in table.c}
    return _grouped(by, groups, measures).where(*chosen.rows_of(table, day))


def _open_requests(config: Config, chosen: Selection, by: Sequence[str]) -> Query:
    row = REQUESTS.c
    kinds = {name: provider.kind for name, provider in config.providers.items()}
    derived = {name: func.coalesce(row[name], "") for name in ("group_id", "project_id", "customer_id")}
    provider = case(kinds, value=row.account, else_=GONE) if kinds else literal(GONE)
    columns: dict[str, ColumnElement[Any]] = {**dict(row.items()), **derived, "provider": provider}
    measures = {"estimated": row[chosen.price("estimated_cost")], "held": row[chosen.price("reserved")]}
    # Labelled first, as PostgreSQL cannot group by an expression with parameters in it.
    found = (
        select(
            *(columns[name].label(name) for name in by if name in columns),
            *(value.label(name) for name, value in {**measures, "submitted": literal(1)}.items()),
        )
        .where(row.id.in_(_open_ids), *chosen.rows_of(REQUESTS))
        .subquery()
    )
    groups = {name: found.c[name] for name in by if name in found.c}
    return _grouped(by, groups, {name: found.c[name] for name in (*measures, "submitted")})


def _grouped(
    by: Sequence[str], groups: Mapping[str, ColumnElement[Any]], measures: Mapping[str, ColumnElement[Any]]
) -> Query:
    """What the source does not have is blank or zero, so that all sources have one shape."""
    return select(
        *(groups.get(name, literal(0 if name == "charge_day" else "")).label(name) for name in by),
        *((_sum(measures[name]) if name in measures else literal(0)).label(name) for name in SUMS),
    ).group_by(*groups.values())


def _sum(column: ColumnElement[Any]) -> ColumnElement[Any]:
    return func.coalesce(func.sum(column), 0.0) if column.type.python_type is float else total(column)
