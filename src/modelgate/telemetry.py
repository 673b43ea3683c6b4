"""OpenTelemetry spans for calls and steps. They hold ids and names of our own, and nothing that a caller wrote."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version

import structlog
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelgate.metrics import method_and_route
from modelgate.settings import SettingsError
from modelgate.store.tasks import Lease
from modelgate.store.worker import Step

PROTOCOL = "http/protobuf"
# What a span takes over from the log's context, so that each leads to the other.
LOGGED_IDS = ("request_id", "job_id", "task")
# Until a route has found the job, what stands in the path is any text.
JOB_ID = re.compile(r"job_[0-9A-Z]{26}")


@asynccontextmanager
async def open_tracer() -> AsyncIterator[Tracer | None]:
    """None unless the standard variables name a collector. What is left is sent on leaving."""
    is_disabled = os.getenv("OTEL_SDK_DISABLED", "").lower() == "true" or os.getenv("OTEL_TRACES_EXPORTER") == "none"
    if is_disabled or not _otlp_setting("ENDPOINT"):
        yield None
        return
    if _otlp_setting("PROTOCOL") not in (None, PROTOCOL):
        raise SettingsError(f"Traces are sent as {PROTOCOL} only. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to that.")
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise SettingsError(
            "An OTEL_EXPORTER_OTLP endpoint is set, and tracing needs the extra `otel` (or `all`) to be installed. "
            "To run without tracing, set OTEL_SDK_DISABLED=true."
        ) from None
    ours = Resource.create({"service.name": "modelgate", "service.version": version("model-gate")})
    # Not made the global provider: libraries would add spans of their own, with URLs and error messages.
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        yield provider.get_tracer("modelgate")
    finally:
        await asyncio.to_thread(provider.shutdown)


def tracing_steps(tracer: Tracer | None, step: Step) -> Step:
    if tracer is None:
        return step

    async def traced(lease: Lease) -> float | None:
        with _span(tracer, f"step {lease.kind}", SpanKind.INTERNAL):
            return await step(lease)

    return traced


class CallSpans:
    """Middleware. A call joins the trace that its `traceparent` header names."""

    def __init__(self, app: ASGIApp, tracer: Tracer) -> None:
        self._app = app
        self._tracer = tracer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_noting_status(message: Message) -> None:
            if message["type"] == "http.response.start":
                span.set_attribute("http.response.status_code", message["status"])
                if message["status"] >= 500:
                    _mark_failed(span, str(message["status"]))
            await send(message)

        parent = TraceContextTextMapPropagator().extract({"traceparent": Headers(scope=scope).get("traceparent", "")})
        with _span(self._tracer, "call", SpanKind.SERVER, parent) as span:
            try:
                await self._app(scope, receive, send_noting_status)
            finally:
                method, route = method_and_route(scope)
                span.update_name(f"{method} {route}")
                span.set_attributes({"http.request.method": method, "http.route": route})
                if JOB_ID.fullmatch(job_id := scope.get("path_params", {}).get("job_id", "")):
                    span.set_attribute("modelgate.job_id", job_id)


@contextmanager
def _span(tracer: Tracer, name: str, kind: SpanKind, parent: Context | None = None) -> Iterator[Span]:
    # An exception's message can quote the data that caused it, so only its type is recorded.
    with tracer.start_as_current_span(
        name, parent, kind, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield span
        except Exception as error:
            _mark_failed(span, type(error).__qualname__)
            raise
        finally:
            logged = structlog.contextvars.get_contextvars()
            span.set_attributes({f"modelgate.{key}": logged[key] for key in LOGGED_IDS if key in logged})


def _mark_failed(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def _otlp_setting(name: str) -> str | None:
    return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}") or None
