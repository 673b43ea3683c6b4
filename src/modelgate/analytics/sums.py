"""Sums of the chosen work by any of its columns: from the running totals, and from the requests still open."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, FromClause, Select, Subquery, case, func, literal, select, union_all

from modelgate.analytics.selection import Selection, named_requests
from modelgate.inference.tables import requests
from modelgate.inference.tallies import GONE
from modelgate.settings import Config
from modelgate.store.lookups import Lookup
from modelgate.store.sql import total
from modelgate.totals.tables import MEASURES, OWNER, daily_totals, job_totals

Query = Select[*tuple[Any, ...]]

PRICED = ("estimated", "held", "settled", "saved")
UNPRICED = tuple(name for name in MEASURES if name.removeprefix("customer_") not in (*PRICED, "open_shares"))
# `resold` is what a partner's customers owe it.
SUMS = (*UNPRICED, *PRICED, "resold")

# By their two partial indexes, so that no ended request is read.
_open_ids = union_all(
    select(requests.c.id).where(requests.c.node.is_not(None)),
    select(requests.c.id).where(requests.c.due_at.is_not(None), requests.c.node.is_(None)),
).subquery()
_OPEN_REQUESTS = named_requests(Lookup(_open_ids, requests, requests.c.id == _open_ids.c.id))


def sums(config: Config, chosen: Selection, by: Sequence[str]) -> Query:
    """A row for each group, with the columns `by` and `SUMS`. Amounts are in the caller's own price."""
    is_request = daily_totals.c.kind != "batch"
    # Where one model lost a call that another answered, a row has nothing but the operator's loss.
    shown = [~is_request | (daily_totals.c.submitted > 0)] if chosen.caller else []
    if "job_id" not in by and "job_id" not in chosen.equal:
        parts = [_rows(daily_totals, chosen, by).where(*shown)]
    else:
        parts = [_rows(job_totals, chosen, by)]
        if chosen.has_requests:
            parts.append(_rows(daily_totals, chosen, by).where(is_request, *shown))
    if chosen.has_requests:
        parts.append(_open_requests(config, chosen, by))
    return _summed(union_all(*parts).subquery(), by)


def sums_of(
    table: FromClause, chosen: Selection, by: Sequence[str], *only: ColumnElement[bool], day: str = "day"
) -> Query:
    """The same from one table of totals. The period is of the column `day`."""
    return _summed(_rows(table, chosen, by, day).where(*only).subquery(), by)


def _rows(table: FromClause, chosen: Selection, by: Sequence[str], day: str = "day") -> Query:
    columns: dict[str, ColumnElement[Any]] = dict(table.c.items())
    columns |= {name: table.c[chosen.price(name)] for name in PRICED}
    columns["resold"] = case((table.c.customer_id != "", table.c.customer_settled), else_=0)
    return _shaped(columns, by).where(*chosen.rows_of(table, day))


def _open_requests(config: Config, chosen: Selection, by: Sequence[str]) -> Query:
    row = _OPEN_REQUESTS.c
    kinds = {name: provider.kind for name, provider in config.providers.items()}
    columns: dict[str, ColumnElement[Any]] = {
        **{name: func.coalesce(row[name], "") for name in OWNER},
        **{name: row[name] for name in ("day", "kind", "model", "account")},
        "provider": case(kinds, value=row.account, else_=GONE) if kinds else literal(GONE),
        "submitted": literal(1),
        "estimated": row[chosen.price("estimated_cost")],
        "held": row[chosen.price("reserved")],
    }
    return _shaped(columns, by).where(*chosen.rows_of(_OPEN_REQUESTS))


def _shaped(columns: Mapping[str, ColumnElement[Any]], by: Sequence[str]) -> Query:
    """What a source does not have is blank or zero, so that all sources have one shape."""
    return select(*(columns.get(name, literal("" if name == "job_id" else 0)).label(name) for name in (*by, *SUMS)))


def _summed(rows: Subquery, by: Sequence[str]) -> Query:
    groups = [rows.c[name] for name in by]
    return select(*groups, *(_sum(rows.c[name]).label(name) for name in SUMS)).group_by(*groups)


def _sum(column: ColumnElement[Any]) -> ColumnElement[Any]:
    return func.coalesce(func.sum(column), 0.0) if column.type.python_type is float else total(column)
