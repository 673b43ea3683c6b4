"""With Prefer: respond-async, a request is stored, run in the background and billed once."""

import asyncio
import json
import tracemalloc
from decimal import Decimal
from io import BytesIO

import pytest
from sqlalchemy import select

from modelgate.clock import DAY
from modelgate.inference import background
from modelgate.inference.desk import Desk
from modelgate.inference.tables import contents
from modelgate.sandbox import answer_to
from modelgate.server import serving
from tests.live.calls import (
    ASYNC,
    CHAT,
    ask,
    charged_by,
    on_sqlite,
    path_of,
    picture_question,
    question,
    queue,
    refusal,
    story,
    until,
    until_nothing_is_held,
)
from tests.support.client import answer


async def state(client, path):
    request = await client.get(path)
    return request["status"], request["response_status"], request["error"] and request["error"]["code"]


def stored_parts(world):
    return world.gate.db.read(lambda conn: sorted(conn.scalars(select(contents.c.part))))


async def test_a_request_survives_a_restart_and_keeps_its_price(world, acme, provider):
    path = await queue(acme, model=provider.kind)
    queued = await acme.get(path)
    assert (queued["status"], queued["response"], provider.calls) == ("queued", None, [])
    assert await acme.money() == (100, Decimal(queued["held"]))
    await world.start(models={provider.kind: {"price": {"input": "200", "output": "800"}}})
    await world.work()
    ended = await acme.get(path)
    assert (ended["status"], ended["response_status"], answer(ended)) == ("completed", 200, answer_to("hello"))
    assert ended["request"] == question(model=provider.kind)
    assert await acme.money() == (100 - charged_by(provider), 0)


async def test_several_workers_run_each_request_once(world, acme):
    async with serving(world.gate, "worker"), serving(world.gate, "worker"):
        await asyncio.gather(*(queue(acme, f"question {number}") for number in range(40)))

        async def all_have_ended():
            return len(await acme.all("/v1/requests", status="completed", mode="async", limit=15)) == 40

        await until(all_have_ended)
    assert len(world.sandbox.openai.calls) == 40
    assert await acme.money() == (100 - charged_by(world.sandbox.openai), 0)


@on_sqlite
async def test_one_tenants_backlog_leaves_room_for_another(world, acme, monkeypatch):
    monkeypatch.setattr(background, "TENANT_SLOTS", 2)
    monkeypatch.setattr(background, "SLOTS", 4)
    other = await world.tenant("other")
    world.sandbox.openai.fault("live", "hold", times=None)
    for _ in range(6):
        await queue(acme)
    path = await queue(other, model="gemini")
    async with serving(world.gate, "worker"):

        async def is_served():
            return (await other.get(path))["status"] == "completed"

        await until(is_served)
        world.sandbox.openai.clear_faults()


async def test_a_passing_fault_is_retried_and_billed_once(world, acme):
    provider = world.sandbox.openai
    provider.fault("live", "error", status=500)
    provider.fault("live", "error", status=429, retry_after=60)
    path = await queue(acme)
    for seconds, calls in (0, 1), (1, 2), (59, 2):
        await world.wait(seconds)
        assert ((await state(acme, path))[0], len(provider.calls)) == ("queued", calls)
    await world.wait(1)
    assert await state(acme, path) == ("completed", 200, None)
    assert await story(acme, path) == ["request.reserved", "request.settled"]


async def test_a_bad_request_fails_at_once_and_a_broken_provider_after_five_attempts(world, acme):
    bad, broken = await queue(acme, "[sandbox: error=400]"), await queue(acme, "[sandbox: error=500]")
    for _ in range(6):
        await world.wait(300)
    for path, status, attempts in (bad, 400, 1), (broken, 500, 5):
        request = await acme.get(path)
        assert (request["status"], request["response_status"], request["attempts"]) == ("failed", status, attempts)
        assert "told to fail" in request["error"]["message"]
    assert await acme.money() == (100, 0)


async def test_a_request_with_no_answer_expires_after_a_day(world, acme):
    world.sandbox.openai.fault("live", "no_credit", times=None)
    path = await queue(acme)
    await world.wait(DAY - 1)
    assert (await state(acme, path))[0] == "queued"
    await world.wait(1)
    assert await state(acme, path) == ("expired", 503, "request_expired")
    assert await story(acme, path) == ["request.reserved", "request.expired", "request.refunded"]
    assert await acme.money() == (100, 0)


async def test_a_queued_request_is_cancelled_at_once(world, acme):
    """B4"""
    path = await queue(acme)
    for _ in range(2):
        assert (await acme.post(f"{path}/cancel"))["status"] == "cancelled"
    await world.work()
    assert await state(acme, path) == ("cancelled", None, "request_cancelled")
    assert await story(acme, path) == ["request.reserved", "request.cancel_requested", "request.refunded"]
    assert (await acme.money(), world.sandbox.openai.calls) == ((100, 0), [])


async def test_a_running_request_that_is_cancelled_is_billed_if_answered_and_never_retried(world, acme, later):
    for prompt, ending in ("hello", "completed"), ("[sandbox: error=500]", "cancelled"):
        fault = world.sandbox.openai.fault("live", "hold")
        path = await queue(acme, prompt)
        working = later(world.work())
        await fault.reached.wait()
        assert (await acme.post(f"{path}/cancel"))["status"] == "running"
        fault.release()
        await working
        request = await acme.get(path)
        assert (request["status"], request["cancel_requested_at"] is not None) == (ending, True)
    assert await acme.money() == (100 - charged_by(world.sandbox.openai), 0)


async def test_a_request_whose_node_fell_silent_runs_again_and_is_billed_once(world, acme, later):
    fault = world.sandbox.openai.fault("live", "hold")
    path = await queue(acme)
    silent = later(world.runner.run_due())
    await fault.reached.wait()
    world.runner = background.Runner(Desk(world.gate))
    await world.wait(31)
    assert await state(acme, path) == ("completed", 200, None)
    fault.release()
    await silent
    assert await acme.money() == (100 - charged_by(world.sandbox.openai) / 2, 0)
    assert [loss["reference"] for loss in await world.losses()] == ["node_lost"]


async def test_suspension_holds_back_what_is_unsent(world, acme):
    path = await queue(acme)
    await world.admin.patch("/v1/admin/tenants/acme", suspended=True)
    await world.wait(10)
    assert ((await state(acme, path))[0], world.sandbox.openai.calls) == ("queued", [])
    await world.admin.patch("/v1/admin/tenants/acme", suspended=False)
    await world.wait(10)
    assert await state(acme, path) == ("completed", 200, None)


async def test_content_goes_when_it_is_erased_or_its_retention_ends(world, acme):
    erased, kept = await queue(acme), await queue(acme)
    assert (await acme.call("DELETE", f"{erased}/content")).status == 409
    await world.work()
    assert (await acme.call("POST", f"{erased}/cancel")).status == 409
    await acme.delete(f"{erased}/content")
    await world.wait(29 * DAY)
    assert [(await acme.get(path))["response"] is None for path in (erased, kept)] == [True, False]
    await world.wait(DAY)
    request = await acme.get(kept)
    assert (request["request"], request["response"], await stored_parts(world)) == (None, None, [])
    assert Decimal(request["cost"]) > 0


async def test_metadata_storage_keeps_only_the_answer_encrypted_for_a_day(world):
    private = await world.tenant("private", storage="metadata")
    path = await queue(private, "Rumpelstiltskin")
    await world.work()
    assert ("Rumpelstiltskin" in answer(await private.get(path)), await stored_parts(world)) == (True, ["answer"])
    assert not [file for file in world.data.rglob("*") if file.is_file() and b"Rumpelstiltskin" in file.read_bytes()]
    await world.wait(DAY)
    assert ((await private.get(path))["response"], await stored_parts(world)) == (None, [])


@on_sqlite
async def test_another_tenants_request_is_unknown(world, acme):
    path, rival = await queue(acme), await world.tenant("rival")
    for client in rival, await acme.new_key():
        for method, suffix in ("GET", ""), ("POST", "/cancel"), ("DELETE", "/content"):
            assert (await client.call(method, path + suffix)).status == 404
        assert await client.all("/v1/requests") == []


@on_sqlite
async def test_an_async_request_cannot_stream(acme):
    assert refusal(await ask(acme, headers=ASYNC, stream=True)) == (400, "invalid_request")


@on_sqlite
@pytest.mark.parametrize(("first", "alternative", "ending"), [(429, 500, "failed"), (404, 429, "queued")])
async def test_an_alternatives_fault_counts_like_the_first_models(world, acme, first, alternative, ending):
    await world.start(models={"openai": {"alternatives": ["gemini"]}})
    world.sandbox.openai.fault("live", "error", times=None, status=first)
    world.sandbox.gemini.fault("live", "error", times=None, status=alternative)
    path = await queue(acme)
    for _ in range(5):
        await world.wait(300)
    request = await acme.get(path)
    assert (request["status"], request["attempts"]) == (ending, 5)


async def test_a_large_request_is_stored_without_many_copies_and_runs_whole(world, acme):
    size = 4_000_000
    body = picture_question(size)
    data = BytesIO(json.dumps(body).encode())
    await queue(acme)
    tracemalloc.start()
    try:
        reply = await acme.call("POST", CHAT, headers=ASYNC, data=data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * size
    await world.work()
    ended = await acme.get(path_of(reply))
    assert (ended["status"], ended["request"] == body) == ("completed", True)


async def test_large_requests_wait_for_room_and_small_ones_pass_them(world, acme, monkeypatch):
    monkeypatch.setattr(background, "PROMPT_BYTES_IN_HAND", 100_000)
    fault = world.sandbox.openai.fault("live", "hold")
    large = [path_of(await acme.call("POST", CHAT, picture_question(100_000), ASYNC)) for _ in range(2)]
    async with serving(world.gate, "worker"):
        await fault.reached.wait()
        path = await queue(acme, model="gemini")

        async def is_served():
            return (await acme.get(path))["status"] == "completed"

        await until(is_served)
        assert sorted([(await acme.get(each))["status"] for each in large]) == ["queued", "running"]
        fault.release()
        await until_nothing_is_held(acme)
