"""Ends a job whose items have all ended: nothing stays held, and the state is final."""

import structlog
from sqlalchemy import Connection

from modelgate.callbacks.outbox import Event, enqueue, subscribers
from modelgate.callbacks.recipients import BATCH_COMPLETED, recipients_of
from modelgate.gateway import Gateway
from modelgate.jobs.batches import is_busy
from modelgate.jobs.holds import open_book
from modelgate.jobs.records import change_job, input_folder, lock_job
from modelgate.jobs.retention import delete_time, erase_upload
from modelgate.jobs.states import end_status, pending
from modelgate.jobs.tallies import count_ended
from modelgate.jobs.views import show_job
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease

log = structlog.get_logger()


async def finish_if_done(gate: Gateway, lease: Lease, job: Record) -> Record | None:
    """The ended job; None if it is not done. Its last batch calls again."""
    if pending(job) or await gate.db.read(is_busy, job):
        return None
    if job.storage == "metadata":
        await gate.blobs.delete_folder(input_folder(job))
        await erase_upload(gate, job)
    job = await lease.write(_reconcile, job, gate.clock())
    log.info("job_ended", status=job.status, items=job.submitted, completed=job.completed)
    return job


def _reconcile(conn: Connection, job: Record, now: float) -> Record:
    job = lock_job(conn, job.no)
    book = open_book(conn, job, now)
    if job.settled > job.reserved:
        book.note("batch.overage", job.settled - job.reserved)
    if job.expired:
        book.note("batch.expired", 0)
    book.note("batch.reconciled", job.settled, held_change=-job.held, customer_amount=job.customer_settled)
    book.move(job.held, 0)
    job = change_job(
        conn,
        job,
        status=end_status(job),
        held=0,
        finalizing_at=job.finalizing_at or now,
        completed_at=now,
        delete_at=delete_time(job, book.policy.tenant, now),
    )
    count_ended(conn, job)
    report_end(conn, job, now)
    return job


def report_end(conn: Connection, job: Record, now: float) -> None:
    new = []
    for recipient in subscribers(conn, BATCH_COMPLETED, recipients_of(job.tenant_id, job.customer_id)):
        shown = show_job(job, waiting_reason=None, in_customer_price=recipient.customer_id is not None)
        new.append(Event(recipient, BATCH_COMPLETED, shown.model_dump(mode="json"), job.id))
    enqueue(conn, new, now)
