"""Serves one provider route: the log, the key check, and the faults that strike a call."""

import contextlib
import math
from collections.abc import Iterable, Iterator

from aiohttp import web
from aiohttp.typedefs import Handler

from modelgate.sandbox.faults import Fault, fault_for_call
from modelgate.sandbox.files import BLOCK_BYTES
from modelgate.sandbox.provider import FAULT, LIVE_WORK, Provider, Route
from modelgate.sandbox.records import Call
from modelgate.sandbox.wire import ApiError, Stream, json_reply

_LOSES_REPLY = ("error_after", "drop_reply", "cut")


def handler_for(provider: Provider, route: Route) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            reply = await _serve(provider, route, request)
        except ApiError as error:
            reply = _refusal(provider, error)
        except ConnectionError:
            return _hang_up(request)
        if provider.request_id_header and not reply.prepared:
            reply.headers[provider.request_id_header] = f"req_{provider.new_id()}"
        if not request.content.is_eof():
            # A client that is still sending would see a reset in place of the refusal.
            with contextlib.suppress(ConnectionError):
                await request.release()
        return reply

    return handle


async def unknown_route(request: web.Request) -> web.Response:
    raise ApiError(404, f"Invalid URL ({request.method} {request.path})")


async def _serve(provider: Provider, route: Route, request: web.Request) -> web.StreamResponse:
    if provider.record_work:
        body = await _live_body(request) if route.operation == "live" else b""
        provider.calls.append(Call(route.operation, request.method, request.path, request.headers, body))
    if route.needs_key:
        provider.authenticate(request)
    fault = fault_for_call(provider.faults, route.operation)
    if fault is not None:
        request[FAULT] = fault
        _strike_before(provider, fault)
    reply: web.Response | Stream
    try:
        reply = await route.handler(request)
    except web.HTTPRequestEntityTooLarge:
        reply = _refusal(provider, _too_large())
    except ApiError as error:
        reply = _refusal(provider, error)
    if work := request.get(LIVE_WORK):
        work.available = fault is None or fault.kind not in _LOSES_REPLY
    if fault is not None:
        await _strike_after(fault, request, reply)
    return await _send(request, reply) if isinstance(reply, Stream) else reply


async def _live_body(request: web.Request) -> bytes:
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise _too_large() from None


def _too_large() -> ApiError:
    return ApiError(413, "Request exceeds the maximum allowed number of bytes.")


def _strike_before(provider: Provider, fault: Fault) -> None:
    if fault.kind != "hold":
        fault.reached.set()
    match fault.kind:
        case "error":
            raise _error_of(fault)
        case "no_credit":
            raise provider.no_credit(in_batch=False)
        case "drop_request":
            raise ConnectionAbortedError


async def _strike_after(fault: Fault, request: web.Request, reply: web.Response | Stream) -> None:
    match fault.kind:
        case "error_after":
            raise _error_of(fault)
        case "drop_reply":
            raise ConnectionAbortedError
        case "hold":
            fault.reached.set()
            await fault.released.wait()
        case "cut":
            if not isinstance(reply, Stream):
                reply = Stream([reply.body] if isinstance(reply.body, bytes) else [], reply.content_type)
            await _send(request, Stream(_cut(reply.rows, fault.row), reply.content_type))
            raise ConnectionAbortedError


def _error_of(fault: Fault) -> ApiError:
    return ApiError(fault.status, fault.message, fault.code, retry_after=fault.retry_after)


def _cut(rows: Iterable[bytes], inside: int) -> Iterator[bytes]:
    """Up to the middle of row `inside`, counted from 1, or of the last row if there are fewer."""
    last = b""
    for _, row in zip(range(inside), rows, strict=False):
        yield last
        last = row
    yield last[: len(last) // 2]


async def _send(request: web.Request, stream: Stream) -> web.StreamResponse:
    reply = web.StreamResponse(headers={"Content-Type": stream.content_type})
    await reply.prepare(request)
    # Events leave one by one; a file's rows leave in blocks.
    block_bytes = 1 if stream.content_type == "text/event-stream" else BLOCK_BYTES
    block: list[bytes] = []
    size = 0
    for row in stream.rows:
        block.append(row)
        size += len(row)
        if size >= block_bytes:
            await reply.write(b"".join(block))
            block, size = [], 0
    await reply.write(b"".join(block))
    return reply


def _refusal(provider: Provider, error: ApiError) -> web.Response:
    headers = {}
    if error.retry_after is not None and provider.sends_retry_after:
        headers["retry-after"] = str(math.ceil(error.retry_after))
        headers["retry-after-ms"] = str(round(error.retry_after * 1000))
    return json_reply(provider.error_body(error), error.status, headers)


def _hang_up(request: web.Request) -> web.Response:
    if request.transport is not None:
        request.transport.close()
    return web.Response()
