"""Deletes what a provider stores for a batch, once the gateway no longer needs it."""

from collections.abc import Awaitable, Callable

import msgspec
from sqlalchemy import Connection, select

from modelgate.alerts import raise_alert
from modelgate.clock import DAY, HOUR
from modelgate.jobs import failures
from modelgate.jobs.batches import change_batch
from modelgate.jobs.lanes import backoff
from modelgate.jobs.records import lock_job
from modelgate.jobs.states import ACTIVE, BATCH_TASK, JOB_TASK, BatchState, pending
from modelgate.jobs.step import AT_ONCE, BatchStep
from modelgate.jobs.tables import batches
from modelgate.providers.base import Progress, ProviderError, Rejected, Undecided, Unknown
from modelgate.providers.capabilities import provider_profile
from modelgate.store.sql import Record
from modelgate.store.tasks import schedule, take_over

# After these, a try waits for a share of the time that cleaning has taken, until the batch counts as stalled.
QUICK_TRIES = 12
WAIT_SHARE = 0.25
STALLED_SECONDS = DAY
FAILED = "clean-up failed"
ENDED_PHASES = ("ended", "queue_full")


async def clean_up(step: BatchStep) -> float | None:
    batch, errors = step.batch, []
    progress = msgspec.convert(batch.progress, Progress) if batch.progress else None
    has_ended = progress is not None and progress.phase in ENDED_PHASES
    has_results = bool(batch.proved and has_ended and progress and progress.files)
    keeps_results = has_results and _provider_holds_the_copy(step.job)
    calls: list[Callable[[], Awaitable[None]]] = []
    if batch.native_id and batch.proved and not has_ended:
        calls.append(lambda: _stop_and_delete(step))
    elif _may_exist_unseen(batch):
        calls.append(lambda: _find_and_stop(step))
    if batch.tag:
        calls.append(lambda: step.adapter.delete_input(step.order, batch.file_id))
    if progress and batch.proved and has_ended and not keeps_results:
        calls.append(lambda: step.adapter.delete_output(batch.native_id, progress))
    for call in calls:
        try:
            await call()
        except ProviderError as error:
            errors.append(error)
    return await step.lease.write(_record, step, keeps_results, errors)


def clean_again(conn: Connection, batch: Record, now: float) -> None:
    """Something has reached the provider that a clean-up which has begun may have missed. The job must be locked."""
    if batch.state in (BatchState.CLEANING, BatchState.CLOSED):
        change_batch(conn, batch, state=BatchState.CLEANING, cleanup_tries=min(batch.cleanup_tries, 1))
        take_over(conn, BATCH_TASK, str(batch.no), now)


async def find_batch(step: BatchStep) -> str | None:
    """The provider's id of the batch, proved by its tag. Raises Undecided."""
    return await step.adapter.find(step.order, step.batch.sent_at, await step.gate.db.read(_others, step.batch))


def due_by(step: BatchStep, stated: float | None) -> float:
    """The end of the batch's own window."""
    gate, provider = step.gate, step.batch.provider
    # A batch can outlive its account's place in the settings.
    limits = gate.limits(provider) if provider in gate.config.providers else provider_profile(step.route.kind)
    return float(stated or step.batch.sent_at + limits.window_seconds)


def _may_exist_unseen(batch: Record) -> bool:
    """Whether it was given up after its create began, and before any batch was proved to be its own."""
    was_given_up = batch.verdict is not None and batch.verdict["code"] in failures.GIVEN_UP
    return was_given_up and batch.sent_at is not None and not (batch.native_id and batch.proved)


async def _find_and_stop(step: BatchStep) -> None:
    looked_at = step.gate.clock()
    try:
        native_id = await find_batch(step)
    except Undecided as doubt:
        raise ProviderError("not_found_yet", str(doubt)) from None
    if native_id:
        await step.change(native_id=native_id, proved=True, progress=None)
        await _stop_and_delete(step)
    elif looked_at < step.batch.ended_at + step.gate.config.jobs.find_grace_seconds:
        raise ProviderError("not_found_yet", "The provider's list may not show the batch yet.")


async def _stop_and_delete(step: BatchStep) -> None:
    """The batch was given up while the provider had it. What it has made can be deleted only once it has ended."""
    await step.adapter.cancel(step.batch.native_id)
    progress = await step.adapter.poll(step.batch.native_id)
    if progress.phase not in ENDED_PHASES:
        raise ProviderError("not_stopped", "The provider has not stopped the batch.")
    await step.adapter.delete_output(step.batch.native_id, progress)


def _record(conn: Connection, step: BatchStep, keeps_results: bool, errors: list[ProviderError]) -> float | None:
    now, tries = step.gate.clock(), step.batch.cleanup_tries + 1
    job = lock_job(conn, step.job.no)
    if job.status in ACTIVE and not pending(job):
        schedule(conn, JOB_TASK, [job.id], now)
    earlier = None if (step.batch.error or "").startswith(FAILED) else step.batch.error
    error = f"{FAILED}: {step.describe(errors[0])}" if errors else earlier
    batch = change_batch(conn, step.batch, cleanup_tries=tries, error=error)
    if not all(isinstance(error, Rejected) for error in errors) and (due_at := _next_try(step, tries, now)):
        return due_at
    if keeps_results and not _provider_holds_the_copy(job):
        return AT_ONCE  # the content was erased meanwhile
    change_batch(conn, batch, state=BatchState.KEPT if keeps_results else BatchState.CLOSED)
    # Of a batch that the provider denies, there is nothing to delete. Its words stay out: they may quote a prompt.
    if codes := [error.code for error in errors if not isinstance(error, Unknown)]:
        message = f"Gave up cleaning batch {batch.no} at {batch.provider} ({codes[0]}). Its content may still be there."
        raise_alert(conn, "cleanup_failed", job.id, message, now)
    return None


def _next_try(step: BatchStep, tries: int, now: float) -> float | None:
    batch, wait = step.batch, backoff(step.gate.config.jobs, tries)
    if tries < QUICK_TRIES:
        return now + wait
    if batch.sent_at is None:
        return None
    # Until then the provider may still run the batch, and write results that nobody else would delete.
    last_chance = due_by(step, batch.progress and batch.progress["expires_at"]) + STALLED_SECONDS
    return float(min(now + max(wait, (now - batch.ended_at) * WAIT_SHARE), last_chance)) if now < last_chance else None


def _provider_holds_the_copy(job: Record) -> bool:
    return job.storage == "metadata" and not job.is_erased


def _others(conn: Connection, batch: Record) -> set[str]:
    """The provider's ids of our other recent batches."""
    recent = (batches.c.provider == batch.provider, batches.c.sent_at > batch.sent_at - HOUR)
    return set(
        conn.scalars(select(batches.c.native_id).where(*recent, batches.c.native_id.is_not(None), batches.c.proved))
    )
