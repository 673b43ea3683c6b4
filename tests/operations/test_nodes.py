"""Several nodes on one database: starting together, sharing the work, and stopping."""

import asyncio
import threading
from contextlib import AsyncExitStack

import aiohttp
import pytest

from modelgate.server import serving
from modelgate.settings import CREDENTIALS_FILE, Config, Environment
from modelgate.startup import open_gateway
from modelgate.store.tasks import TaskQueue
from tests.operations.helpers import assert_ends_rightly, assert_outage, node, on_sqlite, scrape, through, until
from tests.support.client import Client, Job, chats, manifest

PATIENT = {"shutdown_seconds": 60}
IMPATIENT = {"shutdown_seconds": 0.05}


async def test_nodes_that_start_together_make_one_tenant_and_share_one_admin_token(tmp_path, database_url, logs):
    shared = {"blob_url": (tmp_path / "blobs").as_uri(), "secret_key": "a long random string"} if database_url else {}
    environment = Environment(database_url=database_url, **shared)
    folders = [tmp_path / f"data-{number if database_url else 0}" for number in range(4)]
    announced = []

    async def start(folder):
        async with open_gateway(Config(), environment, folder, on_credentials=announced.append) as gate:
            return gate.admin_token

    # A thread each, so that they also race for the files in the data folder.
    tokens = await asyncio.gather(*(asyncio.to_thread(asyncio.run, start(folder)) for folder in folders))

    (made,) = filter(None, announced)
    (saved,) = tmp_path.glob(f"*/{CREDENTIALS_FILE}")
    assert set(tokens) == {made["MODELGATE_ADMIN_TOKEN"]}
    assert saved.read_text().split() == [f"{name}={value}" for name, value in made.items()]
    async with (
        open_gateway(Config(), environment, folders[0]) as gate,
        serving(gate, "api") as url,
        aiohttp.ClientSession() as session,
    ):
        assert [tenant["id"] for tenant in await Client(session, url, tokens[0]).all("/v1/admin/tenants")] == [
            "default"
        ]
        assert len(await Client(session, url, made["MODELGATE_API_KEY"]).all("/v1/keys")) == 1


async def test_api_nodes_take_jobs_in_and_worker_nodes_run_them(world, acme):
    items = chats(20)
    small_batches = {"openai": {"max_batch_items": 3}}
    async with node(world, "api") as api:
        job = await through(api, acme).submit(items)

        async def has_ended():
            return (await job.get())["completed_at"]

        async with (
            node(world, "worker", providers=small_batches) as one,
            node(world, "worker", providers=small_batches),
        ):
            await until(has_ended)
            assert await one.get("/healthz") == {"ok": True}
            assert (await scrape(one))["database_up",] == 1
            assert (await through(one, acme).call("GET", job.path)).status == 404
        assert not [key for key in await scrape(api) if key[0].startswith(("step", "provider"))]
    assert len(world.sandbox.openai.batches) == 7
    await assert_ends_rightly(world, Job(acme, job.id), items)


async def test_a_stopping_worker_hands_back_what_it_cannot_finish(world, acme, provider):
    items = chats(3)
    job = await acme.submit(items, model=provider.kind)
    hung = provider.fault("create", "hold")
    async with node(world, "worker", workers=IMPATIENT):
        await hung.reached.wait()

    await world.work()  # the clock stands still, so no lease has run out
    assert (await job.get())["status"] == "completed"
    assert len(provider.batches) == 1
    await assert_ends_rightly(world, job, items)


@on_sqlite
async def test_a_worker_that_stops_while_it_claims_work_leaves_none_leased(world, acme, monkeypatch):
    job = await acme.submit(chats(3))
    claiming, go_on, claim_due = threading.Event(), threading.Event(), TaskQueue.claim_due

    def claim_slowly(*arguments):
        claiming.set()
        go_on.wait()
        return claim_due(*arguments)

    monkeypatch.setattr(TaskQueue, "claim_due", claim_slowly)
    async with node(world, "worker", workers=PATIENT):
        await asyncio.to_thread(claiming.wait)
        asyncio.get_running_loop().call_later(0.5, go_on.set)

    await world.work()
    assert (await job.get())["status"] == "completed"


async def slow_upload(world, job, other, items, go_on):
    """Returns the call's task once the other node is at work on it."""

    async def pieces():
        yield manifest(items[:1])
        await go_on.wait()
        yield manifest(items[1:])

    async def has_begun():
        rows = await world.gate.db.read(lambda conn: conn.exec_driver_sql("SELECT appending FROM jobs").all())
        return rows[0].appending

    call = asyncio.create_task(Job(through(other, job.client), job.id).append(pieces()))
    await until(has_begun)
    return call


@on_sqlite
async def test_a_stopping_node_takes_no_new_call_or_step_and_lets_running_calls_finish(world, acme):
    items, go_on, job = chats(5), asyncio.Event(), await acme.draft()
    async with AsyncExitStack() as running:
        other = await running.enter_async_context(node(world, "all", workers=PATIENT))
        upload = await slow_upload(world, job, other, items, go_on)
        stopping = asyncio.create_task(running.pop_all().aclose())

    with pytest.raises(aiohttp.ClientConnectionError):
        while True:
            await other.get("/healthz")
    later = await acme.submit(chats(1))
    await asyncio.sleep(0.4)  # a worker looks for work four times a second
    go_on.set()
    assert (await upload).json["counts"]["submitted"] == 5
    await stopping
    assert (await later.get())["status"] == "queued"


@on_sqlite
async def test_a_call_that_outlasts_the_shutdown_gets_503_and_can_be_repeated_at_once(world, acme):
    items, job = chats(5), await acme.draft()
    async with node(world, "api", workers=IMPATIENT) as other:
        upload = await slow_upload(world, job, other, items, asyncio.Event())
    assert_outage(await upload, "shutting_down")

    assert (await job.append(manifest(items))).status == 200
    await job.do("submit")
    await assert_ends_rightly(world, job, items)
