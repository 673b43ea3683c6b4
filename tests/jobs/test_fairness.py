"""One tenant's large job does not keep a worker from the jobs of others."""

import pytest

from modelgate.jobs import crowding
from modelgate.server import WORKER_SLOTS
from tests.live.calls import until
from tests.support.client import chats

BATCHES = WORKER_SLOTS + 2


@pytest.fixture(autouse=True)
async def two_items_make_a_large_batch(world, monkeypatch):
    monkeypatch.setattr(crowding, "SMALL_STEP_ITEMS", 1)
    await world.start(providers={"openai": {"max_batch_items": 2}}, workers={"lease_seconds": 3600})


async def until_there_are(count, things):
    async def are_there():
        return len(things) >= count

    await until(are_there)


async def test_a_job_of_more_batches_than_a_worker_has_slots_leaves_room_for_others(world, acme):
    openai, anthropic, other = world.sandbox.openai, world.sandbox.anthropic, await world.tenant("other")
    openai.fault("upload", "hold", times=None)
    large = await acme.submit(chats(2 * BATCHES))
    async with world.worker.running(shutdown_seconds=10):
        await until_there_are(crowding.SLOTS, openai.calls)
        await acme.submit(chats(1), model="anthropic")
        await other.submit(chats(2), model="anthropic")
        await until_there_are(2, anthropic.batches)
        uploading = len(openai.calls)
        openai.clear_faults()
        await until_there_are(BATCHES, openai.batches)  # with the clock standing still
    assert uploading == crowding.SLOTS
    assert (await world.finish(large))["status"] == "completed"


async def test_a_large_batch_takes_its_turn_at_a_full_provider_even_in_a_crowd(world, acme):
    openai, anthropic = world.sandbox.openai, world.sandbox.anthropic
    anthropic.fault("create", "queue_full")
    parked = await acme.submit(chats(2), model="anthropic")
    await world.work()
    assert (await parked.get())["waiting_reason"] == "provider_queue_full"
    openai.fault("upload", "hold", times=None)
    await acme.submit(chats(2 * crowding.SLOTS))
    async with world.worker.running(shutdown_seconds=10):
        await until_there_are(crowding.SLOTS, openai.calls)
        world.clock.now += 60
        await until_there_are(1, anthropic.batches)
        openai.clear_faults()
    assert (await world.finish(parked))["status"] == "completed"
