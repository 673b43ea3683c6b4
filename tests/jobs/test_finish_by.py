import asyncio
import csv
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from modelgate.cli.deadlines import read_deadline
from modelgate.clock import DAY, HOUR, rfc3339
from modelgate.jobs import deadline
from modelgate.sandbox import answer_to
from tests.support.client import answer, chat, chats, total

MINUTE = 60
# 100 tokens in and 10 out.
SIZED = "[sandbox: input_tokens=100 output_tokens=10]"
BATCH_COST, LIVE_COST = Decimal("0.00014"), Decimal("0.00028")


def sized(count):
    return [chat(f"{number} {SIZED}") for number in range(count)]


async def submit(world, client, provider, items, within=6 * HOUR, **options):
    provider.batch_seconds = None
    job = await client.submit(items, model=provider.kind, finish_by=rfc3339(world.clock() + within), **options)
    await world.work()
    return job


async def ways(job):
    return [(result["via"], result["attempt"]) for result in await job.results()]


async def test_a_batch_that_ends_in_time_costs_the_batch_price(world, acme):
    job = await acme.submit(sized(3), finish_by=rfc3339(world.clock() + 6 * HOUR))
    ended = await world.finish(job)
    assert (ended["via"], await job.cost(), await job.cost("saved")) == ({"batch": 3, "live": 0}, *[3 * BATCH_COST] * 2)


async def test_a_tier_that_costs_more_than_the_hold_is_refused_by_name(world, acme):
    options = {"model": "gpt-4o-mini", "finish_by": rfc3339(world.clock() + 10 * MINUTE)}
    refused = await acme.try_submit(chats(1, service_tier="priority"), **options)
    assert (refused.status, refused.json["field"]) == (400, "items[*].request.service_tier")
    assert (await acme.try_submit(chats(1, service_tier="flex"), **options)).status == 200


async def test_reused_items_do_not_hurry_a_job(world, acme, monkeypatch):
    monkeypatch.setattr(deadline, "ITEMS_PER_SECOND", 1 / HOUR)
    await world.finish(await acme.submit(sized(9)))
    job = await acme.submit(sized(10), reuse=True, finish_by=rfc3339(world.clock() + 6 * HOUR))
    assert (await world.finish(job))["via"] == {"batch": 1, "live": 0}


@pytest.mark.parametrize("lead", [HOUR, 2, 1])
async def test_every_item_is_answered_in_time_by_a_provider_that_never_finishes(world, acme, provider, lead):
    await world.start(jobs={"finish_by_lead_seconds": lead})
    provider.ignores_cancel = provider.never_expires = True
    items = sized(5)
    job = await submit(world, acme, provider, items, max_attempts=1)
    await world.wait(6 * HOUR - lead - 0.5)
    assert await job.counts() == {"pending": 5}
    ended = await world.finish(job, within=0.5 + 0.8 * lead)
    assert (ended["status"], await ways(job)) == ("completed", [("live", 1)] * 5)
    assert [answer(result) for result in await job.results()] == [answer_to(item["custom_id"]) for item in items]
    assert (await acme.money(), len(await world.losses())) == ((100 - 5 * LIVE_COST, 0), 1)


async def test_a_cancel_of_47_minutes_is_waited_for_and_the_bill_shows_what_ran_where(world, acme):
    provider = world.sandbox.openai
    provider.cancel_seconds = 47 * MINUTE
    job = await submit(world, acme, provider, sized(5))
    provider.batches[0].run(items=2)
    await world.wait(5 * HOUR)
    assert await job.state() == ("running", "provider_cancelling")
    ended = await world.finish(job, within=48 * MINUTE)
    assert (ended["via"], await world.losses()) == ({"batch": 2, "live": 3}, [])
    assert (await job.cost(), await job.cost("saved")) == (2 * BATCH_COST + 3 * LIVE_COST, 2 * BATCH_COST)
    assert len(provider.work) == 5
    usage = list(csv.DictReader((await acme.succeed("GET", f"{job.path}/usage")).content.decode().splitlines()))
    assert sorted(row["via"] for row in usage) == ["batch"] * 2 + ["live"] * 3
    assert total(usage, "saved") == total(await job.results(), "saved") == 2 * BATCH_COST


async def test_gemini_is_not_waited_for_and_what_it_ran_is_the_operators_loss(world, acme):
    provider = world.sandbox.gemini
    provider.cancel_seconds = 30 * MINUTE
    job = await submit(world, acme, provider, sized(4))
    provider.batches[0].run(items=2)
    await world.wait(5 * HOUR)
    assert (await job.counts(), await job.cost(), len(await world.losses())) == ({"completed": 4}, 4 * LIVE_COST, 1)


@pytest.mark.parametrize("operation", ["upload", "create", "poll"])
async def test_a_call_that_is_never_answered_does_not_hold_the_items(world, acme, operation):
    await world.start(jobs={"finish_by_lead_seconds": 8})
    fault = world.sandbox.openai.fault(operation, "hold")
    world.sandbox.openai.batch_seconds = None
    job = await acme.submit(sized(3), finish_by=rfc3339(world.clock() + 10))
    hanging = asyncio.create_task(world.work())
    await fault.reached.wait()
    await world.wait(2)
    await world.wait(2)
    assert (await job.get())["status"] == "completed"
    fault.release()
    await hanging
    await world.wait(MINUTE)
    assert (await job.cost(), len(await world.losses())) == (3 * LIVE_COST, operation != "upload")
    assert not any(batch.status == "running" for batch in world.sandbox.openai.batches)


async def test_items_that_wait_for_a_full_queue_go_straight_to_live_calls(world, acme):
    world.sandbox.anthropic.fault("create", "queue_full", times=None)
    job = await submit(world, acme, world.sandbox.anthropic, sized(3))
    await world.wait(5 * HOUR)
    assert (await ways(job), await world.losses()) == ([("live", 1)] * 3, [])


async def test_an_item_that_failed_in_the_cancelled_batch_is_retried_once_and_live(world, acme):
    provider = world.sandbox.openai
    items = [chat(f"{number} [sandbox: error=500 times=1]") for number in range(4)]
    job = await submit(world, acme, provider, items)
    provider.batches[0].run(items=2)
    await world.finish(job, within=6 * HOUR)
    assert (await ways(job), len(provider.batches)) == ([("live", 2)] * 4, 1)


@pytest.mark.parametrize("mishap", ["forget", "expire"])
async def test_the_items_of_a_lost_or_expired_batch_go_live(world, acme, mishap):
    job = await submit(world, acme, world.sandbox.openai, sized(2), within=10 * DAY, max_attempts=1)
    getattr(world.sandbox.openai.batches[0], mishap)()
    await world.finish(job, within=2 * HOUR)
    assert await ways(job) == [("live", 1)] * 2


async def test_a_gateway_that_was_down_past_the_deadline_collects_before_it_pays_again(world, acme):
    job = await submit(world, acme, world.sandbox.openai, sized(2))
    world.sandbox.openai.batches[0].finish()
    await world.wait(7 * HOUR)
    assert await ways(job) == [("batch", 1)] * 2


@pytest.mark.parametrize(("failures", "via"), [(2, {"batch": 4, "live": 1}), (None, {"batch": 0, "live": 5})])
async def test_a_download_that_fails_at_the_last_look_is_tried_while_there_is_time(world, acme, failures, via):
    provider = world.sandbox.openai
    provider.cancel_seconds = 47 * MINUTE
    job = await submit(world, acme, provider, sized(5))
    provider.batches[0].run(items=4)
    provider.fault("download", "error", times=failures)
    await world.wait(5 * HOUR)
    await world.wait(47.5 * MINUTE)
    ended = await world.finish(job, within=7 * MINUTE)
    assert (ended["via"], len(await world.losses())) == (via, failures is None)


async def test_a_download_that_is_under_way_is_not_thrown_away(world, acme):
    # A long lease stands in for the heartbeat, which the test's worker does not run.
    await world.start(workers={"lease_seconds": 600})
    provider = world.sandbox.openai
    job = await submit(world, acme, provider, sized(2))
    provider.batches[0].finish()
    fault = provider.fault("download", "hold")
    world.clock.now += 7 * HOUR
    downloading = asyncio.create_task(world.work())
    await fault.reached.wait()
    await world.work()
    await world.wait(2 * MINUTE)
    fault.release()
    await downloading
    assert (await ways(job), len(provider.work), await world.losses()) == ([("batch", 1)] * 2, 2, [])


@pytest.mark.parametrize(("is_resumed", "via"), [(False, "batch"), (True, "live")])
async def test_a_suspended_job_keeps_its_sent_batches_until_it_may_go_live(world, acme, is_resumed, via):
    provider = world.sandbox.gemini
    job = await submit(world, acme, provider, sized(2))
    await world.admin.patch("/v1/admin/tenants/acme", suspended=True)
    await world.wait(5 * HOUR)
    await world.wait(55 * MINUTE)
    assert (provider.batches[0].status, await world.losses()) == ("running", [])
    if is_resumed:
        await world.admin.patch("/v1/admin/tenants/acme", suspended=False)
    else:
        provider.batches[0].finish()
    await world.finish(job, within=5 * MINUTE)
    assert await ways(job) == [(via, 1)] * 2


async def test_a_batch_that_is_found_during_a_suspension_is_not_cancelled(world, acme):
    provider = world.sandbox.gemini
    provider.fault("create", "drop_reply")
    provider.fault("list", "error", times=None)
    job = await submit(world, acme, provider, sized(2))
    await world.wait(5 * HOUR)
    await world.admin.patch("/v1/admin/tenants/acme", suspended=True)
    provider.clear_faults()
    await world.wait(HOUR)
    assert (await job.state(), provider.batches[0].status) == (("running", None), "running")


async def test_a_cancelled_job_does_not_go_live(world, acme):
    world.sandbox.openai.cancel_seconds = 7 * HOUR
    job = await submit(world, acme, world.sandbox.openai, sized(2))
    await job.do("cancel")
    assert ((await world.finish(job))["status"], await acme.money()) == ("cancelled", (100, 0))


async def test_the_quote_covers_live_calls_and_says_when_they_are_all_there_is(world, acme):
    jobs = [
        await acme.draft(chats(3), finish_by=wait and rfc3339(world.clock() + wait)) for wait in (None, DAY, MINUTE)
    ]
    plain, far, near = [await job.do("estimate") for job in jobs]
    assert [quoted["quote"]["models"][0]["via"] for quoted in (plain, far, near)] == ["batch", "batch", "live"]
    assert (
        Decimal(far["cost"]["reserved"]) == Decimal(near["cost"]["reserved"]) == 2 * Decimal(plain["cost"]["reserved"])
    )
    assert "too near" in near["quote"]["models"][0]["notes"][0]
    await jobs[2].do("submit")
    await world.work()
    assert (await ways(jobs[2]), world.sandbox.openai.batches) == ([("live", 1)] * 3, [])


async def test_a_deadline_that_cannot_be_kept_is_refused(world, acme):
    past, soon, later = (rfc3339(world.clock() + wait) for wait in (-1, HOUR, DAY))
    assert (await acme.try_submit(chats(1), finish_by=past)).json["error"] == "finish_by_passed"
    assert (await acme.try_submit(chats(1), finish_by=later, expires_at=soon)).json["error"] == "finish_by_after_expiry"
    draft = await acme.draft(chats(1), finish_by=soon)
    await world.wait(HOUR)
    assert (await acme.call("POST", f"{draft.path}/submit")).json["error"] == "finish_by_passed"


def test_the_command_line_takes_a_length_or_a_time():
    now = datetime(2027, 1, 6, 12, tzinfo=UTC)
    lengths = [read_deadline(text, now) - now for text in ("6h", "1h30m", "2.5s", "2027-01-07T13:00+01:00")]
    assert [length.total_seconds() for length in lengths] == [6 * HOUR, 90 * MINUTE, 2.5, DAY]
    morning = read_deadline("9:15", now)
    assert (f"{morning.astimezone():%H:%M}", now < morning <= now + timedelta(days=1)) == ("09:15", True)
