"""The operator's routes for tenants, their money, and the books."""

from fractions import Fraction
from typing import Annotated, Any, Literal

from fastapi import Depends
from pydantic import Field, StrictBool, WithJsonSchema
from sqlalchemy import Connection

from modelgate.accounts import tenants
from modelgate.accounts.keys import issue_key
from modelgate.alerts import latest_alerts
from modelgate.api.account import Entry, LedgerOrder, Model, entry_view, ledger_page, model_view
from modelgate.api.calls import new_router
from modelgate.api.context import Gate, Idempotency, Once, Paged, require_operator
from modelgate.api.fields import (
    UNSIGNED_TEXT,
    Amount,
    Input,
    Labels,
    Output,
    Page,
    Percent,
    ShownAmount,
    ShownTime,
    SignedAmount,
    page_of,
)
from modelgate.api.scopes import IssuedKey, issued_key
from modelgate.audit import audit_and_alert
from modelgate.billing.ledger import BalanceKind, change_balance, entries_with
from modelgate.billing.limits import available
from modelgate.jobs.holds import wake_held_back
from modelgate.store.sql import Record

router = new_router("/v1/admin", "Operator", dependencies=[Depends(require_operator)])

OWNER_KEY = {"name": "owner", "owner": True}


class TenantChange(Input):
    """A field that is left out stays as it is; null removes a limit."""

    credit_limit: Amount | None = None
    markup_percent: Percent = "0"
    overage_policy: Literal["charge", "absorb"] = "charge"
    storage: Literal["full", "metadata"] = "full"
    retention_days: Annotated[float, Field(ge=0, le=36_500)] = 30
    models: Labels | None = None
    regions: Labels | None = None
    suspended: StrictBool = False


class NewTenant(TenantChange):
    id: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class Tenant(Output):
    id: str
    tenant_id: str
    balance: ShownAmount
    held: ShownAmount
    available: ShownAmount | None
    credit_limit: ShownAmount | None
    currency: Literal["USD"] = "USD"
    markup_percent: str
    overage_policy: str
    storage: str
    retention_days: int | float
    models: list[str] | None
    regions: list[str] | None
    suspended: bool
    created_at: ShownTime


class CreatedTenant(Tenant):
    key_id: str
    api_key: str = Field(description="The owner key, shown this once.")


class Adjustment(Input):
    amount: SignedAmount
    reference: Annotated[str, Field(max_length=500)] | None = None


class Payment(Adjustment):
    amount: Annotated[SignedAmount, Field(gt=0), WithJsonSchema(UNSIGNED_TEXT)]


class BalanceEntry(Entry):
    balance: ShownAmount = Field(description="The tenant's, after this entry.")


class OfferedModel(Model):
    """At the provider's prices, before any markup."""

    provider: str
    provider_model: str
    price_source: str
    batch_price_source: str


class Audit(Output):
    ok: bool
    problems: list[str]


class Alert(Output):
    kind: str
    subject: str
    message: str
    count: int
    first_at: ShownTime
    last_at: ShownTime


def _fields(tenant: Record) -> dict[str, Any]:
    days = int(tenant.retention_days) if tenant.retention_days % 1 == 0 else tenant.retention_days
    return {**tenant._mapping, "tenant_id": tenant.id, "available": available(tenant), "retention_days": days}


@router.post("/tenants", response_model=CreatedTenant)
async def create_tenant(gate: Gate, once: Once, body: NewTenant) -> Any:
    def create(conn: Connection) -> CreatedTenant:
        tenant = tenants.create_tenant(conn, body.id, body.given(), gate.clock())
        key, secret = issue_key(conn, tenant.id, OWNER_KEY, gate.clock())
        return CreatedTenant(**_fields(tenant), key_id=key.id, api_key=secret)

    return await once.write(create)


@router.get("/tenants")
async def list_tenants(gate: Gate, paging: Paged) -> Page[Tenant]:
    rows = await gate.db.read(tenants.list_tenants, paging.after, paging.probe)
    return page_of(rows, paging, lambda tenant: Tenant(**_fields(tenant)))


@router.get("/tenants/{tenant_id}")
async def get_tenant(gate: Gate, tenant_id: str) -> Tenant:
    return Tenant(**_fields(await gate.db.read(tenants.get_tenant, tenant_id)))


@router.patch("/tenants/{tenant_id}")
async def change_tenant(gate: Gate, tenant_id: str, body: TenantChange) -> Tenant:
    def change(conn: Connection) -> Record:
        tenant = tenants.change_tenant(conn, tenant_id, body.given())
        wake_held_back(conn, tenant_id, gate.clock())
        return tenant

    return Tenant(**_fields(await gate.db.write(change)))


@router.post("/tenants/{tenant_id}/keys", response_model=IssuedKey)
async def issue_owner_key(gate: Gate, once: Once, tenant_id: str) -> Any:
    now = gate.clock()
    return await once.write(
        lambda conn: issued_key(conn, issue_key(conn, tenants.get_tenant(conn, tenant_id).id, OWNER_KEY, now), now)
    )


@router.post("/tenants/{tenant_id}/credits", response_model=BalanceEntry)
async def add_credit(once: Once, tenant_id: str, body: Payment) -> Any:
    return await _change_balance(once, tenant_id, "credit", body)


@router.post("/tenants/{tenant_id}/refunds", response_model=BalanceEntry)
async def refund(once: Once, tenant_id: str, body: Payment) -> Any:
    """Gives the tenant back money that it was charged."""
    return await _change_balance(once, tenant_id, "refund", body)


@router.post("/tenants/{tenant_id}/adjustments", response_model=BalanceEntry)
async def adjust(once: Once, tenant_id: str, body: Adjustment) -> Any:
    """Corrects the balance, up or down."""
    return await _change_balance(once, tenant_id, "adjustment", body)


@router.get("/tenants/{tenant_id}/ledger")
async def list_tenant_ledger(
    gate: Gate,
    tenant_id: str,
    paging: Paged,
    job_id: str | None = None,
    kind: str | None = None,
    order: LedgerOrder = "asc",
) -> Page[Entry]:
    """As the tenant's own ledger, with the operator's losses too."""
    await gate.db.read(tenants.get_tenant, tenant_id)
    return await ledger_page(gate, entries_with({"tenant_id": tenant_id}, job_id, kind), paging, order)


@router.get("/models")
async def list_offered_models(gate: Gate) -> Page[OfferedModel]:
    """Every model that has a price."""

    def offered() -> list[OfferedModel]:
        routes = filter(None, (gate.catalog.route(name, gate.clock()) for name in gate.catalog.names()))
        return [
            OfferedModel(
                **dict(model_view(gate, route.name, route, Fraction(1))),
                provider=route.provider,
                provider_model=route.model,
                price_source=route.price.live.source,
                batch_price_source=route.price.batch.source,
            )
            for route in routes
        ]

    return Page(data=await gate.off_loop(offered), next=None)


@router.get("/audit")
async def run_audit(gate: Gate) -> Audit:
    """Recomputes balances, holds and counts from the ledger and the items."""
    problems = await audit_and_alert(gate)
    return Audit(ok=not problems, problems=problems)


@router.get("/alerts")
async def list_alerts(gate: Gate) -> Page[Alert]:
    """The latest 1,000 faults that need the operator."""
    return Page(data=[Alert(**alert._mapping) for alert in await gate.db.read(latest_alerts, 1000)], next=None)


async def _change_balance(once: Idempotency, tenant_id: str, kind: BalanceKind, body: Adjustment) -> Any:
    def change(conn: Connection) -> BalanceEntry:
        now = once.gate.clock()
        entry = change_balance(conn, tenant_id, kind, body.amount, body.reference, now)
        wake_held_back(conn, tenant_id, now)
        return BalanceEntry(**dict(entry_view(entry)), balance=tenants.get_tenant(conn, tenant_id).balance)

    return await once.write(change)
