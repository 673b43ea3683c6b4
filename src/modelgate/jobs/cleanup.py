"""Deletes what a provider stores for a batch, once the gateway no longer needs it."""

from collections.abc import Awaitable, Callable

import msgspec
from sqlalchemy import Connection

from modelgate.jobs.batches import change_batch
from modelgate.jobs.lanes import backoff
from modelgate.jobs.records import lock_job
from modelgate.jobs.states import ACTIVE, BATCH_TASK, JOB_TASK, BatchState, pending
from modelgate.jobs.step import AT_ONCE, BatchStep
from modelgate.providers.base import Progress, ProviderError, Rejected
from modelgate.store.sql import Record
from modelgate.store.tasks import schedule, take_over

MAX_TRIES = 12
ENDED_PHASES = ("ended", "queue_full")


async def clean_up(step: BatchStep) -> float | None:
    batch, errors = step.batch, []
    progress = msgspec.convert(batch.progress, Progress) if batch.progress else None
    has_ended = progress is not None and progress.phase in ENDED_PHASES
    keeps_results = bool(has_ended and progress and progress.files) and _provider_holds_the_copy(step.job)
    calls: list[Callable[[], Awaitable[None]]] = []
    if batch.native_id and batch.proved and not has_ended:
        calls.append(lambda: _stop_and_delete(step))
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
    error = f"clean-up failed: {step.describe(errors[0])}" if errors else step.batch.error
    batch = change_batch(conn, step.batch, cleanup_tries=tries, error=error)
    if tries < MAX_TRIES and not all(isinstance(error, Rejected) for error in errors):
        return now + backoff(step.gate.config.jobs, tries)
    if keeps_results and not _provider_holds_the_copy(job):
        return AT_ONCE  # the content was erased meanwhile
    change_batch(conn, batch, state=BatchState.KEPT if keeps_results else BatchState.CLOSED)
    return None


def _provider_holds_the_copy(job: Record) -> bool:
    return job.storage == "metadata" and not job.is_erased
