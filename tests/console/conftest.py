import os
import shutil
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from playwright.async_api import async_playwright, expect

from tests.console.browser import Console

# The browser talks to servers on loopback, and resolves no other name.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=30_000)


@pytest.fixture
def database_url():
    """The console holds no query of its own, so SQLite is enough."""


@pytest.fixture
async def console(world):
    """A browser tab. A script error, a breach of the Content-Security-Policy or a call elsewhere fails the test."""
    chromium = shutil.which("chromium")
    if chromium is None:
        assert not os.environ.get("CI"), "CI requires Chromium"
        pytest.skip("Chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=[*OFFLINE, "--disable-gpu"])
        context = await browser.new_context(timezone_id="UTC")
        await context.clock.set_fixed_time(world.clock.now)
        page = await context.new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda call: call.url.startswith(f"{world.url}/") or faults.append(call.url))
        yield Console(page, world)
        await browser.close()
    assert not faults


@pytest.fixture
def other_server():
    """Serves a handler on another port of loopback, and yields its URL."""

    @asynccontextmanager
    async def serve(handler):
        runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    return serve
