"""Jobs on models that have no batch API."""

import asyncio
import json
from contextlib import asynccontextmanager
from decimal import Decimal
from heapq import heappop, heappush
from itertools import count
from unittest.mock import patch

import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from modelgate.clock import DAY, HOUR, rfc3339
from modelgate.providers.base import Throttled
from modelgate.providers.refusals import Refusals
from modelgate.providers.throttle import Throttle
from modelgate.sandbox import answer_to
from modelgate.store.blobs import Blobs
from tests.support.client import answer, chat, chats, manifest, total
from tests.support.world import PRICES

LIVE_COST = Decimal("0.0001")  # of an answer of `Server`


class Server:
    """A model server that echoes. It keeps a prompt that starts with "slow" until `go_on` is set."""

    def __init__(self):
        self.prompts, self.refusals, self.busy, self.room = [], [], 0, 1000
        self.go_on = asyncio.Event()

    async def chat(self, request):
        prompt = (await request.json())["messages"][0]["content"]
        if self.refusals or self.busy >= self.room:
            status, headers = self.refusals.pop() if self.refusals else (429, {})
            return web.json_response({"error": {"message": "Not now."}}, status=status, headers=headers)
        self.prompts.append(prompt)
        self.busy += 1
        if prompt.startswith("slow"):
            await self.go_on.wait()
        self.busy -= 1
        choice = {"index": 0, "message": {"role": "assistant", "content": f"re: {prompt}"}, "finish_reason": "stop"}
        reply = {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 10}}
        return web.json_response(text=json.dumps(reply, indent=2))


async def use(world, base_url, **settings):
    provider = {"kind": "openai-compatible", "base_url": base_url, "api_key_env": "TEST_OPENAI_KEY", **settings}
    await world.start(providers={"own": provider}, models={"own": {"provider": "own", "model": "mine", **PRICES}})


@pytest.fixture(autouse=True)
def quick_commits():
    with patch("modelgate.jobs.live.SETTLE_SECONDS", 0.03):
        yield


@pytest.fixture
async def server(world):
    own, app = Server(), web.Application()
    app.router.add_post("/v1/chat/completions", own.chat)
    async with TestServer(app, host="127.0.0.1") as running:
        own.url, own.stop = str(running.make_url("/v1")), running.close
        await use(world, own.url)
        yield own
        own.go_on.set()


@asynccontextmanager
async def working(world):
    task = asyncio.create_task(world.work())
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def until_counts(job, **counts):
    async with asyncio.timeout(20):
        while await job.counts() != counts:
            await asyncio.sleep(0.02)


async def test_a_job_runs_through_live_calls_at_live_prices(world, acme, server):
    items = chats(300)
    job = await acme.draft(items, model="own")
    assert "live calls" in (await job.do("estimate"))["quote"]["models"][0]["notes"][0]
    await job.do("submit")
    ended, results = await world.finish(job), await job.results()
    assert (ended["status"], ended["via"]) == ("completed", {"batch": 0, "live": 300})
    assert [answer(result) for result in results] == [f"re: {item['custom_id']}" for item in items]
    assert {(result["via"], Decimal(result["cost"])) for result in results} == {("live", LIVE_COST)}
    assert await acme.money() == (100 - 300 * LIVE_COST, 0)
    assert len(server.prompts) == 300


async def test_a_model_that_is_unfit_for_batches_runs_live_if_it_can(world, acme):
    names = {"drawing": "gemini-2.5-flash-image", "talking": "gemini-2.5-flash-native-audio"}
    await world.start(models={name: {"provider": "gemini", "model": model, **PRICES} for name, model in names.items()})
    items = [{"key": "a", "request": {"contents": [{"parts": [{"text": "A cat"}]}]}}]
    assert (await acme.try_submit(items, endpoint="generate_content", model="talking")).status == 400
    ended = await world.finish(await acme.submit(items, endpoint="generate_content", model="drawing"))
    assert (ended["status"], ended["via"]["live"], world.sandbox.gemini.batches) == ("completed", 1, [])


async def test_the_openai_sdk_runs_a_batch_on_it(world, acme, server):
    line = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions"}
    content = manifest([{**line, "body": {"model": "own", **chat("Hello")["request"]}}])
    async with openai.AsyncOpenAI(base_url=f"{world.url}/v1", api_key=acme.secret) as sdk:
        file = await sdk.files.create(file=("in.jsonl", content), purpose="batch")
        batch = await sdk.batches.create(input_file_id=file.id, endpoint=line["url"], completion_window="24h")
        await world.work()
        output = await sdk.files.content((await sdk.batches.retrieve(batch.id)).output_file_id)
    assert output.json()["response"]["body"]["choices"][0]["message"]["content"] == "re: Hello"


async def test_failures_have_the_classes_and_retries_of_a_provider_batch(world, acme):
    await use(world, world.sandbox.openai.base_url)
    directives = ("error=500 times=1", "error=500", "error=400", "error=429 times=4", "error=503 times=4")
    job = await acme.submit([chat(f"Hi [sandbox: {directive}]") for directive in directives], model="own")
    await world.finish(job)
    assert [(r["error"] and r["error"]["class"], r["attempt"]) for r in await job.results()] == [
        (None, 2),
        ("provider", 3),
        ("validation", 1),
        (None, 1),
        (None, 1),
    ]


async def test_a_broken_call_spends_an_attempt_and_is_the_operators_loss(world, acme):
    await use(world, world.sandbox.openai.base_url)
    world.sandbox.openai.fault("live", "drop_reply")
    job = await acme.submit([chat("Hello")], model="own")
    await world.finish(job)
    [result] = await job.results()
    assert (answer(result), result["attempt"], len(await world.losses())) == (answer_to("Hello"), 2, 1)


async def test_retry_after_is_waited_out(world, acme, server):
    server.refusals = [(429, {"Retry-After": "90"})]
    job = await acme.submit(chats(1), model="own")
    await world.work()
    await world.wait(89)
    assert (await job.state(), server.prompts) == (("running", "provider_queue_full"), [])
    await world.wait(1)
    assert [(result["status"], result["attempt"]) for result in await job.results()] == [("completed", 1)]


async def test_an_unreachable_server_is_waited_for_until_the_job_expires(world, acme, server):
    await server.stop()
    job = await acme.submit(chats(3), model="own", max_attempts=1, expires_at=rfc3339(world.clock() + HOUR))
    await world.work()
    assert await job.state() == ("running", "provider_unavailable")
    await world.wait(HOUR)
    assert (await job.errors(), await acme.money()) == ([("expired", "job_expired")] * 3, (100, 0))


async def test_an_item_that_is_always_turned_away_holds_back_no_other(world, acme):
    await use(world, world.sandbox.openai.base_url, max_concurrency=1)
    job = await acme.submit([chat("Hi [sandbox: error=429]"), *chats(5)], model="own")
    await world.work()
    await world.wait(60)
    assert await job.counts() == {"completed": 5, "pending": 1}


@pytest.mark.parametrize(("status", "error_class"), [(429, "rate_limit"), (503, "provider")])
async def test_an_item_that_alone_is_refused_spends_its_attempts_and_lets_retries_run(world, acme, status, error_class):
    await use(world, world.sandbox.openai.base_url)
    items = [chat(f"big [sandbox: error={status}]"), chat("flaky [sandbox: error=500 times=1]"), chat("fine")]
    job = await acme.submit(items, model="own", max_attempts=2)
    await world.work()
    await world.wait(120)
    await world.finish(job, within=120)
    assert [(r["error"] and r["error"]["class"], r["attempt"]) for r in await job.results()] == [
        (error_class, 2),
        (None, 2),
        (None, 1),
    ]


async def test_an_item_that_alone_is_refused_does_not_slow_another_tenant(world, acme, server):
    server.refusals = [(429, {"Retry-After": "60"})] * 2
    await acme.submit(chats(1), model="own")
    await world.work()
    await world.wait(60)
    assert (server.refusals, world.gate.throttles["own"].limit) == ([], 2)
    theirs = await (await world.tenant("other")).submit(chats(2), model="own")
    await world.work()
    assert await theirs.counts() == {"completed": 2}


async def test_a_limit_on_everything_costs_no_attempt_however_long_it_lasts(world, acme):
    await use(world, world.sandbox.openai.base_url, max_concurrency=1)
    world.sandbox.openai.fault("live", "error", status=429, after=2, times=None)
    job = await acme.submit(chats(4), model="own", max_attempts=1)
    for _ in range(7):
        await world.wait(HOUR)
    assert (await job.state(), await job.counts()) == (
        ("running", "provider_queue_full"),
        {"completed": 2, "pending": 2},
    )
    world.sandbox.openai.clear_faults()
    assert (await world.finish(job))["status"] == "completed"


async def test_a_job_that_rests_after_a_refusal_does_not_keep_the_next_from_its_seat(world, acme, server):
    server.refusals = [(429, {"Retry-After": "90"})]
    await acme.submit(chats(1), model="own")
    await world.work()
    with patch("modelgate.providers.throttle.MAX_SENDERS_OF_TENANT", 0):
        parked = await acme.submit(chats(1), model="own")
        await world.work()
    await world.finish(await acme.submit(chats(1), model="own"), within=0)
    assert await parked.state() == ("completed", None)


async def test_results_come_while_a_slow_item_is_out(world, acme, server):
    job = await acme.submit([*chats(3), chat("slow"), *chats(40)[3:]], model="own")
    async with working(world) as worker:
        await until_counts(job, completed=40, pending=1)
        assert len(await job.results()) == 40
        server.go_on.set()
        await worker
    assert await job.cost() == 41 * LIVE_COST


async def test_a_cancel_ends_the_unsent_and_delivers_what_is_out(world, acme, server):
    job = await acme.submit([chat(f"slow {number}") for number in range(10)], model="own")
    async with working(world) as worker:
        while server.busy < 2:
            await asyncio.sleep(0.01)
        await job.do("cancel")
        await until_counts(job, cancelled=8, pending=2)
        server.go_on.set()
        await worker
    assert (await job.counts(), await acme.money()) == ({"completed": 2, "cancelled": 8}, (100 - 2 * LIVE_COST, 0))


async def test_after_a_crash_only_what_was_out_is_sent_again(world, acme, server):
    job = await acme.submit([chat("slow"), *chats(20)], model="own")
    async with working(world):
        await until_counts(job, completed=20, pending=1)
    server.go_on.set()
    await use(world, server.url)
    assert (await world.finish(job))["status"] == "completed"
    assert sorted(server.prompts) == sorted(["slow", "slow", *(item["custom_id"] for item in chats(20))])
    assert (await job.cost(), len(await world.losses())) == (21 * LIVE_COST, 1)


async def test_a_suspension_stops_the_calls(world, acme, server):
    job = await acme.submit(chats(3), model="own")
    await world.admin.patch("/v1/admin/tenants/acme", suspended=True)
    await world.work()
    assert (await job.state(), server.prompts) == (("queued", "suspended"), [])


async def test_uncapped_items_stop_when_the_money_does(world):
    await use(world, world.sandbox.openai.base_url)
    poor = await world.tenant("poor", credit="1")
    items = [chat(f"{number} [sandbox: output_tokens=4000]", max_tokens=None) for number in range(100)]
    job = await poor.submit(items, model="own")
    await world.work()
    assert (await job.state(), await job.counts()) == (
        ("running", "insufficient_funds"),
        {"completed": 20, "pending": 80},
    )
    await world.credit("poor", 10)
    assert (await world.finish(job))["status"] == "completed"


async def test_metadata_storage_holds_the_answers_encrypted_for_a_day(world, acme, server):
    job = await acme.submit([chat("a secret", "a"), chat("another", "b")], model="own", storage="metadata")
    ended = await world.finish(job)
    assert ended["retrieval_deadline"] == rfc3339(world.clock() + DAY)
    assert [answer(result) for result in await job.results()] == ["re: a secret", "re: another"]
    assert not any(b"secret" in path.read_bytes() for path in world.data.parent.glob("**/out/*/*"))
    await world.wait(DAY)
    assert [result["response"] for result in await job.results()] == [None, None]
    assert not list(world.data.parent.glob("**/out/*/*"))


async def test_a_slow_servers_small_pages_are_read_back_as_one(world, acme, server):
    await use(world, server.url, max_concurrency=1)
    job = await acme.submit(chats(12), model="own")
    with patch("modelgate.jobs.live_calls.MAX_BYTES_OUT", 1), patch("modelgate.jobs.live_calls.PAGE_BYTES", 1):
        await world.finish(job)
    with patch.object(Blobs, "read", autospec=True, side_effect=Blobs.read) as read:
        results = await job.results()
    assert len({blob for blob, _, _ in read.call_args.args[2]}) == 1
    assert ([answer(result) for result in results], total(results)) == (
        [f"re: question {n}" for n in range(12)],
        12 * LIVE_COST,
    )


async def test_a_live_caller_who_finds_the_server_full_gets_the_next_place(world, acme, server):
    await use(world, server.url, max_concurrency=1)
    server.room = 1
    job = await acme.submit([chat(f"slow {number}") for number in range(5)], model="own")
    body = {"model": "own", **chat("Hello")["request"]}
    async with working(world) as worker:
        while not server.busy:
            await asyncio.sleep(0.01)
        assert (await acme.call("POST", "/v1/chat/completions", body)).status == 429
        server.go_on.set()
        await worker
    await acme.post("/v1/chat/completions", body)
    assert (await world.finish(job))["status"] == "completed"
    assert server.prompts[:2] == ["slow 0", "Hello"]


def reactions_to(calls):
    """A small letter is an item that is refused, a capital the same one answered. A dot is a minute."""
    now, ticks = 0, count(1)
    refusals, reactions = Refusals(lambda: now), []
    with patch("modelgate.providers.refusals.perf_counter", lambda: next(ticks)):
        for call in calls:
            if call == ".":
                now += 60
            elif call.isupper():
                refusals.answered(1, ord(call.lower()), next(ticks))
            else:
                reactions.append(refusals.refused(1, ord(call), Throttled("rate_limit", ""), next(ticks)))
    return reactions


@pytest.mark.parametrize(
    ("calls", "slowdowns", "attempts"),
    [
        pytest.param("aXa..a", 0, 1, id="one item while others are answered"),
        pytest.param("aXbYcZabc..abc", 0, 3, id="several among others"),
        pytest.param("aXaa.a", 0, 0, id="for less than a limit by the minute can last"),
        pytest.param("aX..aaa", 0, 0, id="a short limit in each round"),
        pytest.param("Xa..a..a..a", 0, 0, id="one item and no answer since"),
        pytest.param("abcdef..abcdef..abcdef", 1, 0, id="everything"),
        pytest.param("aXbc..abc..abc", 1, 0, id="a quota that runs out"),
        pytest.param("aXbYA..b..b..b", 1, 0, id="a quota that runs out in the second round"),
        pytest.param("abX.acY.adZ.aeW.a", 1, 0, id="an unlucky item while others are refused too"),
        pytest.param("abcdAbcBcd", 3, 0, id="a limit that holds in the second round"),
    ],
)
def test_refusals_slow_everyone_or_spend_attempts_by_what_else_is_answered(calls, slowdowns, attempts):
    reactions = reactions_to(calls)
    assert sum(reaction.slows_all for reaction in reactions) == slowdowns
    assert sum(reaction.spends_attempt for reaction in reactions) == attempts


def test_the_rest_after_refusals_grows_to_its_bound_and_an_answer_ends_that():
    rests = [reaction.rest_seconds for reaction in reactions_to("a" * 12 + "Xa")]
    assert (rests[:4], rests[-3:]) == ([0, 0.1, 0.2, 0.4], [30, 30, 0.1])


def run_throttle(slots, tenants=("a",), calls=3000):
    """On a server that works on `slots` calls at once, a second each. Returns the calls in order, and the time."""
    now, started, out, free_at = 0.0, [], [], [0.0] * slots

    def sender(tenant):
        def send():
            done_at = max(heappop(free_at), now) + 1
            heappush(free_at, done_at)
            heappush(out, (done_at, now))
            started.append((tenant, len(out)))
            return True

        return send

    with patch("modelgate.providers.throttle.perf_counter", lambda: now):
        throttle = Throttle(lambda: now, 2, 256)
        for tenant in tenants:
            throttle.offer(tenant, sender(tenant))
        for _ in range(calls):
            now, began = heappop(out)
            throttle.answered(began)
            throttle.release()
    return started, now


@pytest.mark.parametrize("slots", [1, 3, 8, 50])
def test_concurrency_finds_what_the_server_can_take(slots):
    started, seconds = run_throttle(slots)
    assert max(out for _, out in started) <= 4 * slots
    assert seconds <= 1.3 * 3000 / slots


def test_tenants_take_turns_however_many_jobs_each_has():
    started, _ = run_throttle(1, tenants=("a", "a", "a", "b"), calls=100)
    assert [tenant for tenant, _ in started[2:102]].count("b") == 50
