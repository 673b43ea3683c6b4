"""Asks a job to stop. Unsent items end at once; the provider's are cancelled, collected and billed if they ran."""

from sqlalchemy import Connection, select

from modelgate.accounts.access import Caller
from modelgate.gateway import Gateway
from modelgate.jobs.batches import wake_batches
from modelgate.jobs.holds import open_book
from modelgate.jobs.records import change_job, find_job, lock_job, require_status
from modelgate.jobs.states import ACTIVE, BATCH_TASK, JOB_TASK, UNSETTLED, BatchState, Status
from modelgate.jobs.tables import batches
from modelgate.store.sql import Record
from modelgate.store.worker import MAX_STEPS_IN_CALL, Worker

# A larger batch is ended by a worker, so that the call stays quick.
MAX_ITEMS_ENDED_IN_CALL = 10_000


def request_cancel(conn: Connection, caller: Caller | None, job_id: str, now: float) -> Record:
    job = lock_job(conn, find_job(conn, caller, job_id).no)
    if job.cancel_requested_at is not None:
        return job
    require_status(job, ACTIVE, "Only a submitted job that has not ended can be cancelled; a draft is deleted.")
    open_book(conn, job, now).note("batch.cancel_requested", 0)
    wake_batches(conn, now, batches.c.job == job.no, batches.c.state.in_(UNSETTLED))
    return change_job(conn, job, status=Status.CANCEL_REQUESTED, cancel_requested_at=now)


async def end_unsent(gate: Gateway, worker: Worker, job: Record) -> None:
    """Take the cancel's first steps in the call itself, so that its reply shows them."""
    unsent = (batches.c.job == job.no, batches.c.state == BatchState.WAITING, batches.c.size <= MAX_ITEMS_ENDED_IN_CALL)
    query = select(batches.c.no).where(*unsent).limit(MAX_STEPS_IN_CALL)
    for number in await gate.db.read(lambda conn: conn.scalars(query).all()):
        await worker.run_now(BATCH_TASK, str(number))
    await worker.run_now(JOB_TASK, job.id)
