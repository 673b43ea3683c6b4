"""The right to change a job outside one transaction: its task's lease.

If the holder dies, the lease runs out, the job's task falls due, and a worker removes whatever was half done.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from sqlalchemy import Connection

from modelgate.clock import DAY
from modelgate.errors import Conflict, Outage
from modelgate.gateway import Gateway
from modelgate.jobs.records import load_job
from modelgate.jobs.states import ACTIVE, JOB_TASK, Status, pending
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease, LeaseLost, schedule
from modelgate.store.worker import keeping_alive

T = TypeVar("T")
# Runs inside the transaction that completes a change, to make its reply and remember it.
Reply = Callable[[Connection, Record], T]

DRAFT_SECONDS = 7 * DAY
PATIENCE_SECONDS = 120
RETRY_SECONDS = 0.05


def next_step_at(job: Record | None, now: float) -> float | None:
    """When the job's own task has something to do."""
    if job is None:
        return None
    if job.status == Status.HIDDEN or job.appending:
        return now
    if job.status == Status.DRAFT:
        lapses_at: float = job.touched_at + DRAFT_SECONDS
        return lapses_at
    if job.status in ACTIVE:
        return job.live_from if pending(job) else now
    return None if job.erased_at else job.delete_at


@asynccontextmanager
async def editing(gate: Gateway, job_id: str) -> AsyncIterator[Lease]:
    """Hold the job's lease. Callers who come together, such as parallel appends, take turns."""
    lease = await _wait_for_lease(gate, job_id)
    try:
        async with keeping_alive(gate.queue, [lease]):
            yield lease
    except LeaseLost:
        raise Outage("interrupted", "The gateway stalled during this call, and changed nothing. Try again.") from None
    finally:
        with suppress(Outage):
            await gate.db.write(lambda conn: lease.release(conn, next_step_at(load_job(conn, job_id), gate.clock())))


async def _wait_for_lease(gate: Gateway, job_id: str) -> Lease:
    def claim(conn: Connection) -> Lease | None:
        schedule(conn, JOB_TASK, [job_id], gate.clock() + DRAFT_SECONDS)
        return gate.queue.claim(conn, JOB_TASK, job_id)

    for _ in range(int(PATIENCE_SECONDS / RETRY_SECONDS)):
        if lease := await gate.db.write(claim):
            return lease
        await asyncio.sleep(RETRY_SECONDS)
    raise Conflict("job_busy", "Another call is still changing this job. Try again when it has ended.")
