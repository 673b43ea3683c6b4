"""Whatever a provider does, each item ends once, is billed at most once, and no batch is made twice."""

import asyncio
from decimal import Decimal

import aiohttp
import pytest

from modelgate.clock import DAY, HOUR
from modelgate.sandbox import answer_to
from tests.support.client import answer, chat, chats, total
from tests.support.postgres import free_port


def assert_each_ran_once(provider, count):
    assert sorted(work.prompt for work in provider.work) == sorted(f"question {n}" for n in range(count))


async def test_a_full_queue_is_waited_out_with_smaller_batches_and_no_attempt_spent(world, acme, provider):
    """P1"""
    provider.fault("create", "queue_full", times=2)
    job = await acme.submit(chats(8), model=provider.kind, max_attempts=1)
    await world.work()
    assert (await job.state())[1] == "provider_queue_full"
    await world.wait(29)
    assert sum(call.operation == "create" for call in provider.calls) == 1

    assert (await world.finish(job))["status"] == "completed"
    assert [batch["items"] for batch in await world.batches(job)][:3] == [8, 4, 2]
    assert_each_ran_once(provider, 8)
    assert [file for file in provider.files if file.purpose != "batch_output"] == []


async def test_tenants_take_turns_at_a_full_queue(world, acme):
    await world.start(providers={"anthropic": {"max_batch_items": 2}})
    anthropic = world.sandbox.anthropic
    anthropic.limits.max_queued_items, anthropic.batch_seconds = 2, 60
    large = await acme.submit(chats(16), model="anthropic")
    await world.work()
    small = await (await world.tenant("other")).submit(chats(2), model="anthropic")
    await world.finish(small)
    assert (await large.counts())["pending"] >= 10
    assert (await world.finish(large))["status"] == "completed"


async def test_a_retry_after_header_is_obeyed(world, acme):
    world.sandbox.anthropic.fault("create", "error", status=429, retry_after=900)
    job = await acme.submit(chats(1), model="anthropic")
    await world.work()
    await world.wait(899)
    assert world.sandbox.anthropic.batches == []
    await world.wait(1)
    assert await job.state() == ("completed", None)


async def test_a_broken_download_is_repeated_and_nothing_is_called_missing(world, acme, provider):
    """P2"""
    provider.fault("download", "cut", row=61, times=2)
    job = await acme.submit(chats(100), model=provider.kind, max_attempts=1)
    await world.work()
    assert await job.counts() == {"pending": 100}
    assert (await world.finish(job))["status"] == "completed"
    assert len(await acme.all("/v1/ledger", kind="batch.item.settled")) == 100


@pytest.mark.parametrize("good", [0, 3])
async def test_a_completed_batch_may_hold_failures_which_are_free(world, acme, provider, good):
    """P3"""
    bad = [chat(f"bad {n} [sandbox: error=400]") for n in range(4 - good)]
    job = await acme.submit(chats(good) + bad, model=provider.kind)
    ended = await world.finish(job)
    assert (ended["status"], ended["error_counts"]) == ("completed_with_errors", {"validation": 4 - good})
    for failed in await job.items(status="failed", error_class="validation"):
        assert "told to fail this request" in failed["error"]["message"]
        assert (failed["cost"], failed["attempt"], failed["response"]) == ("0.0000000000", 1, None)
    assert await acme.money() == (100 - total(await job.results()), 0)


async def test_results_without_ids_are_never_matched_by_position(world, acme, provider):
    """P4"""
    provider.fault("download", "no_keys")
    job = await acme.submit(chats(6), model=provider.kind, max_attempts=1)
    await world.finish(job)
    assert await job.errors() == [("provider", "unmatched_result")] * 6
    assert await acme.money() == (100, 0)
    assert len(await world.losses()) == 6


async def test_a_refused_clean_up_is_recorded_and_not_tried_for_ever(world, acme):
    """P5"""
    openai = world.sandbox.openai
    for operation in "file", "delete":
        openai.fault(operation, "error", status=400, times=None)
    job = await acme.submit(chats(2))
    assert (await world.finish(job))["status"] == "completed"
    [batch] = await world.batches(job)
    assert (batch["state"], batch["error"][:15]) == ("closed", "clean-up failed")
    assert await world.alerts() == [("cleanup_failed", job.id)]
    calls = len(openai.calls)
    await world.wait(DAY)
    assert len(openai.calls) == calls


async def test_a_clean_up_that_fails_for_a_while_does_not_hold_up_the_job(world, acme):
    world.sandbox.openai.fault("delete", "error", status=503, times=2)
    job = await acme.submit(chats(2))
    await world.work()
    assert await job.state() == ("completed", None) and world.sandbox.openai.files
    await world.wait(30)
    assert world.sandbox.openai.files == []


async def test_a_batch_that_never_ends_expires_a_day_after_its_window(world, acme, provider):
    """P6"""
    provider.batch_seconds, provider.never_expires, provider.ignores_cancel = None, True, True
    job = await acme.submit(chats(3), model=provider.kind)
    await world.work()
    await world.wait(provider.window_seconds + 2 * HOUR)
    assert await job.state() == ("running", "provider_overdue")
    await world.wait(DAY)
    assert await job.state() == ("expired", None)
    assert len(provider.batches) == 1
    assert await acme.money() == (100, 0)
    assert await world.alerts() == [("provider_stalled", job.id)]


async def test_the_operators_lack_of_credit_is_not_the_rows_fault(world, acme, provider):
    """P7"""
    poor = [chat(f"late {n} [sandbox: no_credit times=1]") for n in range(6)]
    job = await acme.submit(chats(4) + poor, model=provider.kind)
    assert (await world.finish(job))["error_counts"] == {"provider_account": 6}
    assert await world.alerts() == [("provider_account", provider.kind)]

    again = await job.retry()
    await world.work()
    assert await again.state() == ("queued", "provider_account")
    assert (await world.finish(again))["counts"]["completed"] == 6
    assert [batch.size for batch in provider.batches] == [10, 6]


@pytest.mark.parametrize("fault", [{"kind": "no_credit"}, {"kind": "error", "status": 401}])
async def test_unsent_work_waits_while_the_operators_account_is_refused(world, acme, provider, fault):
    provider.fault("create", times=None, **fault)
    job = await acme.submit(chats(2), model=provider.kind, max_attempts=1)
    await world.work()
    await world.wait(HOUR)
    assert (await job.state())[1] == "provider_account"
    assert await world.alerts() == [("provider_account", provider.kind)]
    provider.clear_faults()
    assert (await world.finish(job))["status"] == "completed"


async def test_geminis_inline_results_are_the_same_as_its_file(world, acme):
    """P8"""
    world.sandbox.gemini.fault("download", "inline")
    inline, by_file = await acme.submit(chats(3), model="gemini"), await acme.submit(chats(3), model="gemini")
    await world.finish(inline)
    await world.finish(by_file)
    assert [batch.inline for batch in world.sandbox.gemini.batches] == [True, False]
    assert [(answer(r), r["cost"]) for r in await inline.results()] == [
        (answer(r), r["cost"]) for r in await by_file.results()
    ]


async def test_results_are_reconciled_with_what_was_sent(world, acme, provider):
    """P9"""
    for kind, row in ("omit", 0), ("repeat", 1), ("garble", 2), ("empty", 3), ("stranger", 4):
        provider.fault("download", kind, rows=[row])
    job = await acme.submit(chats(8), model=provider.kind, max_attempts=1)
    await world.finish(job)
    results = await job.results()
    assert [r["error"] and r["error"]["class"] for r in results] == [
        "provider",
        None,
        "provider",
        "provider",
        *[None] * 4,
    ]
    assert all(answer(r) == answer_to(r["custom_id"]) for r in results if not r["error"])
    assert await acme.money() == (100 - total(results), 0)
    assert len(await world.losses()) == 3
    assert ("unmatched_results", job.id) in await world.alerts()


async def test_a_blocked_item_fails_keeps_its_response_and_is_not_retried(world, acme):
    """D3"""
    job = await acme.submit([chat("a [sandbox: blocked]"), chat("b [sandbox: empty_length]")], model="gemini")
    await world.finish(job)
    blocked, cut = await job.results()
    assert (blocked["status"], blocked["error"]["class"], blocked["attempt"]) == ("failed", "safety", 1)
    assert blocked["response"]["choices"][0]["finish_reason"] == "content_filter" and blocked["usage"]["input"] > 0
    assert (cut["status"], cut["response"]["choices"][0]["finish_reason"]) == ("completed", "length")


async def test_a_refusal_is_billed_as_the_provider_bills_it(world, acme):
    items = [chat("free [sandbox: blocked category=cyber]"), chat("paid [sandbox: blocked category=bio]")]
    job = await acme.submit(items, model="anthropic")
    await world.finish(job)
    assert [Decimal(result["cost"]) > 0 for result in await job.results()] == [False, True]


@pytest.mark.parametrize("fault", ["drop_reply", "error_after"])
async def test_a_create_with_no_answer_is_found_and_never_sent_twice(world, acme, provider, fault):
    """O3"""
    provider.fault("create", fault)
    provider.list_delay_seconds, provider.batch_seconds = 60, 600
    job = await acme.submit(chats(5), model=provider.kind)
    await world.work()
    assert await job.state() == ("queued", "confirming_submission")
    assert (await world.finish(job))["status"] == "completed"
    assert len(provider.batches) == 1


async def test_a_create_that_never_arrived_is_sent_again_only_after_looking(world, acme, provider):
    provider.fault("create", "drop_request")
    provider.fault("list", "error", times=None)
    job = await acme.submit(chats(5), model=provider.kind, max_attempts=1)
    await world.work()
    await world.wait(HOUR)
    assert (await job.state())[1] == "confirming_submission" and provider.batches == []
    provider.clear_faults()
    assert (await world.finish(job))["status"] == "completed"
    assert_each_ran_once(provider, 5)


async def test_a_strangers_batch_of_the_same_size_is_never_taken_or_touched(world, acme):
    anthropic = world.sandbox.anthropic
    anthropic.batch_seconds = 600
    theirs = [
        {
            "custom_id": "theirs",
            "params": {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": "x"}]},
        }
    ]
    headers = {"x-api-key": anthropic.api_key, "anthropic-version": "2023-06-01"}
    async with aiohttp.request(
        "POST", f"{anthropic.base_url}/v1/messages/batches", json={"requests": theirs}, headers=headers
    ):
        pass
    anthropic.fault("create", "drop_request")
    job = await acme.submit(chats(1), model="anthropic")
    await world.work()
    await job.do("cancel")
    assert (await world.finish(job))["status"] == "cancelled"
    assert [(batch.status, batch.deleted) for batch in anthropic.batches] == [("completed", False)]


async def test_a_create_that_is_refused_fails_the_job_with_the_reason(world, acme, provider):
    """B4, T1"""
    message = f"No good: file-AbC123xyz, key {provider.api_key}."
    provider.fault("create", "error", status=400, message=message)
    job = await acme.submit(chats(2), model=provider.kind)
    assert (await world.finish(job))["status"] == "failed"
    assert {result["error"]["message"] for result in await job.results()} == {"No good: [removed], key [removed]."}
    assert await acme.money() == (100, 0) and provider.files == []


async def test_lines_that_sink_a_batch_fail_and_the_others_run(world, acme):
    openai = world.sandbox.openai
    openai.batch_seconds = None
    job = await acme.submit(chats(3))
    await world.work()
    openai.batches[0].fail("invalid_request", "This line is no good.", line=2)
    openai.batch_seconds = 0
    assert (await world.finish(job))["status"] == "completed_with_errors"
    assert await job.errors() == [None, ("validation", "invalid_request"), None]


async def test_a_provider_that_is_down_is_waited_for(world, acme):
    await world.start(providers={"openai": {"base_url": f"http://127.0.0.1:{free_port()}/v1"}})
    job = await acme.submit(chats(2), max_attempts=1)
    await world.work()
    await world.wait(HOUR)
    assert await job.state() == ("queued", "provider_unavailable")
    await world.start()
    assert (await world.finish(job))["status"] == "completed"


async def test_a_batch_that_the_provider_denies_is_lost_after_a_while_and_not_sent_again(world, acme, provider):
    provider.batch_seconds = None
    job = await acme.submit(chats(2), model=provider.kind)
    await world.work()
    provider.batches[0].forget()
    await world.wait(5)
    await world.wait(HOUR - 1)
    assert await job.state() == ("running", "provider_lost_batch")
    assert (await world.finish(job))["status"] == "failed"
    assert await job.errors() == [("lost", "batch_lost")] * 2
    assert len(provider.batches) == 1 and await acme.money() == (100, 0)


async def test_providers_files_are_deleted_also_after_failures(world, acme):
    """O6"""
    openai = world.sandbox.openai
    openai.limits.max_files = 4
    for number in range(10):
        if number % 3 == 0:
            openai.fault("create", "error", status=400)
        if number == 4:
            openai.fault("upload", "drop_reply")
        await world.finish(await acme.submit([chat("good"), chat("bad [sandbox: error=400]")]))
    assert openai.files == []


async def test_two_workers_and_many_readers_give_equal_bills(world, acme):
    """B1"""
    unread, read = await acme.submit(chats(20)), await acme.submit(chats(20))
    await asyncio.gather(world.work(), world.work(), *(read.results() for _ in range(30)))
    assert await unread.cost() == await read.cost() == (100 - (await acme.money())[0]) / 2 > 0


async def test_a_signed_webhook_is_a_cue_to_poll_and_only_once(world, acme, monkeypatch):
    secret = "whsec_c2VjcmV0IHNlY3JldCBzZWNyZXQ="
    monkeypatch.setenv("HOOK", secret)
    await world.start(providers={kind: {"webhook_secret_env": "HOOK"} for kind in ("openai", "gemini")})
    for provider in world.sandbox.openai, world.sandbox.gemini:
        provider.batch_seconds = None
        job = await acme.submit(chats(1), model=provider.kind)
        await world.work()
        provider.batches[0].finish()

        async def send(headers, body, name=provider.kind):
            return await world.client("").call("POST", f"/v1/providers/{name}/webhook", headers=headers, data=body)

        signed = provider.webhook(provider.batches[0], secret)
        assert (await send(*provider.webhook(provider.batches[0], "whsec_b3RoZXI="))).status == 401
        assert (await send(*signed, name="anthropic")).status == 404
        await world.work()
        assert await job.state() == ("running", None)

        assert (await send(*signed)).json == {"replayed": False}
        await world.work()
        assert await job.state() == ("completed", None)
        assert (await send(*signed)).json == {"replayed": True}
        world.clock.now += 301
        assert (await send(*signed)).status == 401
