"""An Idempotency-Key runs a call once, and a tenant's objects at a provider stay its own."""

import asyncio

from ulid import ULID

from modelgate.clock import DAY
from modelgate.inference.records import RequestIds
from tests.live.calls import ASYNC, ask, charged_by, cost_of, on_sqlite, path_of, refusal
from tests.support.world import PRICES

ONCE = {"Idempotency-Key": "order-17"}


def test_request_ids_never_repeat_even_on_two_nodes_in_one_millisecond():
    nodes = [RequestIds() for _ in range(4)]
    ids = [node.next() for _ in range(3000) for node in nodes]
    assert len(set(ids)) == len(ids)
    assert ULID.from_str(ids[-1].removeprefix("req_"))


async def test_racing_twins_run_once_and_get_the_same_answer(world, acme):
    replies = await asyncio.gather(*(ask(acme, headers=ONCE) for _ in range(8)))
    assert len({(reply.status, reply.content, path_of(reply), cost_of(reply)) for reply in replies}) == 1
    assert sum("Idempotent-Replayed" in reply.headers for reply in replies) == 7
    assert len(world.sandbox.openai.calls) == 1
    assert await acme.money() == (100 - charged_by(world.sandbox.openai), 0)
    assert refusal(await ask(acme, "another", ONCE)) == (409, "idempotency_key_reused")
    assert (await ask(await acme.new_key(), "another", ONCE)).status == 200
    world.clock.now += 7 * DAY
    assert (await ask(acme, "another", ONCE)).status == 200


async def test_async_twins_are_one_request(world, acme):
    replies = await asyncio.gather(*(ask(acme, headers=ONCE | ASYNC) for _ in range(4)))
    await world.work()
    replies.append(await ask(acme, headers=ONCE | ASYNC))
    assert {(reply.status, reply.content) for reply in replies} == {(202, replies[0].content)}
    assert len(world.sandbox.openai.calls) == 1


@on_sqlite
async def test_a_stream_is_replayed(world, acme):
    first, again = [await ask(acme, headers=ONCE, stream=True) for _ in range(2)]
    assert (again.content, again.headers["Content-Type"]) == (first.content, "text/event-stream")
    assert len(world.sandbox.openai.calls) == 1


async def test_a_twin_of_a_call_that_failed_has_its_own_try(world, acme):
    world.sandbox.openai.fault("live", "error", status=500)
    replies = await asyncio.gather(ask(acme, headers=ONCE), ask(acme, headers=ONCE))
    assert sorted(reply.status for reply in replies) == [200, 500]


@on_sqlite
async def test_an_answer_that_is_no_longer_stored_is_not_bought_again(world):
    private = await world.tenant("private", storage="metadata")
    await ask(private, headers=ONCE)
    world.clock.now += DAY
    assert refusal(await ask(private, headers=ONCE)) == (409, "answer_not_stored")
    assert len(world.sandbox.openai.calls) == 1


async def test_only_its_owner_continues_a_response(world, acme):
    account = {"kind": "openai", "base_url": world.sandbox.openai.base_url, "api_key_env": "TEST_OPENAI_KEY"}
    elsewhere = {"provider": "second", "model": "gpt-4o-mini", **PRICES}
    await world.start(providers={"second": account}, models={"elsewhere": elsewhere})
    rival, colleague = await world.tenant("rival"), await acme.new_key()

    def respond(client, model="openai", **fields):
        return client.call("POST", "/v1/responses", {"model": model, "input": "hello", **fields})

    whole = (await respond(acme)).json
    streamed = (await respond(acme, stream=True)).content.split(b'"id":"')[1].split(b'"')[0].decode()
    item = [{"type": "item_reference", "id": whole["output"][0]["id"]}, {"role": "user", "content": "go on"}]
    pointers = ({"previous_response_id": whole["id"]}, {"previous_response_id": streamed}, {"input": item})
    for pointer in pointers:
        for client, model in (rival, "openai"), (colleague, "openai"), (acme, "elsewhere"):
            assert refusal(await respond(client, model, **pointer)) == (400, "unknown_reference")
    beside = await respond(acme, previous_response_id=whole["id"], conversation="conv_1")
    assert (beside.status, beside.json["error"]["param"]) == (400, "conversation")
    assert len(world.sandbox.openai.calls) == 2

    for pointer in pointers:
        await respond(acme, **pointer)
    sent = [call.body.decode() for call in world.sandbox.openai.calls[2:]]
    assert [each in body for each, body in zip((whole["id"], streamed, item[0]["id"]), sent, strict=True)] == [True] * 3
