"""A callback and its secret. One set of routes serves tenants and customers, and under /v1/admin the operator."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from pydantic import Field, StrictBool

from modelgate.accounts.scopes import get_scope
from modelgate.api.calls import new_router
from modelgate.api.context import AnyKey, Gate, Once, require_operator
from modelgate.api.fields import Deleted, Input, Labels, SignedAmount
from modelgate.callbacks import subscriptions
from modelgate.callbacks.guard import Guard, parse_url
from modelgate.callbacks.recipients import OPERATOR, Recipient
from modelgate.errors import Forbidden, Invalid, NotFound
from modelgate.store.sql import Record
from modelgate.views import Output, ShownAmount, ShownTime

Identify = Callable[..., Awaitable[Recipient]]


class CallbackSettings(Input):
    """Replaces all of the earlier settings. The secret stays."""

    url: str
    events: Labels | None = Field(None, description="By default, all.")
    balance_threshold: SignedAmount | None = None


class Rotation(Input):
    revoke_old: StrictBool = Field(False, description="Else the old secret signs too, for 24 hours.")


class Callback(Output):
    url: str
    events: list[str]
    balance_threshold: ShownAmount | None
    customer_id: str | None
    created_at: ShownTime


class IssuedCallback(Callback):
    secret: str = Field(description="Shown this once.")


async def _of_key(
    gate: Gate,
    caller: AnyKey,
    customer_id: Annotated[str | None, Query(description="With an owner key: act for this customer.")] = None,
) -> Recipient:
    if caller.customer_id:
        if customer_id not in (None, caller.customer_id):
            raise NotFound("customer")
        return Recipient(caller.tenant_id, caller.customer_id)
    if not caller.is_owner_key:
        raise Forbidden("owner_key_required", "Only an owner key, or a customer's key, has a callback and events.")
    if customer_id is not None:
        await gate.db.read(get_scope, caller.tenant_id, "customer", customer_id)
    return Recipient(caller.tenant_id, customer_id)


async def _of_operator(_: Annotated[None, Depends(require_operator)]) -> Recipient:
    return OPERATOR


def for_keys_and_operator(add_routes: Callable[[APIRouter, Identify], None]) -> tuple[APIRouter, APIRouter]:
    for_keys, for_operator = new_router("/v1", "Callbacks"), new_router("/v1/admin", "Operator")
    add_routes(for_keys, _of_key)
    add_routes(for_operator, _of_operator)
    return for_keys, for_operator


def _add_routes(router: APIRouter, identify: Identify) -> None:
    @router.put("/callback")
    async def set_callback(
        gate: Gate, recipient: Annotated[Recipient, Depends(identify)], body: CallbackSettings
    ) -> IssuedCallback | Callback:
        """The first reply holds the `secret`."""
        _check_events(recipient, body)
        await Guard(gate.config.callbacks.allow_hosts).addresses(parse_url(body.url))
        return _view(*await gate.db.write(subscriptions.save_callback, gate, recipient, dict(body)))

    @router.get("/callback")
    async def get_callback(gate: Gate, recipient: Annotated[Recipient, Depends(identify)]) -> Callback:
        return _view(await gate.db.read(subscriptions.get_callback, recipient))

    @router.delete("/callback")
    async def delete_callback(gate: Gate, recipient: Annotated[Recipient, Depends(identify)]) -> Deleted:
        """Its pending events fail, and its secrets are gone."""
        await gate.db.write(subscriptions.remove_callback, recipient, gate.clock())
        return Deleted(id="callback")

    @router.post("/callback/secret", response_model=IssuedCallback)
    async def rotate_secret(
        gate: Gate, recipient: Annotated[Recipient, Depends(identify)], once: Once, body: Rotation | None = None
    ) -> Any:
        revoke_old = body is not None and body.revoke_old
        return await once.write(lambda conn: _view(*subscriptions.rotate_secret(conn, gate, recipient, revoke_old)))


def _check_events(recipient: Recipient, body: CallbackSettings) -> None:
    if unknown := [kind for kind in body.events or () if kind not in recipient.event_kinds]:
        message = f"There is no event {unknown[0]!r}. Choose from {', '.join(recipient.event_kinds)}."
        raise Invalid("unknown_event", message, "events")
    if recipient == OPERATOR and body.balance_threshold is not None:
        raise Invalid("invalid_request", "The operator has no balance.", "balance_threshold")


def _view(callback: Record, secret: str | None = None) -> Callback:
    fields = dict(callback._mapping)
    if callback.events is None:
        fields["events"] = Recipient(callback.tenant_id).event_kinds
    return IssuedCallback(**fields, secret=secret) if secret else Callback(**fields)


routers = for_keys_and_operator(_add_routes)
