"""Gets a waiting batch to its provider, once.

No provider's create is idempotent. So the intent, with a random tag, is committed before each call, and after a
call with no clear answer the batch is looked for by that tag before anything is sent again.
"""

import secrets
from typing import BinaryIO

import structlog
from sqlalchemy import Connection, exists, select

from modelgate.alerts import raise_alert
from modelgate.jobs import failures
from modelgate.jobs.batches import add_batch, change_batch, load_batch
from modelgate.jobs.cleanup import clean_again
from modelgate.jobs.holds import Funding, fund, open_book
from modelgate.jobs.lanes import enter_lane
from modelgate.jobs.losses import book_unaccounted
from modelgate.jobs.records import change_job, lock_job
from modelgate.jobs.render import Allowance, Manifest
from modelgate.jobs.states import BATCH_TASK, IN_FLIGHT, BatchState, Status, Waiting
from modelgate.jobs.step import AT_ONCE, BatchStep, ending, stop_reason
from modelgate.jobs.tables import batches
from modelgate.money import Money
from modelgate.providers.base import AccountFault, Failure, OutcomeUnknown, ProviderError, Rejected, Throttled
from modelgate.store.sql import Record
from modelgate.store.tasks import if_lease_lost, take_over

log = structlog.get_logger()


async def send(step: BatchStep) -> float:
    gate = step.gate
    allowance = await step.lease.write(clear_to_send, step)
    if not isinstance(allowance, Allowance):
        return allowance
    with gate.scratch_file() as file:
        async with if_lease_lost(gate.db.write, _record_late_upload, step):
            due_at = await _upload(step, allowance, file)
        return await _create(step, file) if step.batch.state == BatchState.CREATING else due_at


async def _upload(step: BatchStep, allowance: Allowance, file: BinaryIO) -> float:
    lease_seconds = step.gate.queue.lease_seconds
    try:
        manifest = Manifest(step, f"mg{secrets.token_hex(8)}", allowance, file)
        async with step.gate.bulk_turn(step.batch.size):
            await manifest.write()
        step.batch, due_at = await step.lease.write(_record_intent, step, manifest)
        if step.batch.state != BatchState.UPLOADING:
            return due_at
        file_id = await step.adapter.upload(step.order, file)
    except Rejected as error:
        # The file is of our making, so the fault is not the items'.
        return await step.end_with(Failure("provider", error.code, error.message))
    except ProviderError as error:
        return await step.send_again(why_refused(error), error)
    while True:
        step.batch = await step.lease.write(_record_upload, step, file_id)
        # If this worker stood still after that commit, another may have the batch by now, or a cancel may have come.
        if step.batch.state != BatchState.CREATING or step.gate.clock() <= step.batch.sent_at + lease_seconds:
            return AT_ONCE


async def recover_upload(step: BatchStep) -> float:
    """A worker died before it came to the create. All that can be left is a file, which cleaning finds by its tag."""
    return await step.send_again(None, OutcomeUnknown("interrupted", "The upload did not end."))


async def doubt(step: BatchStep, error: ProviderError | None = None) -> float:
    """The create had no clear answer, or its worker died."""
    error = error or OutcomeUnknown("interrupted", "The worker stopped during the create.")
    confirming = {"state": BatchState.CONFIRMING, "waiting_reason": Waiting.CONFIRMING_SUBMISSION}
    await step.change(**confirming, doubt_since=step.gate.clock(), error=step.describe(error))
    return AT_ONCE


def mark_started(conn: Connection, job: Record, now: float) -> None:
    if job.started_at is None:
        change_job(conn, job, started_at=now, status=Status.RUNNING if job.status == Status.QUEUED else job.status)


def record_created(conn: Connection, batch: Record, native_id: str, now: float, proved: bool = True) -> Record:
    mark_started(conn, lock_job(conn, batch.job), now)
    found = {
        "native_id": native_id,
        "proved": proved,
        "waiting_reason": None,
        "doubt_since": None,
        "failing_since": None,
    }
    return change_batch(conn, batch, state=BatchState.OPEN, **found)


def clear_to_send(conn: Connection, step: BatchStep) -> Allowance | float:
    """How much may be sent now, or else when to look again."""
    now = step.gate.clock()
    job = lock_job(conn, step.job.no)
    if verdict := stop_reason(job, now):
        change_batch(conn, step.batch, **ending(verdict))
        return AT_ONCE
    if now < step.batch.not_before:
        return float(min(step.batch.not_before, job.expires_at))
    batch = change_batch(conn, step.batch, exposure=0, waiting_reason=None)
    book = open_book(conn, job, now)
    funding = fund(book, job, now)
    if book.policy.suspended:
        return _hold_back(conn, step, Waiting.SUSPENDED)
    if not funding.covered:
        # Answers that are still out may be cheaper, and bring the rest back within reach.
        if funding.past_max_cost and not has_flight(conn, batch):
            change_batch(conn, batch, **ending(failures.MAX_COST))
            return AT_ONCE
        return _hold_back(conn, step, Waiting.INSUFFICIENT_FUNDS)
    lane = None if batch.live else enter_lane(conn, batch)
    if isinstance(lane, Waiting):
        change_batch(conn, batch, waiting_reason=lane)
        return float(job.expires_at)
    return Allowance(lane, set_aside(conn, batch, job, funding))


def set_aside(conn: Connection, batch: Record, job: Record, funding: Funding) -> Money:
    """Under the tenant's lock, so that two batches cannot count on the same money."""
    exposure: Money = min(funding.spare, job.highest)
    change_batch(conn, batch, exposure=exposure if job.highest > job.estimated else 0)
    return exposure


def _record_intent(conn: Connection, step: BatchStep, manifest: Manifest) -> tuple[Record, float]:
    """Make the batch what was written, and queue the rest as another."""
    batch, now = step.batch, step.gate.clock()
    job = lock_job(conn, batch.job)
    if manifest.is_overdrawn and has_flight(conn, batch):
        return batch, _hold_back(conn, step, Waiting.SPEND_PACING)
    if manifest.size:
        size, last_position = manifest.size, manifest.last_position
        changes = {"state": BatchState.UPLOADING, "tag": manifest.tag, "exposure": manifest.exposure}
    else:
        size, last_position = 1, manifest.refused_position or batch.last_position
        changes = ending(failures.UNSENDABLE)
    if size < batch.size:
        add_batch(conn, job, batch.route, batch.attempt, last_position + 1, batch.last_position, batch.size - size, now)
    return change_batch(conn, batch, size=size, last_position=last_position, **changes), AT_ONCE


def _record_upload(conn: Connection, step: BatchStep, file_id: str | None) -> Record:
    """The last chance for a cancel to stop the batch before the provider has it."""
    now = step.gate.clock()
    if verdict := stop_reason(lock_job(conn, step.job.no), now):
        return change_batch(conn, step.batch, file_id=file_id, **ending(verdict))
    return change_batch(conn, step.batch, file_id=file_id, state=BatchState.CREATING, sent_at=now)


async def _create(step: BatchStep, file: BinaryIO) -> float:
    gate = step.gate
    try:
        native_id = await step.adapter.create(step.order, file, step.batch.file_id)
    except OutcomeUnknown as error:
        return await doubt(step, error)
    except Rejected as error:
        return await step.end_with(Failure("validation", error.code, error.message))
    except ProviderError as error:
        return await step.send_again(why_refused(error), error)
    log.info("batch_created", provider=step.batch.provider, items=step.batch.size)
    async with if_lease_lost(gate.db.write, _record_late_create, step, native_id):
        await step.lease.write(record_created, step.batch, native_id, gate.clock())
    return AT_ONCE


def _record_late_upload(conn: Connection, step: BatchStep) -> None:
    """This worker lost its lease. If it had come to the upload, its file may have landed after the clean-up."""
    if step.batch.state == BatchState.UPLOADING:
        lock_job(conn, step.job.no)
        clean_again(conn, load_batch(conn, step.batch.no), step.gate.clock())


def _record_late_create(conn: Connection, step: BatchStep, native_id: str) -> None:
    """This worker lost its lease during the create. It alone knows the batch's id for sure, so it passes that on."""
    now = step.gate.clock()
    job = lock_job(conn, step.job.no)
    batch = load_batch(conn, step.batch.no)
    if batch.native_id and batch.proved:
        return
    batch = change_batch(conn, batch, native_id=native_id, proved=True, progress=None)
    if batch.state in IN_FLIGHT:
        record_created(conn, batch, native_id, now)
        take_over(conn, BATCH_TASK, str(batch.no), now)
        return
    # Nobody will collect it. Cleaning up stops it, and deletes what it has made.
    # Or else its items are about to be booked as lost, or were when they went live.
    if batch.state != BatchState.ENDING and (batch.verdict or {}).get("code") != failures.WENT_LIVE.code:
        book_unaccounted(conn, step, job, batch.size)
    message = f"The batch {native_id} at {batch.provider} was created after it had been given up, and is cancelled."
    raise_alert(conn, "late_batch", job.id, message, now)
    clean_again(conn, batch, now)


def _hold_back(conn: Connection, step: BatchStep, why: Waiting) -> float:
    change_batch(conn, step.batch, waiting_reason=why, exposure=0)
    # Credits and changed limits wake it sooner. A new period, or money that other work gave back, does not.
    return float(min(step.gate.clock() + step.gate.config.jobs.poll_max_seconds, step.job.expires_at))


def has_flight(conn: Connection, batch: Record) -> bool:
    """Whether another batch of its job is at work."""
    others = (batches.c.job == batch.job, batches.c.no != batch.no)
    return bool(conn.scalar(select(exists().where(*others, batches.c.state.in_((*IN_FLIGHT, BatchState.CALLING))))))


def why_refused(error: ProviderError) -> Waiting:
    if isinstance(error, Throttled):
        return Waiting.PROVIDER_QUEUE_FULL
    return Waiting.PROVIDER_ACCOUNT if isinstance(error, AccountFault) else Waiting.PROVIDER_UNAVAILABLE
