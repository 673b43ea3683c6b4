"""One tenant's large job does not keep a worker from the jobs of others."""

from modelgate.jobs import steps
from modelgate.server import WORKER_SLOTS
from tests.live.calls import until
from tests.support.client import chats


async def test_a_job_of_more_batches_than_a_worker_has_slots_leaves_room_for_others(world, acme, monkeypatch):
    monkeypatch.setattr(steps, "SMALL_STEP_ITEMS", 1)
    await world.start(providers={"openai": {"max_batch_items": 2}})
    openai = world.sandbox.openai
    openai.fault("upload", "hold", times=None)
    large = await acme.submit(chats(2 * (WORKER_SLOTS + 2)))
    other = await world.tenant("other")

    async def uploads_pile_up():
        return len(openai.calls) >= steps.LARGE_BATCH_SLOTS

    async def both_are_sent():
        return len(world.sandbox.anthropic.batches) == 2

    async with world.worker.running(shutdown_seconds=10):
        await until(uploads_pile_up)
        await acme.submit(chats(1), model="anthropic")
        await other.submit(chats(2), model="anthropic")
        await until(both_are_sent)
        uploading = len(openai.calls)
        openai.clear_faults()
    assert uploading == steps.LARGE_BATCH_SLOTS
    assert (await world.finish(large))["status"] == "completed"
