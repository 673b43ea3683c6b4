"""Cancelling, expiring and retrying, and the operator's ways of getting a stuck job moving."""

import asyncio
from decimal import Decimal

import pytest

from modelgate.clock import DAY, HOUR, rfc3339
from modelgate.sandbox import answer_to
from tests.support.client import answer, chat, chats, total


async def running(world, tenant, provider, items, **options):
    """A job whose batch the provider has, and does nothing with until told."""
    provider.batch_seconds = None
    job = await tenant.submit(items, model=provider.kind, **options)
    await world.work()
    return job


async def test_cancelling_unsent_work_ends_it_at_once(world, acme):
    job = await acme.submit(chats(3))
    cancelled = await job.do("cancel")
    assert (cancelled["status"], cancelled["counts"]["cancelled"]) == ("cancelled", 3)
    assert await job.do("cancel") == cancelled
    await world.work()
    assert await acme.money() == (100, 0) and world.sandbox.openai.calls == []


async def test_only_a_job_that_is_under_way_can_be_cancelled(world, acme):
    ended = await acme.submit(chats(1))
    await world.finish(ended)
    for job in ended, await acme.draft():
        assert (await acme.call("POST", f"{job.path}/cancel")).status == 409


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
async def test_what_ran_before_a_cancel_or_an_expiry_is_delivered_and_billed(world, acme, provider, ending):
    """B2"""
    provider.cancel_seconds = 600
    job = await running(world, acme, provider, chats(10), expires_at=rfc3339(world.clock.now + HOUR))
    provider.batches[0].run(items=3)
    if ending == "cancelled":
        await job.do("cancel")
    await world.wait(HOUR if ending == "expired" else 0)
    assert (await job.state())[1] == "provider_cancelling"
    assert await job.cost("held") == await job.cost("reserved")

    assert (await world.finish(job))["status"] == ending
    # Gemini returns nothing from a batch that it did not finish.
    assert await job.counts() == ({ending: 10} if provider.kind == "gemini" else {"completed": 3, ending: 7})
    assert await acme.money() == (100 - total(await job.results()), 0)
    assert len(provider.batches) == 1


async def test_a_cancel_that_comes_too_late_leaves_a_completed_job(world, acme):
    job = await running(world, acme, world.sandbox.openai, chats(2))
    world.sandbox.openai.batches[0].finish()
    await job.do("cancel")
    assert (await world.finish(job))["status"] == "completed"


async def test_a_cancel_during_the_create_reaches_the_batch_that_it_makes(world, acme, provider):
    """B8"""
    provider.batch_seconds, provider.cancel_seconds = None, 600
    create = provider.fault("create", "hold")
    job = await acme.submit(chats(3), model=provider.kind)
    working = asyncio.create_task(world.work())
    await create.reached.wait()
    assert (await job.do("cancel"))["status"] == "cancel_requested"
    create.release()
    await working
    assert await job.state() == ("cancel_requested", "provider_cancelling")
    assert provider.batches[0].status == "cancelling" and await job.cost("held") > 0
    assert (await world.finish(job))["status"] == "cancelled"


async def test_a_cancel_during_the_upload_makes_no_batch(world, acme):
    upload = world.sandbox.openai.fault("upload", "hold")
    job = await acme.submit(chats(3))
    working = asyncio.create_task(world.work())
    await upload.reached.wait()
    await job.do("cancel")
    upload.release()
    await working
    assert await job.state() == ("cancelled", None)
    assert world.sandbox.openai.batches == world.sandbox.openai.files == []


async def test_work_that_is_still_waiting_at_expires_at_is_never_sent(world, acme):
    world.sandbox.anthropic.fault("create", "queue_full", times=None)
    job = await acme.submit(chats(2), model="anthropic", expires_at=rfc3339(world.clock.now + HOUR))
    ended = await world.finish(job)
    assert (ended["status"], ended["completed_at"]) == ("expired", ended["expires_at"])
    assert len(await acme.all("/v1/ledger", kind="batch.expired")) == 1


async def test_suspension_stops_new_and_unsent_work_only(world, acme):
    sent = await running(world, acme, world.sandbox.openai, chats(1))
    unsent = await acme.submit(chats(1), model="gemini")
    await world.admin.patch("/v1/admin/tenants/acme", suspended=True)
    assert (await acme.try_submit(chats(1))).status == 403
    world.sandbox.openai.batches[0].finish()
    await world.wait(5)
    assert (await sent.state(), await unsent.state()) == (("completed", None), ("queued", "suspended"))
    await world.admin.patch("/v1/admin/tenants/acme", suspended=False)
    await world.work()
    assert await unsent.state() == ("completed", None)


async def test_passing_faults_are_retried_inside_the_job_with_backoff(world, acme, provider):
    items = [chat("fine"), chat("twice [sandbox: error=500 times=2]"), chat("always [sandbox: error=429]")]
    job = await acme.submit(items, model=provider.kind)
    await world.work()
    assert await job.state() == ("running", "retry_backoff")
    assert await job.counts() == {"completed": 1, "pending": 2}
    assert len(await job.results()) == 1

    assert (await world.finish(job))["error_counts"] == {"rate_limit": 1}
    fine, twice, always = await job.results()
    assert [(r["status"], r["attempt"]) for r in (fine, twice, always)] == [
        ("completed", 1),
        ("completed", 3),
        ("failed", 3),
    ]
    assert twice["retry_of_item_id"] not in (None, twice["item_id"])
    created = [batch.created_at for batch in provider.batches]
    assert ([batch.size for batch in provider.batches], created[1] - created[0], created[2] - created[1]) == (
        [3, 2, 2],
        30,
        60,
    )


async def test_items_that_the_providers_window_cut_off_are_sent_again(world, acme):
    openai = world.sandbox.openai
    job = await running(world, acme, openai, chats(5))
    openai.batches[0].run(items=2)
    openai.batches[0].expire()
    openai.batch_seconds = 0
    assert (await world.finish(job))["status"] == "completed"
    assert [batch.size for batch in openai.batches] == [5, 3]


@pytest.fixture
async def mixed(world, acme):
    """An ended job with one item of each kind."""
    prompts = {
        "good": "good",
        "provider": "[sandbox: error=500 times=1]",
        "validation": "[sandbox: error=400]",
        "safety": "[sandbox: refusal]",
    }
    job = await acme.submit(
        [chat(prompt, name) for name, prompt in prompts.items()], max_attempts=1, metadata={"a": "b"}
    )
    await world.finish(job)
    return job


async def test_a_retry_is_a_new_job_with_lineage_and_a_fresh_hold(world, acme, mixed):
    before = await mixed.get()
    again = await mixed.retry()
    shown = await again.get()
    assert (shown["status"], shown["retry_of_job_id"], shown["metadata"]) == ("queued", mixed.id, {"a": "b"})
    assert (await acme.money())[1] == Decimal(shown["cost"]["reserved"]) > 0
    await world.finish(again)

    [retried] = await again.results()
    assert (retried["custom_id"], retried["retry_of_item_id"]) == ("provider", (await mixed.results())[1]["item_id"])
    folded = await mixed.results(include_retries="true")
    assert [(r["custom_id"], r["status"]) for r in folded] == [
        ("good", "completed"),
        ("provider", "completed"),
        ("validation", "failed"),
        ("safety", "failed"),
    ]
    assert folded[1] == retried and await mixed.get() == before


async def test_an_item_is_never_retried_twice_over(world, acme, mixed):
    replies = await asyncio.gather(*(acme.call("POST", f"{mixed.path}/retry") for _ in range(4)))
    assert sorted(reply.status for reply in replies) == [200, 409, 409, 409]
    assert len(await acme.all("/v1/jobs")) == 2


async def test_a_retry_takes_named_classes_another_model_or_corrected_items(world, acme, mixed):
    by_class = await mixed.retry(error_classes=["safety"], model="gemini")
    corrected = await mixed.retry(items=[chat("mended", "validation")])
    await world.finish(by_class)
    await world.finish(corrected)
    assert [work.prompt for work in world.sandbox.gemini.work] == ["[sandbox: refusal]"]
    assert answer((await mixed.results(include_retries="true"))[2]) == answer_to("mended")

    refused = await acme.call(
        "POST", f"{mixed.path}/retry", {"items": [chat("x", name) for name in ("good", "validation", "new")]}
    )
    assert [problem["error"] for problem in refused.json["problems"]] == ["not_retryable"] * 3


async def test_a_retry_that_is_refused_can_be_made_later(world, acme, mixed):
    await world.admin.post("/v1/admin/tenants/acme/adjustments", {"amount": "-100"})
    assert (await acme.call("POST", f"{mixed.path}/retry")).status == 402
    await world.credit("acme", 1)
    assert (await (await mixed.retry()).get())["counts"]["submitted"] == 1


async def test_a_job_is_retried_only_once_it_has_ended(world, acme):
    job = await acme.submit(chats(1))
    assert (await acme.call("POST", f"{job.path}/retry")).status == 409


async def test_a_job_goes_on_after_a_restart(world, acme, provider):
    """O2"""
    await world.start(providers={provider.kind: {"max_batch_items": 2}})
    job = await running(world, acme, provider, chats(4))
    provider.batches[0].finish()
    await world.wait(5)
    await world.start()
    await job.do("cancel")
    await world.finish(job)
    assert await job.counts() == {"completed": 2, "cancelled": 2} and len(provider.work) == 2


async def act(world, job, action, **body):
    [batch] = await world.batches(job)
    return await world.admin.call("POST", f"/v1/admin/jobs/{job.id}/batches/{batch['batch']}/{action}", body)


async def test_the_operator_sees_a_jobs_provider_batches_and_collects_one_now(world, acme):
    openai = world.sandbox.openai
    job = await running(world, acme, openai, chats(2))
    [batch] = await world.batches(job)
    assert (batch["provider"], batch["model"], batch["native_id"]) == ("openai", "gpt-4o-mini", openai.batches[0].id)
    assert batch["native_status"] and batch["polled_at"]
    openai.batches[0].finish()
    assert (await act(world, job, "collect", reason="ticket 7")).json["actions"][0]["reason"] == "ticket 7"
    await world.work()
    assert await job.state() == ("completed", None)
    assert (await act(world, job, "collect")).status == 409


async def test_the_operator_writes_a_batch_off(world, acme):
    job = await running(world, acme, world.sandbox.openai, chats(2))
    await act(world, job, "write_off")
    await world.work()
    assert await job.errors() == [("lost", "written_off")] * 2
    assert await acme.money() == (100, 0) and total(await world.losses(), "amount") == await job.cost("estimated")
    assert world.sandbox.openai.batches[0].status == "cancelled"


async def test_the_operator_adopts_a_batch_that_cannot_be_found_and_a_wrong_one_is_let_go(world, acme):
    openai = world.sandbox.openai
    openai.fault("create", "drop_reply", times=2)
    openai.fault("list", "error", times=None)
    job, other = await acme.submit(chats(2)), await acme.submit(chats(2))
    await world.work()

    await act(world, job, "adopt", native_id=openai.batches[1].id)
    await world.work()
    assert await job.state() == ("running", "confirming_submission")

    await act(world, job, "adopt", native_id=openai.batches[0].id)
    await world.work()
    assert await job.state() == ("completed", None)
    openai.clear_faults()
    assert (await world.finish(other, within=DAY))["status"] == "completed" and len(openai.batches) == 2
