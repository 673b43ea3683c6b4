"""Reports and exports: a key's of the work that it sees, and the operator's of all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Depends, Query, Response
from sqlalchemy import Connection

from modelgate.analytics import reports
from modelgate.analytics.export import ExportFormat, Grain
from modelgate.analytics.reports import Window
from modelgate.analytics.selection import Selection
from modelgate.api import usage_views as views
from modelgate.api.calls import new_router
from modelgate.api.context import AnyKey, Gate, Paged, Paging, require_operator
from modelgate.api.fields import Page, number_after
from modelgate.api.job_results import DOWNLOAD, export_response
from modelgate.clock import day_number
from modelgate.errors import Invalid
from modelgate.gateway import Gateway
from modelgate.store.sql import Record
from modelgate.totals.tally import Kind

T = TypeVar("T")

router = new_router("/v1/usage", "Usage")
admin_router = new_router("/v1/admin/usage", "Operator", dependencies=[Depends(require_operator)])

SCOPES = {name: f"{name}_id" for name in ("project", "group", "key", "customer")}
# Each name that a report can be grouped by, and its column.
GROUPS = {**SCOPES, "provider": "provider", "model": "model", "day": "day", "job": "job_id", "kind": "kind"}
OPERATOR_GROUPS = {"tenant": "tenant_id", "account": "account", **GROUPS}

Name = Annotated[str | None, Query(max_length=200, pattern=r"^[^\x00]+$")]
Order = Annotated[Literal["group", "cost"], Query(description="`cost` puts the dearest first.")]


def _group_by(known: Mapping[str, str]) -> Any:
    async def chosen(
        group_by: Annotated[
            list[str] | None, Query(description=f"Any of {', '.join(known)}: repeated, or joined by commas.")
        ] = None,
    ) -> dict[str, str]:
        names = [name.strip() for given in group_by or () for name in given.split(",") if name.strip()]
        if not known.keys() >= set(names):
            raise Invalid("invalid_request", f"group_by takes any of: {', '.join(known)}.", "group_by")
        return {name: known[name] for name in names}

    return Depends(chosen)


async def _filters(
    first: Annotated[date | None, Query(alias="from", description="The first UTC day.")] = None,
    last: Annotated[date | None, Query(alias="to", description="The last UTC day, included.")] = None,
    project_id: Name = None,
    group_id: Name = None,
    key_id: Name = None,
    customer_id: Name = None,
    job_id: Name = None,
    model: Name = None,
    kind: Kind | None = None,
) -> Selection:
    if first and last and first > last:
        raise Invalid("invalid_request", "from must not be after to.", "from")
    owner = {"project_id": project_id, "group_id": group_id, "key_id": key_id, "customer_id": customer_id}
    equal = {**owner, "job_id": job_id, "model": model, "kind": kind}
    days = (day_number(day) if day else None for day in (first, last))
    return Selection(None, next(days), next(days), {name: value for name, value in equal.items() if value})


async def _own_work(caller: AnyKey, chosen: Annotated[Selection, Depends(_filters)]) -> Selection:
    return replace(chosen, caller=caller)


async def _all_work(chosen: Annotated[Selection, Depends(_filters)], tenant_id: Name = None) -> Selection:
    return replace(chosen, equal={**chosen.equal, "tenant_id": tenant_id}) if tenant_id else chosen


OwnWork = Annotated[Selection, Depends(_own_work)]
AllWork = Annotated[Selection, Depends(_all_work)]
Groups = Annotated[dict[str, str], _group_by(GROUPS)]
OperatorGroups = Annotated[dict[str, str], _group_by(OPERATOR_GROUPS)]


@router.get("")
async def get_usage(
    gate: Gate, chosen: OwnWork, groups: Groups, paging: Paged, order: Order = "group"
) -> views.UsageReport:
    """Items, cost, tokens, retries and times, by the day on which the work was submitted."""
    return views.UsageReport(**await gate.db.read(_usage, gate, chosen, groups, order, paging))


@admin_router.get("")
async def get_all_usage(
    gate: Gate, chosen: AllWork, groups: OperatorGroups, paging: Paged, order: Order = "group"
) -> views.OperatorUsageReport:
    """As a tenant's usage, with the providers' cost, the margin and the losses."""
    return views.OperatorUsageReport(**await gate.db.read(_usage, gate, chosen, groups, order, paging))


@router.get("/errors")
async def list_validation_errors(gate: Gate, chosen: OwnWork, paging: Paged) -> Page[views.ValidationErrors]:
    """The commonest first, refused submissions included."""
    return await _errors(gate, chosen, paging)


@admin_router.get("/errors")
async def list_all_validation_errors(gate: Gate, chosen: AllWork, paging: Paged) -> Page[views.ValidationErrors]:
    return await _errors(gate, chosen, paging)


@router.get("/export", **DOWNLOAD)
async def export_usage(gate: Gate, chosen: OwnWork, by: Grain = "job", format: ExportFormat = "csv") -> Response:
    """A row for each job or item. Their `cost` adds up to the ledger."""
    return await export_response(gate, chosen, by, format)


@admin_router.get("/export", **DOWNLOAD)
async def export_all_usage(gate: Gate, chosen: AllWork, by: Grain = "job", format: ExportFormat = "csv") -> Response:
    return await export_response(gate, chosen, by, format)


@admin_router.get("/providers")
async def list_provider_costs(gate: Gate, chosen: AllWork, paging: Paged) -> views.ProviderCosts:
    """By account and by the day of the charge, to hold against a provider's invoice."""
    _refuse_job(chosen)
    rows, total = await gate.db.read(reports.provider_costs, chosen, _window(paging))
    return views.ProviderCosts(**_page(rows, paging, views.provider_cost_view), total=views.provider_cost_view(total))


def _usage(
    conn: Connection, gate: Gateway, chosen: Selection, groups: Mapping[str, str], order: str, paging: Paging
) -> dict[str, Any]:
    rows, total = reports.usage(conn, gate.config, chosen, list(groups.values()), order == "cost", _window(paging))
    page = _page(rows, paging, lambda row: views.usage_view(row, chosen, groups))
    # Only who may list keys, groups, projects and customers is told their names.
    named = SCOPES.keys() & groups.keys() if chosen.caller is None or chosen.caller.is_owner_key else ()
    ids = {row.group[name] for row in page["data"] for name in named} - {None}
    return {**page, "total": views.usage_view(total, chosen, {}), "names": reports.scope_names(conn, ids)}


async def _errors(gate: Gateway, chosen: Selection, paging: Paging) -> Page[views.ValidationErrors]:
    _refuse_job(chosen)
    rows = await gate.db.read(reports.commonest_errors, chosen, _window(paging))
    return Page(**_page(rows, paging, views.errors_view))


def _refuse_job(chosen: Selection) -> None:
    if "job_id" in chosen.equal:
        raise Invalid("invalid_request", "This report is not kept by job. Leave job_id out.", "job_id")


def _window(paging: Paging) -> Window:
    return Window(number_after(paging), paging.probe)


def _page(rows: Sequence[Record], paging: Paging, view: Callable[[Record], T]) -> dict[str, Any]:
    """A report's rows have no ids, so its cursor is how many came before."""
    cursor = str(number_after(paging) + paging.limit) if len(rows) > paging.limit else None
    return {"data": [view(row) for row in rows[: paging.limit]], "next": cursor}
