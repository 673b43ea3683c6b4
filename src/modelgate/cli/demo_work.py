"""What `modelgate demo --keep` opens onto: a month of a made-up company's work, all of it run through the API."""

import asyncio
import itertools
import json
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from modelgate.cli.client import Client, open_client
from modelgate.cli.failures import Json
from modelgate.clock import DAY, HOUR
from modelgate.gateway import Gateway
from modelgate.sandbox import Sandbox
from modelgate.server import make_worker, serving

TENANT = "northwind"
DAYS = 30
SLOW_BATCH_ITEMS = 100
SLOW_BATCH_SECONDS = 10
HEAD_START_BATCHES = 8
TICKET = "My order came late and the box was open, and nobody has answered my two messages about it. " * 12
# How the sandbox is told to fail a request, and in what share of an unlucky job.
FAULTS = {"error=500": 0.02, "error=500 times=1": 0.03, "error=400": 0.015, "blocked": 0.005}


@dataclass(frozen=True)
class Routine:
    key: str
    name: str
    model: str
    items: int
    every_days: int


ROUTINES = (
    Routine("nightly-etl", "Ticket summaries", "claude-sonnet-4-5", 120, 1),
    Routine("evals", "Answer grading", "gpt-4o", 120, 3),
    Routine("contoso-app", "Review tagging", "gemini-2.5-pro", 70, 4),
)


class DemoClock:
    """Runs `behind` the real time, so that the past can be made."""

    def __init__(self) -> None:
        self.behind = 0.0

    def __call__(self) -> float:
        return time.time() - self.behind


async def simulate_past(gate: Gateway, box: Sandbox, clock: DemoClock) -> dict[str, str]:
    """Run before any worker does, as it moves the clock. Returns the secret of each key, by its name."""
    chance = random.Random(0)
    worker = make_worker(gate)
    clock.behind = DAYS * DAY
    async with serving(gate, "api") as url:
        keys = await _accounts(url, gate.admin_token)
        for days_ago in range(DAYS - 1, -1, -1):
            clock.behind = days_ago * DAY + chance.uniform(3, 4) * HOUR
            for provider in box.providers.values():
                provider.batch_seconds = chance.uniform(0.1, 0.6) * HOUR
            for routine in (routine for routine in ROUTINES if days_ago % routine.every_days == 0):
                size = int(routine.items * chance.uniform(0.6, 1.4))
                await _submit(url, keys, routine, size, chance, is_unlucky=days_ago % 4 == routine.every_days - 1)
            # Long enough for three attempts.
            for _ in range(9):
                while await worker.run_next():
                    pass
                clock.behind -= HOUR / 3
    clock.behind = 0
    for provider in box.providers.values():
        provider.batch_seconds = 0
    return keys


@asynccontextmanager
async def simulating_present(url: str, box: Sandbox, keys: dict[str, str]) -> AsyncIterator[None]:
    """A callback with a receiver, some live and async calls, and a job that takes its time."""
    async with _receiver() as hook, open_client(url, keys["owner"]) as owner:
        await _send(owner, "PUT", "/v1/callback", {"url": hook, "balance_threshold": "20"})
        await owner.post("/v1/callback/test")
        for prompt, mode in (
            ("Hello", ""),
            ("Draft a reply", "respond-async"),
            ("[sandbox: error=400]", "respond-async"),
        ):
            await _send(owner, "POST", "/v1/chat/completions", {"model": "gpt-4o", **_request(prompt)}, Prefer=mode)
        box.gemini.batch_seconds = None
        backlog = Routine("nightly-etl", "Archive backfill", "gemini-2.5-flash", 30 * SLOW_BATCH_ITEMS, 1)
        await _submit(url, keys, backlog, backlog.items, random.Random(1), is_unlucky=False)
        finishing = asyncio.create_task(_finish_slowly(box))
        try:
            yield
        finally:
            finishing.cancel()


async def _accounts(url: str, admin_token: str) -> dict[str, str]:
    async with open_client(url, admin_token) as operator:
        tenant = await operator.post("/v1/admin/tenants", {"id": TENANT, "markup_percent": "15", "retention_days": 90})
        await operator.post(f"/v1/admin/tenants/{TENANT}/credits", {"amount": "100", "reference": "Invoice 1042"})
    async with open_client(url, tenant["api_key"]) as owner:

        async def make(kind: str, name: str, **settings: str | int) -> Json:
            return {f"{kind}_id": (await owner.post(f"/v1/{kind}s", {"name": name, **settings}))[f"{kind}_id"]}

        team = await make("group", "Data team", spend_limit="50", spend_period="month")
        places = {
            "nightly-etl": team | await make("project", "Support", spend_limit="25", threshold_percent=80),
            "evals": team | await make("project", "Quality") | {"spend_limit": "4", "threshold_percent": 50},
            "contoso-app": await make("customer", "Contoso", markup_percent="30", spend_limit="10"),
        }
        made = {name: await owner.post("/v1/keys", {"name": name, **place}) for name, place in places.items()}
    return {name: key["api_key"] for name, key in {"owner": tenant, **made}.items()}


def _request(prompt: str) -> Json:
    return {"max_tokens": 400, "messages": [{"role": "user", "content": prompt}]}


async def _submit(
    url: str, keys: dict[str, str], routine: Routine, size: int, chance: random.Random, is_unlucky: bool
) -> None:
    def item(number: int) -> Json:
        usual = f"output_tokens={chance.randint(200, 400)}"
        script = chance.choices([usual, *FAULTS], [1, *FAULTS.values()])[0] if is_unlucky else usual
        return {"custom_id": f"ticket-{number}", "request": _request(f"{TICKET}#{number} [sandbox: {script}]")}

    first = chance.randrange(10_000, 90_000)
    job = {"endpoint": "chat.completions", "model": routine.model, "metadata": {"name": routine.name}, "submit": True}
    async with open_client(url, keys[routine.key]) as client:
        await client.post("/v1/jobs", {**job, "items": [item(first + place) for place in range(size)]})


async def _send(client: Client, method: str, path: str, body: Json, **headers: str) -> None:
    headers["Content-Type"] = "application/json"
    await client.call(method, path, lambda reply: reply.read(), headers=headers, body=lambda: json.dumps(body))


async def _finish_slowly(box: Sandbox) -> None:
    """Newest first, so that a job made in the console does not wait for the backfill."""
    for ended in itertools.count():
        await asyncio.sleep(SLOW_BATCH_SECONDS if ended > HEAD_START_BATCHES else 0.5)
        if running := [batch for batch in box.gemini.batches if batch.status == "running"]:
            running[-1].finish()


@asynccontextmanager
async def _receiver() -> AsyncIterator[str]:
    async def accept(_: web.BaseRequest) -> web.Response:
        return web.Response(status=204)

    runner = web.ServerRunner(web.Server(accept))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/hooks/model-gate"
    finally:
        await runner.cleanup()
