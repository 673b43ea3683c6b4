"""Orders of events that random runs reach only now and then, each spelled out and put through all the checks."""

from contextlib import asynccontextmanager

import pytest

from modelgate.clock import DAY, HOUR
from tests.simulation.actions import by_id, remember_job
from tests.simulation.checks import check_everything
from tests.simulation.processes import FREEZE
from tests.simulation.run import Run
from tests.support.client import chat
from tests.support.world import KINDS

pytestmark = pytest.mark.asyncio(loop_scope="module")


def freeze_once(run, at):
    waiting = {at: FREEZE}
    run.fate = lambda boundary: waiting.pop(boundary, None)


@asynccontextmanager
async def checked(stage, freeze_at=None):
    run = Run(stage, 0)
    async with run.staged({}):
        run.key = await run.add_tenant("acme", "1")
        freeze_once(run, freeze_at)
        yield run
        assert not freeze_at or any(f"! freeze {freeze_at}" in line for line in run.trace)
        await run.come_to_rest()
        await check_everything(run)
    assert not run.problems, "\n".join(run.trace)


async def submit(run, kind, **options):
    items = [chat(f"said-0-{run.next_number()}", model=kind) for _ in range(3)]
    items = [{**item, "custom_id": f"row {number}"} for number, item in enumerate(items)]
    body = {"endpoint": "chat.completions", "items": items, "submit": True, **options}
    await run.call(run.key.client, "POST", "/v1/jobs", body, remember_job(run, run.key, by_id(items)))
    await run.work()
    return list(run.jobs.values())[-1]


async def let_time_pass(run, *waits):
    for seconds in waits:
        run.wait(seconds)
        await run.work()


async def operate(run, job, action, **body):
    await run.stage.admin.post(f"/v1/admin/jobs/{job.id}/batches/1/{action}", body)
    await run.work()


async def test_a_worker_that_wakes_to_find_its_items_settled_has_only_lost_its_lease(stage):
    async with checked(stage, freeze_at="before commit: settle") as run:
        await submit(run, "openai")
        await let_time_pass(run, 40)
    assert [entry["event"] for entry in run.logs if entry["log_level"] != "info"] == ["lease_lost"]


async def test_a_call_that_wakes_after_its_job_was_removed_leaves_no_prompts(stage):
    async with checked(stage, freeze_at="before blob: put") as run:
        await submit(run, "openai")
        await let_time_pass(run, 40)


async def test_a_worker_that_wakes_after_an_erasure_leaves_no_answers(stage):
    async with checked(stage) as run:
        run.sandbox.openai.batch_seconds = 10
        job = await submit(run, "openai")
        freeze_once(run, "before blob: put")
        await let_time_pass(run, 20, 40)
        await run.key.client.delete(f"{job.path}/content")


@pytest.mark.parametrize("kind", ["openai", "gemini"])
async def test_an_upload_that_lands_after_its_batch_was_cleaned_up_is_deleted(stage, kind):
    async with checked(stage, freeze_at="before provider upload") as run:
        await submit(run, kind)
        await let_time_pass(run, 40, 40)
        run.sandbox.providers[kind].fault("upload", "drop_reply")
        run.sandbox.providers[kind].fault("delete", "error")


@pytest.mark.parametrize("kind", KINDS)
async def test_what_a_provider_keeps_of_a_written_off_batch_is_deleted_once_it_has_stopped(stage, kind):
    async with checked(stage) as run:
        provider = run.sandbox.providers[kind]
        provider.batch_seconds, provider.cancel_seconds = None, 600
        job = await submit(run, kind)
        provider.batches[0].run(2)
        await operate(run, job, "write_off")
        assert run.seen[job.id].status == "failed"


@pytest.mark.parametrize("kind", KINDS)
async def test_answers_that_a_stopped_batch_counts_and_does_not_hand_over_are_the_operators_loss(stage, kind):
    async with checked(stage) as run:
        provider = run.sandbox.providers[kind]
        provider.batch_seconds = None
        provider.fault("download", "omit", rows=[0, 1])
        job = await submit(run, kind)
        provider.batches[0].run(2)
        await run.key.client.post(f"{job.path}/cancel")


@pytest.mark.parametrize("kind", KINDS)
async def test_a_late_create_is_taken_up_if_its_batch_is_still_looked_for(stage, kind):
    async with checked(stage, freeze_at="before provider create") as run:
        provider = run.sandbox.providers[kind]
        provider.list_delay_seconds = 100
        await submit(run, kind)
        await let_time_pass(run, 40, 110)
        await run.thaw(run.frozen[0])
        await run.come_to_rest()
        assert len(provider.batches) == 1


async def test_a_worker_that_slept_after_its_intent_makes_no_batch(stage):
    async with checked(stage, freeze_at="after commit: record_upload") as run:
        await submit(run, "anthropic")
        await let_time_pass(run, 40, 130, 40)
        await run.thaw(run.frozen[0])
        assert len(run.sandbox.anthropic.batches) == 1


async def test_a_worker_that_slept_after_its_intent_heeds_a_cancel_that_came_meanwhile(stage):
    async with checked(stage, freeze_at="after commit: record_upload") as run:
        job = await submit(run, "openai")
        run.wait(40)
        await run.key.client.post(f"{job.path}/cancel")
        await run.thaw(run.frozen[0])
        assert run.sandbox.openai.batches == []


async def test_a_create_that_comes_after_its_batch_was_sent_again_is_stopped_deleted_and_booked_as_a_loss(stage):
    async with checked(stage, freeze_at="before provider create") as run:
        await submit(run, "anthropic")
        await let_time_pass(run, 40, 130, 40)
    assert run.exercised["alert: late_batch"] == 1


@pytest.mark.parametrize("operation", ["poll", "list"])
async def test_one_failed_call_after_days_of_downtime_does_not_give_up_a_finished_batch(stage, operation):
    async with checked(stage) as run:
        provider = run.sandbox.openai
        provider.batch_seconds = provider.list_delay_seconds = 60
        provider.fault("create", "drop_reply", times=int(operation == "list"))
        job = await submit(run, "openai")
        provider.fault(operation, "error")
        await let_time_pass(run, 3 * DAY, HOUR)
        assert run.seen[job.id].status == "completed"


async def test_a_worker_that_slept_for_days_does_not_give_up_on_what_it_saw_before(stage):
    async with checked(stage, freeze_at="after provider poll") as run:
        run.sandbox.openai.batch_seconds = 60
        await submit(run, "openai")
        run.wait(3 * DAY)


async def test_a_batch_that_cannot_be_asked_about_is_given_up_in_the_end(stage):
    async with checked(stage) as run:
        run.sandbox.openai.fault("poll", "error", times=None)
        job = await submit(run, "openai")
        await let_time_pass(run, DAY, DAY + 1)
        assert run.seen[job.id].status == "expired"


@pytest.mark.parametrize("wrong", ["refused for a full queue", "unknown"])
async def test_adopting_the_wrong_batch_neither_sends_the_items_again_nor_loses_them(stage, wrong):
    async with checked(stage) as run:
        provider = run.sandbox.openai
        provider.list_delay_seconds = 100
        provider.fault("create", "drop_reply", times=2)
        job = await submit(run, "openai")
        provider.limits.max_queued_items = 0
        await submit(run, "openai")
        provider.limits.max_queued_items = None
        await operate(run, job, "adopt", native_id="batch_typo" if wrong == "unknown" else provider.batches[1].id)
        await run.come_to_rest()
        assert run.seen[job.id].status == "completed"


async def test_a_retry_that_wakes_after_another_has_taken_its_items_changes_nothing(stage):
    async with checked(stage) as run:
        run.sandbox.openai.batch_seconds = None
        job = await submit(run, "openai")
        await operate(run, job, "write_off")
        run.sandbox.openai.batch_seconds = 0
        run.fate = lambda boundary: FREEZE if boundary == "before commit: insert_job" and not run.frozen else None
        body = {"items": list(job.items.values())}
        await run.call(run.key.client, "POST", f"{job.path}/retry", body, remember_job(run, run.key, job.items, job))
        assert run.frozen
    assert len(run.seen) == 2
