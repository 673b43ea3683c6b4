"""What an OpenTelemetry collector is sent."""

import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from modelgate.sandbox import answer_to
from modelgate.settings import SettingsError
from tests.operations.helpers import on_sqlite
from tests.support.client import chat
from tests.support.world import ADMIN_TOKEN

pytestmark = on_sqlite

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture
async def exports(monkeypatch):
    """The bodies that a collector gets, from gateways started after this."""
    bodies = []

    async def collect(request):
        assert request.path == "/v1/traces"
        bodies.append(await request.read())
        return web.Response()

    async with RawTestServer(collect, host="127.0.0.1") as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str(collector.make_url("")))
        yield bodies


async def spans_so_far(world, exports):
    """Stopping is what sends them."""
    await world.start()
    return [
        {"name": span.name, "trace": span.trace_id.hex(), "failed": span.status.code == span.status.STATUS_CODE_ERROR}
        | {pair.key: pair.value.string_value or pair.value.int_value for pair in span.attributes}
        for body in exports
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


async def test_calls_and_steps_have_spans_with_their_ids(exports, world, acme):
    job = await acme.submit([chat("hello")])
    await world.finish(job)
    reply = await acme.call("GET", job.path, headers={"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"})

    spans = await spans_so_far(world, exports)
    assert [span for span in spans if span["trace"] == TRACE_ID] == [
        {
            "name": "GET /v1/jobs/{job_id}",
            "trace": TRACE_ID,
            "failed": False,
            "http.request.method": "GET",
            "http.route": "/v1/jobs/{job_id}",
            "http.response.status_code": 200,
            "modelgate.request_id": reply.headers["X-Model-Gate-Request-ID"],
            "modelgate.job_id": job.id,
        }
    ]
    steps = {(span["name"], span["modelgate.job_id"]) for span in spans if span["name"].startswith("step")}
    assert steps == {("step batch", job.id), ("step job", job.id)}


async def test_spans_hold_no_content_key_or_exception_message(exports, world, acme, logs, monkeypatch):
    async def fail(*_):
        raise ValueError("confidential words")

    job = await acme.submit([chat("confidential prompt")], metadata={"note": "confidential note"})
    with monkeypatch.context() as broken:
        broken.setattr(world.gate.blobs, "read", fail)
        await world.work()
    await world.finish(job)
    await job.results()
    monkeypatch.setattr(world.gate.blobs, "read", fail)
    assert (await acme.call("GET", f"{job.path}/results", params={"key": acme.secret})).status == 500
    await acme.call("GET", "/v1/jobs/confidential-path")
    logs.clear()

    failed = {span["name"]: span["error.type"] for span in await spans_so_far(world, exports) if span["failed"]}
    assert failed == {"step batch": "ValueError", "GET /v1/jobs/{job_id}/results": "ValueError"}
    secrets = acme.secret, ADMIN_TOKEN, world.sandbox.openai.api_key
    for private in "confidential", answer_to("confidential prompt"), *secrets:
        assert private.encode() not in b"".join(exports)


@pytest.mark.parametrize(("name", "value"), [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")])
async def test_the_standard_switches_turn_tracing_off(world, acme, exports, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    await world.start()
    await acme.money()
    assert await spans_so_far(world, exports) == []


async def test_tracing_that_cannot_work_is_refused_with_the_cause(world, exports, monkeypatch):
    with monkeypatch.context() as without_extra:
        without_extra.setitem(sys.modules, "opentelemetry.sdk.trace", None)
        with pytest.raises(SettingsError, match="needs the extra `otel`"):
            await world.start()
    with monkeypatch.context() as over_grpc:
        over_grpc.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        with pytest.raises(SettingsError, match="http/protobuf only"):
            await world.start()
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    await world.start()
