"""A gateway and the sandbox providers on loopback, sharing a clock that only the test moves."""

import os
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from unittest.mock import patch

import aiohttp

from modelgate.clock import DAY
from modelgate.inference.background import Runner
from modelgate.inference.desk import Desk
from modelgate.jobs.states import BATCH_TASK, ENDED, JOB_TASK, LANE_TASK
from modelgate.sandbox import Sandbox
from modelgate.server import make_worker, serving
from modelgate.settings import Config, Environment
from modelgate.startup import open_gateway
from tests.support.client import Client

KINDS = ("openai", "anthropic", "gemini")
MODELS = {"openai": "gpt-4o-mini", "anthropic": "claude-haiku-4-5", "gemini": "gemini-2.5-flash"}
ADMIN_TOKEN = "the-admin-token"
# Every test model has this price, so that amounts can be worked out by hand.
PRICES = {
    "price": {"input": "2", "output": "8", "cache_read": "0.2"},
    "batch_price": {"input": "1", "output": "4", "cache_read": "0.1"},
}


class FakeClock:
    def __init__(self):
        self.now = datetime(2027, 1, 6, 12, tzinfo=UTC).timestamp()  # a Wednesday

    def __call__(self):
        return self.now


def merged(base, changes):
    both = {key: merged(base[key], value) for key, value in changes.items() if isinstance(base.get(key), dict)}
    return {**base, **changes, **both}


def settings_for(sandbox):
    """One account of each kind, and on each an alias of the same name."""
    return {
        "providers": {
            kind: {"kind": kind, "base_url": provider.base_url, "api_key_env": f"TEST_{kind.upper()}_KEY"}
            for kind, provider in sandbox.providers.items()
        },
        "models": {kind: {"provider": kind, "model": model, **PRICES} for kind, model in MODELS.items()},
    }


def keys_for(sandbox):
    return {f"TEST_{kind.upper()}_KEY": provider.api_key for kind, provider in sandbox.providers.items()}


class World:
    """No worker runs by itself: `work` and `wait` take the background steps, one at a time."""

    def __init__(self, clock, sandbox, session, environment, data):
        self.clock = clock
        self.sandbox = sandbox
        self.session = session
        self.environment = environment
        self.data = data
        self._running = AsyncExitStack()
        self._port = 0

    async def start(self, **changes):
        """Start the gateway, or start it anew, with these changes to the usual settings."""
        await self.stop()
        config = Config.model_validate(merged(settings_for(self.sandbox), changes))
        self.gate = await self._running.enter_async_context(
            open_gateway(config, self.environment, self.data, self.clock)
        )
        self.url = await self._running.enter_async_context(serving(self.gate, "api", port=self._port))
        self._port = int(self.url.rpartition(":")[2])
        self.worker = make_worker(self.gate)
        self.runner = Runner(Desk(self.gate))
        self.admin = self.client(ADMIN_TOKEN)

    async def stop(self):
        await self._running.aclose()

    def client(self, secret, key_id=None):
        return Client(self.session, self.url, secret, key_id)

    async def tenant(self, name="acme", credit="100", **settings):
        made = await self.admin.post("/v1/admin/tenants", {"id": name, **settings})
        if credit:
            await self.credit(name, credit)
        return self.client(made["api_key"], made["key_id"])

    async def credit(self, name, amount):
        await self.admin.post(f"/v1/admin/tenants/{name}/credits", {"amount": str(amount)})

    async def work(self):
        """Take every step that is due now."""
        for _ in range(10_000):
            if not (await self.worker.run_next() or await self.runner.run_due()):
                return
        raise AssertionError("the workers never come to rest")

    async def wait(self, seconds):
        """Let time pass in one jump, then take the steps that have fallen due."""
        self.clock.now += seconds
        await self.work()

    async def finish(self, job, within=10 * DAY):
        """Go from one due step to the next until the job ends, and return it."""
        deadline = self.clock.now + within
        await self.work()
        while (shown := await job.get())["status"] not in ENDED:
            due_at = await self.gate.db.read(self.gate.queue.next_due, (JOB_TASK, BATCH_TASK, LANE_TASK))
            assert due_at is not None and due_at <= deadline, shown
            await self.wait(max(due_at - self.clock.now, 0))
        return shown

    async def batches(self, job):
        return (await self.admin.get(f"/v1/admin/jobs/{job.id}"))["provider_batches"]

    async def alerts(self):
        return [(alert["kind"], alert["subject"]) for alert in await self.admin.all("/v1/admin/alerts")]

    async def losses(self, tenant="acme"):
        return await self.admin.all(f"/v1/admin/tenants/{tenant}/ledger", kind="loss")

    async def assert_audit_is_clean(self):
        assert await self.admin.get("/v1/admin/audit") == {"ok": True, "problems": []}


@asynccontextmanager
async def open_world(folder, database_url=None, blob_url=None, seed=0):
    clock = FakeClock()
    environment = Environment(
        admin_token=ADMIN_TOKEN,
        database_url=database_url,
        blob_url=blob_url or (database_url and (folder / "blobs").as_uri()),
        secret_key=database_url and "a long random string",
    )
    # The gateway may be restarted on its port, so no connection is kept.
    connector = aiohttp.TCPConnector(force_close=True)
    async with Sandbox(seed, clock) as sandbox, aiohttp.ClientSession(connector=connector) as session:
        with patch.dict(os.environ, keys_for(sandbox)):
            world = World(clock, sandbox, session, environment, folder / "data")
            await world.start()
            try:
                yield world
            finally:
                await world.stop()
