"""The three providers on one port."""

import asyncio
import contextlib
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import uvloop
from aiohttp import web

from modelgate.sandbox.anthropic.routes import Anthropic
from modelgate.sandbox.control import Control
from modelgate.sandbox.gemini.routes import Gemini
from modelgate.sandbox.openai.routes import OpenAI
from modelgate.sandbox.provider import Provider, Route
from modelgate.sandbox.transport import handler_for, unknown_route

MAX_LIVE_BYTES = 64_000_000
_WEBHOOK_CHECK_SECONDS = 0.1


class Sandbox:
    """Listens, in the running event loop, for as long as its `async with` block lasts."""

    def __init__(
        self,
        seed: int = 0,
        clock: Callable[[], float] = time.time,
        host: str = "127.0.0.1",
        port: int = 0,
        record_work: bool = True,
    ) -> None:
        self.url = ""
        self.openai = OpenAI(seed, clock, self._folder, record_work)
        self.anthropic = Anthropic(seed, clock, self._folder, record_work)
        self.gemini = Gemini(seed, clock, self._folder, record_work)
        self.providers: dict[str, Provider] = {each.kind: each for each in (self.openai, self.anthropic, self.gemini)}
        self._host, self._port = host, port

    def _folder(self) -> Path:
        return self._path

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            self._path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="modelgate-sandbox-")))
            runner = web.AppRunner(self._application(), access_log=None, shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, self._host, self._port, backlog=1024).start()
            host = f"[{self._host}]" if ":" in self._host else self._host
            self.url = f"http://{host}:{runner.addresses[0][1]}"
            for provider in self.providers.values():
                provider.base_url = self.url + provider.prefix
                stack.push_async_callback(provider.close)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def _application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_LIVE_BYTES)
        for provider in self.providers.values():
            for route in (*provider.routes(), Route("*", "/{rest:.*}", "unknown", unknown_route)):
                app.router.add_route(route.method, provider.prefix + route.path, handler_for(provider, route))
        app.add_routes(Control(self.providers).routes())
        return app


def serve(
    host: str = "127.0.0.1",
    port: int = 0,
    seed: int = 0,
    batch_seconds: float | None = 0,
    record_work: bool = True,
    on_ready: Callable[[Sandbox], None] = lambda _: None,
) -> None:
    """Run a sandbox until SIGINT or SIGTERM."""

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with Sandbox(seed, host=host, port=port, record_work=record_work) as box:
            for provider in box.providers.values():
                provider.batch_seconds = batch_seconds
            on_ready(box)
            while not stop.is_set():
                await asyncio.sleep(_WEBHOOK_CHECK_SECONDS)
                # A batch ends only when it is looked at, and a webhook's receiver may not be looking.
                for provider in box.providers.values():
                    if provider.webhook_url:
                        provider.advance()

    uvloop.run(run())
