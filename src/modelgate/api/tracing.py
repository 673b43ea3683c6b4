"""Gives each call an id, and logs and counts how it ended."""

import asyncio
import time

import structlog
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelgate.api.refusals import error_response
from modelgate.api.sdk_errors import forbids_resend
from modelgate.errors import Outage
from modelgate.ids import new_id
from modelgate.metrics import Metrics

QUIET_PATHS = ("/healthz", "/metrics")

log = structlog.get_logger()


class Tracing:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id, started, status = new_id("req"), time.perf_counter(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-model-gate-request-id", request_id.encode())]
                # A cache would otherwise be free to keep what was fetched with `x-api-key` or a session's cookie.
                if all(name != b"cache-control" for name, _ in message["headers"]):
                    message["headers"].append((b"cache-control", b"no-store"))
                if forbids_resend(scope, status):
                    message["headers"].append((b"x-should-retry", b"false"))
            await send(message)

        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(request_id=request_id)
        app = self._app
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            app = error_response(scope["path"], 400, "invalid_request", "A URL may not hold the NUL character.")
        try:
            await app(scope, receive, send_with_id)
        except asyncio.CancelledError:
            # Only a shutdown that has run out of time cancels a call.
            if not status:
                message = "This node stopped before the call ended. Try again."
                await error_response(scope["path"], 503, "shutting_down", message)(scope, receive, send_with_id)
        except Exception as error:
            log.error("call_failed", exc_info=not isinstance(error.__cause__, Outage))
            # Once a reply has begun, leaving it unfinished is how the caller learns that it is not whole.
            if not status:
                message = f"The gateway failed. Its log has more under {request_id}."
                await error_response(scope["path"], 500, "internal_error", message)(scope, receive, send_with_id)
        seconds = time.perf_counter() - started
        self._metrics.count_call(scope, status, seconds)
        if scope["path"] not in QUIET_PATHS:
            ids = {name: value for name, value in scope.get("path_params", {}).items() if name == "job_id"}
            milliseconds = round(seconds * 1000, 1)
            log.info("call", method=scope["method"], path=scope["path"], status=status, ms=milliseconds, **ids)
