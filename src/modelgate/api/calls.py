"""How a call's body is read: bounded, timed, as JSON, and fingerprinted for its `Idempotency-Key`."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope

from modelgate.errors import Invalid, TooLarge

MAX_BODY_BYTES = 1_000_000
BODY_IDLE_SECONDS = 60
# PostgreSQL's text cannot hold it.
ESCAPED_NUL = re.compile(rb"(?<!\\)(\\\\)*\\u0000")


class Call(Request):
    def __init__(self, scope: Scope, receive: Receive) -> None:
        super().__init__(scope, self._receive_more)
        self._source = receive
        self._has_more = True
        self._digest = hashlib.sha256(scope["query_string"]) if "idempotency-key" in self.headers else None

    async def read(self, max_bytes: int, advice: str = "") -> bytearray:
        refusal = TooLarge("body_too_large", f"This body may have at most {max_bytes:,} bytes. {advice}".strip())
        if int(self.headers.get("content-length", 0)) > max_bytes:
            raise refusal
        body = bytearray()
        async for piece in self.stream():
            body += piece
            if len(body) > max_bytes:
                raise refusal
        return body

    async def drain(self) -> None:
        while self._has_more:
            await self._receive_more()

    @property
    def fingerprint(self) -> str:
        """Of the body, once all of it has been read."""
        return self._digest.hexdigest() if self._digest else ""

    def fingerprint_by(self, digest: "hashlib._Hash") -> None:
        """For a body, read to its end, whose bytes differ each time that the same thing is sent."""
        self._digest = digest

    async def _receive_more(self) -> Message:
        try:
            async with asyncio.timeout(BODY_IDLE_SECONDS if self._has_more else None):
                message = await self._source()
        except TimeoutError:
            raise Invalid("body_stalled", f"No more of the body came for {BODY_IDLE_SECONDS} seconds.") from None
        self._has_more = message.get("more_body", False)
        if self._digest:
            self._digest.update(message.get("body", b""))
        return message


def decode_json(body: bytes | bytearray | msgspec.Raw, shape: Any = Any) -> Any:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid("invalid_json", f"The body is not the JSON expected, in UTF-8: {error}") from None
    except RecursionError:
        raise Invalid("nested_too_deeply", "The body is nested too deeply.") from None


def decode_fields(body: bytes) -> Any:
    """JSON whose text may go into the database."""
    if ESCAPED_NUL.search(body):
        raise Invalid("invalid_request", "Text may not hold the NUL character.")
    return decode_json(body)


class CallRoute(APIRoute):
    """Hands the endpoint a `Call`. A declared body is read here, and is JSON whatever its Content-Type says."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()
        reads_its_own_body = "requestBody" in (self.openapi_extra or {})

        async def handle_call(request: Request) -> Response:
            if not reads_its_own_body:
                MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            call = Call(request.scope, request.receive)
            if not reads_its_own_body:
                call._body = bytes(await call.read(MAX_BODY_BYTES))
                if call._body:
                    call._json = decode_fields(call._body)
            return await handle(call)

        return handle_call


def new_router(prefix: str, tag: str, **options: Any) -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=CallRoute, **options)
