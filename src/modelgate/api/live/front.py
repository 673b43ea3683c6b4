"""Serves live calls as plain ASGI. FastAPI's routing and middleware would cost more than the rest of a call."""

import asyncio
import re
from math import ceil
from time import perf_counter
from types import SimpleNamespace
from urllib.parse import parse_qs

import structlog
from msgspec.structs import replace
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from modelgate.api.calls import BODY_IDLE_SECONDS
from modelgate.api.live.routes import form_of, template_of
from modelgate.api.refusals import error_response
from modelgate.dialects.shape import invalid
from modelgate.dialects.types import BadRequest
from modelgate.errors import Invalid, Outage, Refusal, TooLarge, Unauthorized
from modelgate.inference.asks import Form, anthropic_headers
from modelgate.inference.calls import Call, Calls, Outcome
from modelgate.inference.desk import Desk
from modelgate.inference.records import RequestIds
from modelgate.inference.ticket import NoAnswer
from modelgate.money import format_money
from modelgate.routing import MODEL_NOT_ALLOWED

Headers = list[tuple[bytes, bytes]]

MAX_IDEMPOTENCY_KEY = 255
RESPOND_ASYNC = re.compile(rb"(^|,)\s*respond-async\s*($|[,;])", re.IGNORECASE)
BAD_REQUEST_STATUS = {MODEL_NOT_ALLOWED: 403, "region_not_allowed": 403, "model_not_found": 404}
REQUEST_ID = b"x-model-gate-request-id"
JSON = (b"content-type", b"application/json")
EVENTS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]

log = structlog.get_logger()


class LiveFront:
    """Hands every other call on to `app`."""

    def __init__(self, app: ASGIApp, desk: Desk) -> None:
        self._app = app
        self._calls = Calls(desk)
        self._metrics = desk.gate.metrics
        self._ids = RequestIds()
        self._max_bytes = desk.gate.config.live.max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        form = form_of(scope["path"]) if scope["method"] == "POST" else None
        if form is None:
            return await self._app(scope, receive, send)
        started, headers = perf_counter(), dict(scope["headers"])
        line = HttpLine(self._ids.next(), receive, send, int(headers.get(b"content-length", 0)), self._max_bytes)
        try:
            outcome = await self._calls.serve(_read_call(line.request_id, scope, headers, form), line)
        # Only a shutdown that has run out of time cancels a call.
        except (Exception, asyncio.CancelledError) as error:
            response = _refusal(scope["path"], line.request_id, error)
            status = response.status_code
            # Once a stream has begun, leaving it unfinished is how the caller learns that it is not whole.
            if not line.has_begun:
                await response(scope, receive, send)
        else:
            status = await line.finish(outcome)
        scope["route"] = SimpleNamespace(path=template_of(scope["path"], form))
        return self._metrics.count_call(scope, status, perf_counter() - started)


class HttpLine:
    def __init__(self, request_id: str, receive: Receive, send: Send, declared_bytes: int, max_bytes: int) -> None:
        self.request_id, self._receive, self._send = request_id, receive, send
        self._declared_bytes, self._max_bytes = declared_bytes, max_bytes
        self._pieces: list[bytes] = []
        self._size = 0
        self._has_more = True
        self.has_begun = False

    async def most_bytes(self, read_up_to: int) -> int:
        while self._has_more and max(self._size, self._declared_bytes) <= min(read_up_to, self._max_bytes):
            await self._read_piece()
        if max(self._size, self._declared_bytes) > self._max_bytes:
            raise TooLarge("body_too_large", f"This body may have at most {self._max_bytes:,} bytes.")
        return (self._declared_bytes or self._max_bytes) if self._has_more else self._size

    async def read(self) -> bytes:
        if self._has_more:
            await self.most_bytes(self._max_bytes)
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    async def _read_piece(self) -> None:
        try:
            async with asyncio.timeout(BODY_IDLE_SECONDS):
                message = await self._receive()
        except TimeoutError:
            raise Invalid("body_stalled", f"No more of the body came for {BODY_IDLE_SECONDS} seconds.") from None
        if "body" not in message:
            raise Invalid("body_cut_short", "The connection closed before the body ended.")
        self._pieces.append(message["body"])
        self._size += len(message["body"])
        self._has_more = message["more_body"]

    async def begin_stream(self) -> None:
        self.has_begun = True
        headers = [*EVENTS, (REQUEST_ID, self.request_id.encode())]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def write(self, events: bytes) -> None:
        await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def hung_up(self) -> None:
        await self._receive()

    async def finish(self, outcome: Outcome) -> int:
        body, request_id, status = outcome.body, outcome.request.id.encode(), 200
        if not self.has_begun:
            headers: Headers
            if outcome.request.is_async:
                body, status = b'{"request_id":"%b","status":"queued"}' % request_id, 202
                headers = [JSON, (b"preference-applied", b"respond-async")]
            elif outcome.is_stream:
                headers = [*EVENTS]
            else:
                headers = [JSON, (b"x-model-gate-cost", format_money(outcome.cost).encode())]
            headers += (REQUEST_ID, request_id), (b"content-length", b"%d" % len(body))
            if outcome.is_replay:
                headers.append((b"idempotent-replayed", b"true"))
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})
        return status


def _read_call(request_id: str, scope: Scope, headers: dict[bytes, bytes], form: Form) -> Call:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    secret = _text(
        token if scheme.lower() == b"bearer" else headers.get(b"x-api-key") or headers.get(b"x-goog-api-key")
    )
    if form.model:
        query = parse_qs(scope["query_string"].decode("latin-1"))
        secret = secret or query.get("key", [""])[0]
        if form.stream and query.get("alt") != ["sse"]:
            raise invalid("alt", "sse in the URL of a stream")
    elif form.endpoint == "messages":
        betas = b",".join(value for name, value in scope["headers"] if name == b"anthropic-beta")
        form = replace(form, headers=anthropic_headers(_text(headers.get(b"anthropic-version")), _text(betas)))
    if not secret:
        raise Unauthorized("missing_api_key", "Send a key in Authorization: Bearer, x-api-key or x-goog-api-key.")
    once = _text(headers.get(b"idempotency-key"))
    if once and len(once) > MAX_IDEMPOTENCY_KEY:
        raise invalid("Idempotency-Key", f"at most {MAX_IDEMPOTENCY_KEY} characters")
    project, customer = headers.get(b"x-model-gate-project-id"), headers.get(b"x-model-gate-customer-id")
    is_async = b"prefer" in headers and any(
        name == b"prefer" and RESPOND_ASYNC.search(value) for name, value in scope["headers"]
    )
    return Call(request_id, (secret, _text(project), _text(customer)), form, is_async, scope["path"], once)


def _text(value: bytes | None) -> str | None:
    return value.decode("latin-1").strip() if value else None


def _refusal(path: str, request_id: str, error: BaseException) -> Response:
    retry_after = None
    if isinstance(error, asyncio.CancelledError):
        error = Outage("shutting_down", "This node stopped before the call ended. Try again.")
    if isinstance(error, NoAnswer):
        code, retry_after = error.fault.code, error.fault.retry_after
        response = error_response(path, error.fault.status, code, error.fault.message)
    elif isinstance(error, BadRequest):
        code = error.code
        response = error_response(path, BAD_REQUEST_STATUS.get(code, 400), code, error.message, error.field or None)
    elif isinstance(error, Refusal):
        code, retry_after = error.code, error.details.get("retry_after")
        response = error_response(path, error.status, code, error.message, error.field, **error.details)
    else:
        log.error("call_failed", request_id=request_id, exc_info=True)
        code = "internal_error"
        response = error_response(path, 500, code, f"The gateway failed. Its log has more under {request_id}.")
    response.raw_headers.append((REQUEST_ID, request_id.encode()))
    if retry_after is not None:
        response.headers["retry-after"] = str(ceil(retry_after))
    if response.status_code == 409:
        response.headers["x-should-retry"] = "false"
    log.info("call", method="POST", path=path, status=response.status_code, error=code, request_id=request_id)
    return response
