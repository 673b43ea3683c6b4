import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from modelgate.providers.registry import make_adapter
from modelgate.settings import ProviderSettings

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "results"


class Stub:
    """A loopback server that records each request and answers with `reply`: a JSON value, or a handler."""

    def __init__(self):
        self.reply = {}
        self.requests = []
        self.bodies = []

    async def handle(self, request):
        self.bodies.append(await request.read())
        self.requests.append(request)
        reply = await self.reply(request) if callable(self.reply) else self.reply
        return reply if isinstance(reply, web.StreamResponse) else web.Response(text=json.dumps(reply, indent=1))

    def fail(self, status, body, headers=None):
        async def reply(request):
            return web.Response(
                status=status, text=body if isinstance(body, str) else json.dumps(body), headers=headers
            )

        self.reply = reply


@pytest.fixture
async def start_stub():
    runners = []

    async def start():
        stub = Stub()
        app = web.Application(client_max_size=1 << 26)
        app.router.add_route("*", "/{path:.*}", stub.handle)
        runner = web.AppRunner(app, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        runners.append(runner)
        stub.url, stub.stop = f"http://127.0.0.1:{runner.addresses[0][1]}", runner.cleanup
        return stub

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
async def stub(start_stub):
    return await start_stub()


@pytest.fixture
async def connect(monkeypatch):
    """Makes an adapter of some kind for some address."""
    async with aiohttp.ClientSession() as session:

        def connect(kind, url, key="test-key"):
            monkeypatch.setenv("PROVIDER_KEY", key)
            return make_adapter(ProviderSettings(kind=kind, base_url=url, api_key_env="PROVIDER_KEY"), session)

        yield connect


@pytest.fixture
def write_manifest():
    with ExitStack() as files:

        def write(adapter, order, requests):
            framing = adapter.framing(order.endpoint, order.model)
            lines = [
                framing.line(f"{order.tag}-{position}".encode(), json.dumps(request).encode())
                for position, request in enumerate(requests)
            ]
            file = files.enter_context(tempfile.TemporaryFile())
            file.write(framing.head + framing.separator.join(lines) + framing.tail)
            return file

        yield write


@pytest.fixture
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the recorded replies are not here")
    return SAMPLES
