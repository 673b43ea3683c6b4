import pytest
from aiohttp import ClientResponseError

from modelgate.sandbox import Sandbox, Usage, answer_to
from tests.sandbox.wire import OpenAIWire

DAY = 86400
PROMPTS = [f"Question {number}, größe ñ" for number in range(10)]
ANSWERS = {f"k{index}": answer_to(prompt) for index, prompt in enumerate(PROMPTS)}


async def test_every_answer_stands_under_its_id_in_shuffled_order(wire):
    batch = await wire.create(*PROMPTS)
    answers = await wire.answers(batch)
    assert answers == ANSWERS
    assert list(answers) != list(ANSWERS)
    assert len(set(answers.values())) == 10
    assert (batch.status, batch.size, batch.model) == ("completed", 10, "m")
    assert batch.requests()[3] == ("k3", wire.request(PROMPTS[3]))


async def test_the_seed_decides_ids_and_order(http, clock):
    async def results(seed):
        async with Sandbox(seed, clock) as box:
            wire = OpenAIWire(box.openai, http)
            return await wire.download(await wire.create(*PROMPTS))

    assert await results(1) == await results(1) != await results(2)


async def test_work_counts_each_item_once_however_often_it_is_read(wire):
    batch = await wire.create("x" * 400, "[sandbox: error=500]")
    for _ in range(3):
        await wire.results(batch)
    [work] = wire.provider.work
    assert (work.batch_id, work.custom_id, work.prompt, work.available) == (batch.id, "k0", "x" * 400, True)
    assert work.usage == Usage(input=100, output=16)


async def test_a_batch_takes_its_time_by_the_clock(wire, clock):
    wire.provider.batch_seconds = 60
    batch = await wire.create("a")
    clock.now += 59
    assert (batch.status, wire.provider.work) == ("running", [])
    clock.now += 100
    assert (batch.status, batch.ended_at - batch.created_at) == ("completed", 60)


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
async def test_a_batch_cut_short_gives_partial_results_except_on_gemini(wire, clock, ending):
    wire.provider.batch_seconds, wire.provider.cancel_seconds = None, 600
    batch = await wire.create(*PROMPTS)
    batch.run(items=3)
    if ending == "cancelled":
        await wire.cancel(batch)
        assert batch.status == "cancelling"
    clock.now += 2 * DAY
    answers = await wire.answers(batch)
    assert batch.status == ending
    assert [work.available for work in wire.provider.work] == [wire.kind != "gemini"] * 3
    partial = dict.fromkeys(ANSWERS) | {key: ANSWERS[key] for key in ("k0", "k1", "k2")}
    assert answers == ({} if wire.kind == "gemini" else partial)


async def test_a_stuck_batch_ignores_cancel_and_its_window(wire, clock):
    wire.provider.batch_seconds, wire.provider.ignores_cancel, wire.provider.never_expires = None, True, True
    batch = await wire.create("a")
    await wire.cancel(batch)
    clock.now += 9 * DAY
    assert batch.status == "running"
    batch.finish()
    assert await wire.answers(batch) == {"k0": answer_to("a")}


async def test_a_new_batch_is_listed_only_after_the_delay(wire, clock):
    wire.provider.list_delay_seconds = 30
    await wire.create("a")
    assert await wire.listed() == []
    clock.now += 30
    assert len(await wire.listed()) == 1


async def test_a_forgotten_batch_is_denied(wire):
    batch = await wire.create("a")
    batch.forget()
    with pytest.raises(ClientResponseError, match="404"):
        await wire.poll(batch)
    assert await wire.listed() == []


async def test_results_and_files_lapse(wire, clock):
    batch = await wire.create("a")
    clock.now += {"openai": 30, "anthropic": 29, "gemini": 42}[wire.kind] * DAY - 1
    assert await wire.answers(batch) == {"k0": answer_to("a")}
    clock.now += 1
    with pytest.raises(ClientResponseError, match="404"):
        await wire.download(batch)
    assert wire.provider.files == []


async def test_a_failed_batch_shows_as_its_provider_would(wire):
    wire.provider.batch_seconds = None
    batch = await wire.create("a", "b")
    batch.fail("broken", "It broke.", line=2)
    shown = await wire.poll(batch)
    if wire.kind == "openai":
        assert shown["errors"]["data"] == [{"code": "broken", "message": "It broke.", "line": 2, "param": None}]
    elif wire.kind == "anthropic":
        assert shown["request_counts"]["errored"] == 2
    else:
        assert (shown["metadata"]["state"], shown["error"]["message"]) == ("BATCH_STATE_FAILED", "It broke.")


async def test_a_full_queue_turns_a_batch_away_until_there_is_room(wire):
    wire.provider.batch_seconds, wire.provider.limits.max_queued_items = None, 3
    first = await wire.create("a", "b")
    if wire.kind == "openai":
        refused = await wire.poll(await wire.create("c", "d"))
        assert refused["errors"]["data"][0]["code"] == "token_limit_exceeded"
    else:
        with pytest.raises(ClientResponseError, match="429"):
            await wire.create("c", "d")
    first.finish()
    assert (await wire.create("c", "d")).status == "running"


async def test_benchmarks_can_switch_the_records_off(http):
    async with Sandbox(record_work=False) as box:
        wire = OpenAIWire(box.openai, http)
        assert await wire.answers(await wire.create(*PROMPTS)) == ANSWERS
        assert (box.openai.work, box.openai.calls) == ([], [])
