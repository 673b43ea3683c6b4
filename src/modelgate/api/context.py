"""What endpoints depend on: the gateway, who is calling, paging and idempotency."""

import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, cast

from fastapi import Depends, Header, Query, Request, Response, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from sqlalchemy import Connection

from modelgate.accounts.access import Caller
from modelgate.accounts.keys import authenticate
from modelgate.api.calls import Call
from modelgate.api.sessions import COOKIE, read_session
from modelgate.errors import Conflict, Forbidden, Refusal, Unauthorized
from modelgate.gateway import Gateway
from modelgate.store.receipts import find_receipt, keep_receipt, receipt_key
from modelgate.store.worker import Worker

View = TypeVar("View", bound=BaseModel)


async def _gateway(request: Request) -> Gateway:
    return cast(Gateway, request.app.state.gate)


async def _worker(request: Request) -> Worker:
    return cast(Worker, request.app.state.worker)


async def _secret(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Security(HTTPBearer(auto_error=False))]
) -> str:
    secret = bearer.credentials if bearer else request.headers.get("x-api-key") or request.headers.get("x-goog-api-key")
    if not secret and COOKIE in request.cookies:
        return (await read_session(request.app.state.gate, request)).secret
    if not secret:
        raise Unauthorized("missing_api_key", "Send a key in Authorization: Bearer, x-api-key or x-goog-api-key.")
    return secret


Gate = Annotated[Gateway, Depends(_gateway)]
Steps = Annotated[Worker, Depends(_worker)]
Secret = Annotated[str, Depends(_secret)]


async def _caller(request: Request, gate: Gate, secret: Secret) -> Caller:
    caller = await gate.db.read(authenticate, secret)
    request.state.caller_id = caller.key_id
    return caller


AnyKey = Annotated[Caller, Depends(_caller)]


async def _owner(caller: AnyKey) -> Caller:
    if not caller.is_owner_key:
        raise Forbidden("owner_key_required", "Only an owner key may do this.")
    return caller


OwnerKey = Annotated[Caller, Depends(_owner)]


def is_admin_token(gate: Gateway, secret: str) -> bool:
    return hmac.compare_digest(secret.encode(), gate.admin_token.encode())


async def require_operator(request: Request, gate: Gate, secret: Secret) -> None:
    if not is_admin_token(gate, secret):
        await gate.db.read(authenticate, secret)
        raise Forbidden("admin_token_required", "Only the operator's admin token may do this.")
    request.state.caller_id = "operator"


@dataclass(frozen=True)
class Paging:
    after: str | None
    limit: int

    @property
    def probe(self) -> int:
        """How many rows to read: one more than the page shows whether another follows."""
        return self.limit + 1


async def _paging(
    after: Annotated[str | None, Query(max_length=200)] = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> Paging:
    return Paging(after, limit)


Paged = Annotated[Paging, Depends(_paging)]


@dataclass(frozen=True)
class Idempotency:
    """Makes a change happen once for each `Idempotency-Key`. Its reply is stored in the change's own transaction."""

    gate: Gateway
    call: Call
    header: str | None

    async def write(self, change: Callable[[Connection], BaseModel]) -> Any:
        """For a change that is one transaction."""
        return await self.run(lambda: self.gate.db.write(lambda conn: self.remember(conn, change(conn))))

    async def run(self, action: Callable[[], Awaitable[BaseModel]]) -> Any:
        """For a longer one. Its last transaction must call `remember`."""
        if earlier := await self._earlier_reply():
            return earlier
        try:
            return await action()
        except Refusal:
            # A twin that ran beside this call may be the very reason for the refusal.
            if earlier := await self._earlier_reply():
                return earlier
            raise

    def remember(self, conn: Connection, view: View) -> View:
        if self.header:
            reply = self.gate.vault.seal(view.model_dump_json().encode())
            if not keep_receipt(conn, self._key, self.gate.clock(), self.call.fingerprint, reply):
                raise Conflict("idempotency_key_in_use", "Another call with this Idempotency-Key came first.")
        return view

    @property
    def _key(self) -> str:
        return receipt_key(self.call.state.caller_id, self.call.url.path, self.header or "")

    async def _earlier_reply(self) -> Response | None:
        receipt = await self.gate.db.read(find_receipt, self._key, self.gate.clock()) if self.header else None
        if receipt is None:
            return None
        await self.call.drain()
        if receipt.request_hash != self.call.fingerprint:
            raise Conflict("idempotency_key_reused", "This Idempotency-Key was used with another body.")
        headers = {"Idempotent-Replayed": "true"}
        return Response(self.gate.vault.open(receipt.reply), media_type="application/json", headers=headers)


async def _idempotency(
    request: Request,
    gate: Gate,
    idempotency_key: Annotated[
        str | None,
        Header(
            alias="Idempotency-Key", max_length=255, description="The same key and body give the first reply again."
        ),
    ] = None,
) -> Idempotency:
    return Idempotency(gate, cast(Call, request), idempotency_key)


Once = Annotated[Idempotency, Depends(_idempotency)]
