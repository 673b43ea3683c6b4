"""The background work of jobs: which function takes each kind of task a step further."""

from collections.abc import Awaitable, Callable
from functools import partial

import structlog
from sqlalchemy import Connection

from modelgate.gateway import Gateway
from modelgate.jobs.batches import load_batch
from modelgate.jobs.cleanup import clean_up
from modelgate.jobs.collect import end_without_results
from modelgate.jobs.crowding import LargeBatches
from modelgate.jobs.deadline import hurry
from modelgate.jobs.drafts import drop_draft, tidy
from modelgate.jobs.editing import next_step_at
from modelgate.jobs.finish import finish_if_done
from modelgate.jobs.lanes import give_turn
from modelgate.jobs.live import recover_calls, run_live
from modelgate.jobs.records import job_numbered
from modelgate.jobs.retention import erase
from modelgate.jobs.send import doubt, recover_upload, send
from modelgate.jobs.settle_reused import settle_reused
from modelgate.jobs.states import ACTIVE, BATCH_TASK, JOB_TASK, LANE_TASK, BatchState, Status, pending
from modelgate.jobs.step import AT_ONCE, BatchStep
from modelgate.jobs.watch import confirm, poll
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease
from modelgate.store.worker import Step

# A waiting batch passes through uploading and creating, or calling, in one step. One that starts there follows a death.
BATCH_STEPS: dict[str, Callable[[BatchStep], Awaitable[float | None]]] = {
    BatchState.WAITING: lambda step: (run_live if step.batch.live else send)(step),
    BatchState.UPLOADING: recover_upload,
    BatchState.CREATING: doubt,
    BatchState.CONFIRMING: confirm,
    BatchState.OPEN: poll,
    BatchState.CALLING: recover_calls,
    BatchState.ENDING: end_without_results,
    BatchState.REUSING: settle_reused,
    BatchState.CLEANING: clean_up,
}


def job_steps(gate: Gateway) -> dict[str, Step]:
    return {
        JOB_TASK: partial(_advance_job, gate),
        BATCH_TASK: partial(_advance_batch, gate, LargeBatches(gate)),
        LANE_TASK: partial(give_turn, gate),
    }


async def _advance_job(gate: Gateway, lease: Lease) -> float | None:
    structlog.contextvars.bind_contextvars(job_id=lease.ref)
    job = await tidy(gate, lease)
    if job and job.status in ACTIVE and job.finish_by is not None and pending(job):
        return await lease.write(hurry, gate, lease, job.no)
    if job and job.status in ACTIVE:
        job = await finish_if_done(gate, lease, job)
    due_at = next_step_at(job, gate.clock())
    if job is None or due_at is None or due_at > gate.clock():
        return due_at
    await (drop_draft if job.status == Status.DRAFT else erase)(gate, lease, job)
    return None


async def _advance_batch(gate: Gateway, large: LargeBatches, lease: Lease) -> float | None:
    job, batch = await gate.db.read(_job_and_batch, int(lease.ref))
    structlog.contextvars.bind_contextvars(job_id=job.id)
    return await large.run(job, batch, partial(_take_steps, gate, lease, job, batch))


async def _take_steps(gate: Gateway, lease: Lease, job: Record, batch: Record) -> float | None:
    while batch.state in BATCH_STEPS:
        if (due_at := await BATCH_STEPS[batch.state](BatchStep(gate, lease, job, batch))) != AT_ONCE:
            return due_at
        job, batch = await gate.db.read(_job_and_batch, batch.no)
    return None


def _job_and_batch(conn: Connection, number: int) -> tuple[Record, Record]:
    batch = load_batch(conn, number)
    return job_numbered(conn, batch.job), batch
