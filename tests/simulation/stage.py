"""One gateway that serves run after run. Starting one costs more than a run, so it is emptied instead."""

import json
import secrets
import shutil
import sqlite3
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import urlencode

import aiohttp
from ulid import ULID

from modelgate.api.app import make_app
from modelgate.catalog import Catalog
from modelgate.providers.live import LiveClient
from modelgate.providers.registry import make_adapter
from modelgate.providers.throttle import Throttles
from modelgate.sandbox import Sandbox
from modelgate.server import make_worker
from modelgate.settings import Config
from modelgate.store.receipts import start_sweeping
from modelgate.store.schema import metadata
from tests.simulation.processes import NO_WAIT, WatchedAdapter, WatchedBlobs, WatchedDatabase, calls_end_first
from tests.support.client import Client, Reply
from tests.support.world import ADMIN_TOKEN, FakeClock, merged, open_world, settings_for

# Nothing here outlives a power cut, so waiting for a disk would be wasted.
MEMORY_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None
OWN = "own"


class DirectClient(Client):
    """Calls the app with no socket between, so that the call runs in the caller's process and dies with it."""

    def __init__(self, app, secret, on_reply=lambda reply: None):
        super().__init__(None, "", secret)
        self._app = app
        self._on_reply = on_reply

    async def call(self, method, path, body=None, headers=None, params=None, data=b""):
        headers = {"Authorization": f"Bearer {self.secret}", "Content-Type": "application/json", **(headers or {})}
        scope = {
            "type": "http",
            "asgi": {"spec_version": "2.4"},
            "method": method,
            "path": path,
            "query_string": urlencode(params or {}).encode(),
            "headers": [(name.lower().encode(), value.encode()) for name, value in headers.items()],
        }
        sent = []

        async def receive():
            return {"type": "http.request", "body": data if body is None else json.dumps(body).encode()}

        async def send(message):
            sent.append(message)

        await self._app(scope, receive, send)
        start, *pieces = sent
        is_whole = pieces and not pieces[-1].get("more_body")
        content = b"".join(piece["body"] for piece in pieces)
        reply = Reply(start["status"] if is_whole else 503, dict(start["headers"]), content)
        self._on_reply(reply)
        return reply


class Stage:
    def __init__(self, world, folder):
        self.clock = world.clock
        self.folder = folder
        self.app = make_app(world.gate, world.worker, serves_api=True)
        self.admin = DirectClient(self.app, ADMIN_TOKEN)
        self._world = world
        self._file = None if world.environment.database_url else world.data / "modelgate.db"
        self.blob_folder = (world.data if self._file else folder) / "blobs"
        if self._file:
            _copy_database(self._file, folder / "empty.db")

    @asynccontextmanager
    async def set(self, seed, settings, before_sending):
        """An empty gateway with these changes to its settings, and fresh providers."""
        real = self._world.gate
        self.clock.now = FakeClock().now
        await self._empty()
        async with AsyncExitStack() as stack:
            stack.enter_context(_repeatable(seed, self.clock))
            self.sandbox = await stack.enter_async_context(Sandbox(seed, self.clock))
            # Whether a kept connection can be used again is a matter of timing.
            connector = aiohttp.TCPConnector(force_close=True)
            session = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
            config = Config.model_validate(merged(_with_own_server(settings_for(self.sandbox)), settings))
            throttles = Throttles(config.providers, self.clock)
            stack.enter_context(calls_end_first(throttles))
            db = WatchedDatabase(real.db)
            self.gate = self.app.state.gate = replace(
                real,
                config=config,
                catalog=Catalog(config),
                db=db,
                queue=replace(real.queue, db=db),
                blobs=WatchedBlobs(real.blobs),
                adapters={
                    name: WatchedAdapter(make_adapter(provider, session), self.clock, before_sending)
                    for name, provider in config.providers.items()
                    if name != OWN
                },
                live={name: LiveClient(provider, session, 600) for name, provider in config.providers.items()},
                throttles=throttles,
                large_steps=NO_WAIT,
                small_steps=NO_WAIT,
            )
            self.worker = self.app.state.worker = make_worker(self.gate)
            yield

    async def _empty(self):
        def truncate(conn):
            conn.exec_driver_sql("SET LOCAL session_replication_role = replica")
            conn.exec_driver_sql(f"TRUNCATE {', '.join(metadata.tables)} RESTART IDENTITY")
            start_sweeping(conn, self.clock())

        for entry in self.blob_folder.iterdir():
            shutil.rmtree(entry)
        if self._file:
            _copy_database(self.folder / "empty.db", self._file)
        else:
            await self._world.gate.db.write(truncate)


@asynccontextmanager
async def open_stage(database_url=None):
    with tempfile.TemporaryDirectory(prefix="modelgate-simulation-", dir=MEMORY_FOLDER) as folder:
        async with open_world(Path(folder), database_url) as world:
            yield Stage(world, Path(folder))


def _with_own_server(settings):
    """Adds a model with no batch API, which the sandbox's OpenAI answers. One call at a time keeps a run repeatable."""
    settings["providers"][OWN] = {**settings["providers"]["openai"], "kind": "openai-compatible"}
    settings["models"][OWN] = {**settings["models"]["openai"], "provider": OWN}
    return merged(settings, {"providers": {name: {"max_concurrency": 1} for name in settings["providers"]}})


def _copy_database(source, target):
    with closing(sqlite3.connect(source)) as origin, closing(sqlite3.connect(target)) as copy:
        origin.backup(copy)


@contextmanager
def _repeatable(seed, clock):
    """Ids, tags and fences come from the seed, and a call that waits for a lease waits on the fake clock."""
    source = Random(f"ids {seed}")

    def new_ulid():
        return ULID(int(clock() * 1000).to_bytes(6) + source.randbytes(10))

    async def wait(_):
        clock.now += 10

    with (
        patch.object(secrets, "token_bytes", source.randbytes),
        patch("modelgate.ids.ULID", new_ulid),
        patch("modelgate.jobs.editing.asyncio", SimpleNamespace(sleep=wait)),
        patch("modelgate.jobs.live.SETTLE_SECONDS", 3600),  # it follows the real clock
    ):
        yield
