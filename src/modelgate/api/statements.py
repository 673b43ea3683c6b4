"""Monthly statements of a tenant, and of each of a partner's customers."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import Depends, Path, Response
from pydantic import Field

from modelgate.analytics.statements import read_month
from modelgate.api.calls import new_router
from modelgate.api.context import AnyKey, Gate, require_operator
from modelgate.api.fields import Output, ShownAmount, ShownTime
from modelgate.api.usage import Name
from modelgate.clock import DAY, month_days, rfc3339
from modelgate.errors import Forbidden, NotFound
from modelgate.exports import as_cell, encode_records, header
from modelgate.gateway import Gateway
from modelgate.money import format_money

router = new_router("/v1/statements", "Usage")
admin_router = new_router("/v1/admin/tenants", "Operator", dependencies=[Depends(require_operator)])

MonthName = Annotated[str, Path(pattern=r"^2[0-9]{3}-(0[1-9]|1[0-2])$", description="Such as 2027-01, in UTC.")]
Format = Literal["json", "csv"]
ALSO_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}
COLUMNS = ("month", "tenant_id", "customer_id", "line", "model", "kind", "items", "created_at", "reference", "amount")


class ModelCharge(Output):
    model: str
    kind: str
    items: int
    amount: ShownAmount


class StatementEntry(Output):
    entry_id: str
    kind: str
    amount: ShownAmount
    reference: str | None
    created_at: ShownTime


class Statement(Output):
    month: str
    tenant_id: str
    customer_id: str | None
    is_final: bool = Field(description="The month is over.")
    currency: Literal["USD"] = "USD"
    opening_balance: ShownAmount
    credits: ShownAmount
    refunds: ShownAmount
    adjustments: ShownAmount
    charges: ShownAmount
    closing_balance: ShownAmount
    charges_by_model: list[ModelCharge]
    entries: list[StatementEntry]
    charged_for_earlier_work: ShownAmount = Field(description="The part of `charges` submitted in earlier months.")
    charged_in_later_months: ShownAmount = Field(description="For work that was submitted in this month.")


@router.get("/{month}", response_model=Statement, responses=ALSO_CSV)
async def get_statement(
    gate: Gate, caller: AnyKey, month: MonthName, customer_id: Name = None, format: Format = "json"
) -> Any:
    """The tenant's for an owner key, or with `customer_id` that customer's. A customer's key gets its own."""
    if caller.customer_id and customer_id not in (None, caller.customer_id):
        raise NotFound("customer")
    if not (caller.is_owner_key or caller.customer_id):
        raise Forbidden("owner_key_required", "Only an owner key or a customer's key may read a statement.")
    return await _statement(gate, caller.tenant_id, caller.customer_id or customer_id, month, format)


@admin_router.get("/{tenant_id}/statements/{month}", response_model=Statement, responses=ALSO_CSV)
async def get_tenant_statement(
    gate: Gate, tenant_id: str, month: MonthName, customer_id: Name = None, format: Format = "json"
) -> Any:
    return await _statement(gate, tenant_id, customer_id, month, format)


async def _statement(
    gate: Gateway, tenant_id: str, customer_id: str | None, name: str, form: Format
) -> Statement | Response:
    days, now = month_days(int(name[:4]), int(name[5:])), gate.clock()
    month = await gate.db.read(read_month, tenant_id, customer_id, days)
    statement = Statement(
        month=name,
        tenant_id=tenant_id,
        customer_id=customer_id,
        is_final=now >= days.stop * DAY,
        opening_balance=month.opening_balance,
        credits=month.entered("credit"),
        refunds=month.entered("refund"),
        adjustments=month.entered("adjustment"),
        charges=month.charges,
        closing_balance=month.closing_balance,
        charges_by_model=[ModelCharge(**line._mapping) for line in month.charges_by_model],
        entries=[StatementEntry(**entry._mapping, entry_id=str(entry.id)) for entry in month.entries],
        charged_for_earlier_work=month.charged_for_earlier_work,
        charged_in_later_months=month.charged_in_later_months,
    )
    if form == "json":
        return statement
    whose = {"month": name, "tenant_id": tenant_id, "customer_id": customer_id}
    lines = ({**whose, **line, "amount": format_money(line["amount"])} for line in _lines(statement))
    rows = ([line.get(column) for column in COLUMNS] for line in lines)
    return Response(header("csv", COLUMNS) + encode_records("csv", COLUMNS, rows), media_type="text/csv")


def _lines(statement: Statement) -> Iterator[dict[str, Any]]:
    """Each is a change of the balance, so that all but the last add up to the last."""
    yield {"line": "opening_balance", "amount": statement.opening_balance}
    for entry in statement.entries:
        about = {"created_at": rfc3339(entry.created_at), "reference": as_cell(entry.reference or "")}
        yield {"line": entry.kind, **about, "amount": entry.amount}
    for charge in statement.charges_by_model:
        yield {"line": "charge", **dict(charge), "model": as_cell(charge.model), "amount": -charge.amount}
    yield {"line": "closing_balance", "amount": statement.closing_balance}
