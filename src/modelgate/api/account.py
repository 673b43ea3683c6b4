"""What a key can know of its money and its models."""

from fractions import Fraction
from typing import Literal

from pydantic import Field
from sqlalchemy import Connection

from modelgate.accounts.access import Caller, Policy
from modelgate.accounts.scopes import get_scope
from modelgate.accounts.tenants import get_tenant
from modelgate.api.calls import new_router
from modelgate.api.context import AnyKey, Gate, Paged, Paging
from modelgate.api.fields import Output, Page, ShownAmount, ShownTime, number_after, page_of
from modelgate.billing.ledger import LOSS, Entries, entries_with, list_entries
from modelgate.billing.limits import available, spent
from modelgate.billing.tables import ledger
from modelgate.catalog import Route
from modelgate.dialects import wire_endpoint
from modelgate.errors import NotFound
from modelgate.gateway import Gateway
from modelgate.inference.records import ID_PREFIX
from modelgate.jobs.manifest import JOB_ENDPOINTS
from modelgate.jobs.records import item_id, load_job
from modelgate.money import markup_factor
from modelgate.routing import usable_routes
from modelgate.store.sql import Record

router = new_router("/v1", "Accounts")

LedgerOrder = Literal["asc", "desc"]


class Account(Output):
    """For a customer's key, `balance` is what is left of the customer's limit, in its own price."""

    tenant_id: str
    balance: ShownAmount
    held: ShownAmount
    available: ShownAmount | None = Field(description="Null where there is no limit.")
    currency: Literal["USD"] = "USD"


class Entry(Output):
    entry_id: str
    kind: str
    amount: ShownAmount
    balance_change: ShownAmount
    held_change: ShownAmount | None = Field(description="Null for a customer's key.")
    job_id: str | None
    item_id: str | None
    request_id: str | None
    key_id: str | None
    group_id: str | None
    project_id: str | None
    customer_id: str | None
    reference: str | None
    created_at: ShownTime


class Capabilities(Output):
    endpoints: list[str]
    features: list[str]
    batch: bool
    max_output_tokens: int | None


class Model(Output):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "model-gate"
    region: str | None
    price: dict[str, str] = Field(description="USD per million tokens, in the caller's own price.")
    batch_price: dict[str, str]
    capabilities: Capabilities


class Models(Page[Model]):
    object: Literal["list"] = "list"


@router.get("/account")
async def get_account(gate: Gate, caller: AnyKey) -> Account:
    return await gate.db.read(_account, caller, gate.clock())


@router.get("/ledger")
async def list_ledger(
    gate: Gate,
    caller: AnyKey,
    paging: Paged,
    job_id: str | None = None,
    request_id: str | None = None,
    kind: str | None = None,
    order: LedgerOrder = "asc",
) -> Page[Entry]:
    """Oldest first, or newest first with `order=desc`."""
    job = await gate.db.read(load_job, job_id) if job_id else None
    # Else all of another's job would be read, to find that none of it is the caller's.
    if (job_id and request_id) or (job and not caller.may_read(job)):
        return Page(data=[], next=None)
    visible = entries_with(caller.sight, job_id or request_id, kind).where(ledger.c.kind != LOSS)
    return await ledger_page(gate, visible, paging, order, in_customer_price=caller.customer_id is not None)


@router.get("/models")
async def list_models(gate: Gate, caller: AnyKey) -> Models:
    policy = await gate.db.read(Policy.load, caller)

    def usable() -> list[Model]:
        return [_model(gate, policy, name, route) for name, route in usable_routes(gate.catalog, policy, gate.clock())]

    return Models(data=await gate.off_loop(usable), next=None)


@router.get("/models/{model_id:path}")
async def get_model(gate: Gate, caller: AnyKey, model_id: str) -> Model:
    policy = await gate.db.read(Policy.load, caller)
    for name, route in usable_routes(gate.catalog, policy, gate.clock(), [model_id]):
        return _model(gate, policy, name, route)
    raise NotFound("model")


async def ledger_page(
    gate: Gateway, visible: Entries, paging: Paging, order: LedgerOrder, in_customer_price: bool = False
) -> Page[Entry]:
    rows = await gate.db.read(list_entries, visible, number_after(paging), paging.probe, order == "desc")
    return page_of(rows, paging, lambda row: entry_view(row, in_customer_price))


def entry_view(row: Record, in_customer_price: bool = False) -> Entry:
    fields = dict(row._mapping)
    if in_customer_price:
        charged = row.customer_amount if row.kind.endswith(".settled") else 0
        fields |= {"amount": row.customer_amount, "balance_change": -charged, "held_change": None}
    item = row.position and item_id(row.work_id, row.position, row.attempt)
    is_request = (row.work_id or "").startswith(ID_PREFIX)
    job_id, request_id = (None, row.work_id) if is_request else (row.work_id, None)
    return Entry(**fields, entry_id=str(row.id), job_id=job_id, item_id=item, request_id=request_id)


def _account(conn: Connection, caller: Caller, now: float) -> Account:
    if caller.customer_id is None:
        tenant = get_tenant(conn, caller.tenant_id)
        return Account(tenant_id=tenant.id, balance=tenant.balance, held=tenant.held, available=available(tenant))
    customer = get_scope(conn, caller.tenant_id, "customer", caller.customer_id)
    balance = (customer.spend_limit or 0) - spent(conn, customer, now)
    left = None if customer.spend_limit is None else balance - customer.held
    return Account(tenant_id=caller.tenant_id, balance=balance, held=customer.held, available=left)


def _model(gate: Gateway, policy: Policy, name: str, route: Route) -> Model:
    markup = markup_factor(policy.tenant.markup_percent) * markup_factor(policy.customer_markup_percent)
    return model_view(gate, name, route, markup)


def model_view(gate: Gateway, name: str, route: Route, markup: Fraction) -> Model:
    profile = route.profile
    return Model(
        id=name,
        region=route.region,
        price=route.price.live.as_usd_per_million(markup),
        batch_price=route.price.batch.as_usd_per_million(markup),
        capabilities=Capabilities(
            endpoints=[endpoint for endpoint in JOB_ENDPOINTS if wire_endpoint(endpoint, profile)],
            features=sorted(profile.features),
            batch=profile.batch and route.provider in gate.adapters,
            max_output_tokens=profile.output_limit,
        ),
    )
