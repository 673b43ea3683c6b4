"""What is kept of prompts and answers, and for how long."""

import subprocess

import pytest

from modelgate.clock import DAY, HOUR, rfc3339
from modelgate.sandbox import answer_to
from tests.support import postgres
from tests.support.client import answer, chat, chats

SECRET = "zebra-quartz"


def private_items():
    return [chat(f"{SECRET} one", "a"), chat(f"{SECRET} [sandbox: error=400]", "b"), chat(f"{SECRET} two", "c")]


def stored_bytes(world, logs):
    """The data folder, the blobs, the database with its journal, and the logs."""
    files = [path for path in world.data.parent.rglob("*") if path.is_file()]
    url = world.environment.database_url
    dump = (
        subprocess.run([postgres.programs() / "pg_dump", url], capture_output=True, check=True).stdout if url else b""
    )
    return b"".join(path.read_bytes() for path in files) + dump + repr(logs).encode()


def holds_results(provider):
    return not provider.batches[0].deleted if provider.kind != "openai" else bool(provider.files)


async def test_full_storage_keeps_content_for_the_retention_after_the_job_ended(world, logs):
    tenant = await world.tenant(retention_days=2)
    job = await tenant.submit(private_items())
    ended = await world.finish(job)
    assert ended["delete_at"] == ended["retrieval_deadline"] == "2027-01-08T12:00:00Z"
    await world.wait(2 * DAY - 1)
    kept = await job.results()
    assert answer(kept[0]) == answer_to(f"{SECRET} one") and SECRET.encode() in stored_bytes(world, logs)

    await world.wait(1)
    shown, erased = await job.get(), await job.results()
    assert (shown["input_stored"], shown["output_stored"], shown["content_erased"]) == (False, False, True)
    assert [r["response"] for r in erased] == [None] * 3
    assert [(r["cost"], r["usage"], r["response_hash"]) for r in erased] == [
        (r["cost"], r["usage"], r["response_hash"]) for r in kept
    ]
    assert SECRET.encode() not in stored_bytes(world, logs)


async def test_content_is_erased_on_request_once_the_job_has_ended(world, acme, logs):
    job = await acme.submit(private_items(), max_attempts=1)
    assert (await acme.call("DELETE", f"{job.path}/content")).status == 409
    await world.finish(job)
    assert (await acme.delete(f"{job.path}/content"))["output_stored"] is False
    assert SECRET.encode() not in stored_bytes(world, logs)
    assert await job.errors() == [None, ("validation", (await job.errors())[1][1]), None]
    assert (await acme.call("POST", f"{job.path}/retry")).json["error"] == "content_erased"
    assert (await acme.delete(f"{job.path}/content"))["cost"]["settled"] != "0.0000000000"


async def test_metadata_storage_keeps_no_content_and_streams_results_from_the_provider(world, provider, logs):
    tenant = await world.tenant(storage="metadata")
    job = await tenant.submit(private_items(), model=provider.kind)
    ended = await world.finish(job)
    assert (ended["input_stored"], ended["output_stored"]) == (False, False)
    one, failed, two = await job.results()
    assert (answer(one), answer(two)) == (answer_to(f"{SECRET} one"), answer_to(f"{SECRET} two"))
    assert "told to fail" in failed["error"]["message"]
    assert await job.results() == [one, failed, two]
    assert SECRET.encode() not in stored_bytes(world, logs)
    assert [file.name for file in provider.files if file.name.startswith("mg")] == []

    assert holds_results(provider)
    await tenant.delete(f"{job.path}/content")
    assert not holds_results(provider)
    assert [result["response"] for result in await job.results()] == [None] * 3


async def test_a_providers_reason_that_quotes_the_prompt_is_not_stored_under_metadata(world, logs):
    world.sandbox.openai.fault("create", "error", status=400, message=f"Cannot take {SECRET}.")
    job = await (await world.tenant(storage="metadata")).submit(private_items())
    assert (await world.finish(job))["status"] == "failed"
    assert len(await job.results()) == 3
    assert SECRET.encode() not in stored_bytes(world, logs)


async def test_results_at_the_provider_go_at_their_deadline_and_an_outage_is_not_an_empty_answer(world):
    tenant, anthropic = await world.tenant(storage="metadata"), world.sandbox.anthropic
    job = await tenant.submit(chats(2), model="anthropic")
    assert (await world.finish(job))["retrieval_deadline"] == "2027-02-04T12:00:00Z"
    anthropic.fault("download", "error")
    assert (await tenant.call("GET", f"{job.path}/results")).status == 503
    await world.wait(29 * DAY)
    assert (await job.get())["content_erased"] and not holds_results(anthropic)


async def give_up_on_batch(world, client, provider, how="write_off"):
    """Returns the ended job, whose batch the provider is still running."""
    provider.batch_seconds = None
    deadline = {"finish_by": rfc3339(world.clock() + HOUR + 60)} if how == "deadline" else {}
    job = await client.submit(chats(2), model=provider.kind, **deadline)
    await world.work()
    provider.batches[0].run(items=1)
    if deadline:
        await world.wait(60)
        await world.wait(50 * 60)
    else:
        await world.admin.post(f"/v1/admin/jobs/{job.id}/batches/1/write_off", {})
    await world.finish(job, within=0)
    return job


@pytest.fixture
def few_tries(monkeypatch):
    monkeypatch.setattr("modelgate.jobs.cleanup.QUICK_TRIES", 2)


@pytest.mark.parametrize(("kind", "how"), [("openai", "deadline"), ("anthropic", "deadline"), ("gemini", "write_off")])
async def test_a_batch_given_up_before_it_was_found_is_deleted_also_after_erasure(world, acme, kind, how):
    provider = world.sandbox.providers[kind]
    provider.fault("create", "drop_reply")
    provider.fault("list", "error", times=None)
    job = await give_up_on_batch(world, acme, provider, how)
    await acme.delete(f"{job.path}/content")
    provider.clear_faults()
    await world.wait(HOUR)
    # At Anthropic, nothing proves a batch ours until it has ended.
    assert provider.batches[0].status == ("running" if kind == "anthropic" else "cancelled")
    if kind == "anthropic":
        provider.batches[0].finish()
        await world.wait(HOUR)
    assert (holds_results(provider), await world.alerts()) == (False, [])


async def test_cleaning_waits_for_a_list_that_lags(world, acme):
    gemini = world.sandbox.gemini
    gemini.fault("create", "drop_reply")
    gemini.list_delay_seconds = 60
    await give_up_on_batch(world, acme, gemini)
    await world.wait(60)
    assert not holds_results(gemini)


async def test_cleaning_leaves_an_adopted_batch_that_is_not_proved_ours(world, acme):
    gemini = world.sandbox.gemini
    gemini.batch_seconds = None
    gemini.fault("create", "drop_request")
    job = await acme.submit(chats(1), model="gemini")
    await world.work()
    # Another tenant's batch, whose id the gateway has not learned.
    gemini.fault("create", "drop_reply")
    gemini.list_delay_seconds = 60
    await (await world.tenant("other")).submit(chats(1), model="gemini")
    await world.work()
    await world.admin.post(f"/v1/admin/jobs/{job.id}/batches/1/adopt", {"native_id": gemini.batches[0].id})
    await world.admin.post(f"/v1/admin/jobs/{job.id}/batches/1/write_off", {})
    await world.work()
    await world.wait(120)
    assert [batch["state"] for batch in await world.batches(job)] == ["closed"]
    assert (gemini.batches[0].status, gemini.batches[0].deleted) == ("running", False)


async def test_what_a_slow_cancel_leaves_is_deleted(world, acme, few_tries):
    openai = world.sandbox.openai
    openai.cancel_seconds = 30 * HOUR
    job = await give_up_on_batch(world, acme, openai)
    for _ in range(4):
        await world.wait(10 * HOUR)
    [batch] = await world.batches(job)
    assert (batch["state"], batch["error"], openai.files, await world.alerts()) == ("closed", None, [], [])


@pytest.mark.parametrize("is_found", [True, False])
async def test_cleaning_gives_up_with_an_alert_and_erasure_tries_again(world, acme, few_tries, is_found):
    anthropic = world.sandbox.anthropic
    anthropic.ignores_cancel = anthropic.never_expires = True
    if not is_found:
        anthropic.fault("create", "drop_reply")
    job = await give_up_on_batch(world, acme, anthropic)
    await world.wait(2 * DAY - 1)
    assert await world.alerts() == []
    await world.wait(1)
    assert await world.alerts() == [("cleanup_failed", job.id)]
    anthropic.batches[0].finish()
    await world.wait(DAY)
    assert holds_results(anthropic)
    await acme.delete(f"{job.path}/content")
    assert not holds_results(anthropic)


async def test_under_metadata_a_retry_takes_the_items_again_and_folds_in(world):
    tenant = await world.tenant(storage="metadata")
    job = await tenant.submit([chat("good"), chat("[sandbox: error=500]", "bad")], max_attempts=1)
    await world.finish(job)
    await world.finish(await job.retry(items=[chat("mended", "bad")]))
    assert [answer(result) for result in await job.results(include_retries="true")] == [
        answer_to("good"),
        answer_to("mended"),
    ]


async def test_a_job_may_be_stricter_than_its_tenant_but_not_looser(world, acme):
    assert (await (await acme.submit(chats(1), storage="metadata")).get())["output_stored"] is False
    refused = await (await world.tenant("strict", storage="metadata")).try_submit(chats(1), storage="full")
    assert (refused.status, refused.json["field"]) == (400, "storage")
