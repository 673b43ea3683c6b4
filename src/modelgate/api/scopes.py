"""Keys, groups, projects and customers. One set of routes serves all four."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path
from pydantic import Field, StrictBool
from sqlalchemy import Connection

from modelgate.accounts.keys import issue_key, revoke_key, rotate_key
from modelgate.accounts.scopes import ScopeKind, change_scope, create_scope, get_scope, list_scopes
from modelgate.api.calls import new_router
from modelgate.api.context import Gate, Once, OwnerKey, Paged
from modelgate.api.fields import Amount, Input, Label, Labels, Output, Page, Percent, ShownAmount, ShownTime, page_of
from modelgate.billing.limits import spent
from modelgate.jobs.holds import wake_held_back
from modelgate.store.sql import Record

Period = Literal["total", "day", "week", "month"]


class ScopeChange(Input):
    """A field that is left out stays as it is; null removes a limit."""

    name: Label = "unnamed"
    spend_limit: Amount | None = None
    spend_period: Period = "total"
    threshold_percent: Annotated[int, Field(ge=1, le=100)] | None = None
    models: Labels | None = None
    suspended: StrictBool = False


class NewScope(ScopeChange):
    name: Label


class CustomerChange(ScopeChange):
    markup_percent: Percent = "0"


class NewCustomer(NewScope, CustomerChange):
    pass


class KeyChange(ScopeChange):
    group_id: Label | None = None
    project_id: Label | None = None
    requests_per_minute: Annotated[int, Field(ge=1, le=10**9)] | None = None


class NewKey(KeyChange):
    customer_id: Label | None = None
    owner: StrictBool = False


class Scope(Output):
    name: str
    spend_limit: ShownAmount | None
    spend_period: Period
    spent: ShownAmount = Field(description="In the current period.")
    held: ShownAmount
    threshold_percent: int | None
    models: list[str] | None
    suspended: bool
    created_at: ShownTime


class Group(Scope):
    group_id: str


class Project(Scope):
    project_id: str


class Customer(Scope):
    customer_id: str
    markup_percent: str


class Key(Scope):
    key_id: str
    secret_hint: str
    owner: bool
    group_id: str | None
    project_id: str | None
    customer_id: str | None
    requests_per_minute: int | None
    revoked_at: ShownTime | None


class IssuedKey(Key):
    api_key: str = Field(description="Shown this once.")


def scope_fields(conn: Connection, scope: Record, now: float) -> dict[str, Any]:
    return {**scope._mapping, f"{scope.kind}_id": scope.id, "spent": spent(conn, scope, now)}


def issued_key(conn: Connection, issued: tuple[Record, str], now: float) -> IssuedKey:
    key, secret = issued
    return IssuedKey(**scope_fields(conn, key, now), api_key=secret)


def _routes(kind: ScopeKind, shown: Any, change: Any, new: Any = None) -> APIRouter:
    """The bodies differ by kind, so their types are values here."""
    router = new_router(f"/v1/{kind}s", "Accounts")
    one, named = f"/{{{kind}_id}}", Path(alias=f"{kind}_id")

    def view(conn: Connection, now: float) -> Callable[[Record], Any]:
        return lambda scope: shown(**scope_fields(conn, scope, now))

    @router.get("", name=f"list_{kind}s", response_model=Page[shown])
    async def list_all(gate: Gate, caller: OwnerKey, paging: Paged) -> Any:
        def page(conn: Connection) -> Page[Any]:
            return page_of(
                list_scopes(conn, caller.tenant_id, kind, paging.after, paging.probe), paging, view(conn, gate.clock())
            )

        return await gate.db.read(page)

    @router.get(one, name=f"get_{kind}", response_model=shown)
    async def get_one(gate: Gate, caller: OwnerKey, scope_id: Annotated[str, named]) -> Any:
        return await gate.db.read(
            lambda conn: view(conn, gate.clock())(get_scope(conn, caller.tenant_id, kind, scope_id))
        )

    @router.patch(one, name=f"change_{kind}", response_model=shown)
    async def change_one(gate: Gate, caller: OwnerKey, scope_id: Annotated[str, named], body: change) -> Any:
        def apply(conn: Connection) -> Any:
            scope = change_scope(conn, caller.tenant_id, kind, scope_id, body.given())
            wake_held_back(conn, caller.tenant_id, gate.clock())
            return view(conn, gate.clock())(scope)

        return await gate.db.write(apply)

    if new:

        @router.post("", name=f"create_{kind}", response_model=shown)
        async def create_one(gate: Gate, caller: OwnerKey, once: Once, body: new) -> Any:
            now = gate.clock()
            return await once.write(
                lambda conn: view(conn, now)(create_scope(conn, caller.tenant_id, kind, body.given(), now))
            )

    return router


keys = _routes("key", Key, KeyChange)
routers = (
    keys,
    _routes("group", Group, ScopeChange, NewScope),
    _routes("project", Project, ScopeChange, NewScope),
    _routes("customer", Customer, CustomerChange, NewCustomer),
)


@keys.post("", response_model=IssuedKey)
async def create_key(gate: Gate, caller: OwnerKey, once: Once, body: NewKey) -> Any:
    now = gate.clock()
    return await once.write(lambda conn: issued_key(conn, issue_key(conn, caller.tenant_id, dict(body), now), now))


@keys.post("/{key_id}/rotate", name="rotate_key", response_model=IssuedKey)
async def rotate(gate: Gate, caller: OwnerKey, once: Once, key_id: str) -> Any:
    """A new secret under the same `key_id`. The old one stops at once."""
    return await once.write(lambda conn: issued_key(conn, rotate_key(conn, caller.tenant_id, key_id), gate.clock()))


@keys.delete("/{key_id}", name="delete_key")
@keys.post("/{key_id}/revoke", name="revoke_key")
async def revoke(gate: Gate, caller: OwnerKey, key_id: str) -> Key:
    """The key stops for good. Its work goes on, and its spend stays on record."""
    now = gate.clock()
    return await gate.db.write(
        lambda conn: Key(**scope_fields(conn, revoke_key(conn, caller.tenant_id, key_id, now), now))
    )
