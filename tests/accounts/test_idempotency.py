"""A call that is repeated under its Idempotency-Key happens once."""

import asyncio

from modelgate.clock import DAY
from tests.support.client import chats, manifest

ONCE = {"Idempotency-Key": "the-key"}


async def test_the_same_body_gives_the_same_job_and_another_body_409(world, acme):
    """O3"""
    replies = await asyncio.gather(*(acme.try_submit(chats(2), ONCE) for _ in range(5)))
    assert {(reply.status, reply.content) for reply in replies} == {(200, replies[0].content)}
    assert (await acme.try_submit(chats(3), ONCE)).status == 409
    await world.work()
    assert len(await acme.all("/v1/jobs")) == len(world.sandbox.openai.batches) == 1


async def test_a_streamed_append_and_a_submit_happen_once(world, acme):
    job = await acme.draft()
    first, again = [await job.append(manifest(chats(3)), ONCE) for _ in range(2)]
    assert first.json == again.json and first.json["counts"]["submitted"] == 3
    assert (await job.append(manifest(chats(4)), ONCE)).status == 409
    replies = await asyncio.gather(*(acme.call("POST", f"{job.path}/submit", headers=ONCE) for _ in range(3)))
    assert {(reply.status, reply.content) for reply in replies} == {(200, replies[0].content)}


async def test_a_credit_is_added_once_for_seven_days(world, acme):
    def credit():
        return world.admin.post("/v1/admin/tenants/acme/credits", {"amount": "1"}, headers=ONCE)

    await asyncio.gather(*(credit() for _ in range(5)))
    await world.wait(7 * DAY - 1)
    await credit()
    assert await acme.money() == (101, 0)
    world.clock.now += 1
    await credit()
    assert await acme.money() == (102, 0)


async def test_the_key_is_scoped_to_its_caller_and_refusals_are_not_remembered(world, acme):
    poor = await world.tenant("poor", credit=None)
    theirs = await acme.try_submit(chats(1), ONCE)
    assert (await poor.try_submit(chats(1), ONCE)).status == 402
    await world.credit("poor", 1)
    assert (await poor.try_submit(chats(1), ONCE)).json["job_id"] != theirs.json["job_id"]


async def test_a_remembered_secret_is_stored_encrypted(world, acme):
    first, again = [await acme.post("/v1/keys", {"name": "ci"}, headers=ONCE) for _ in range(2)]
    assert first == again
    assert not any(first["api_key"].encode() in path.read_bytes() for path in world.data.rglob("*") if path.is_file())
