"""What the operator can do for a job that is stuck. Every action is recorded."""

from collections.abc import Sequence

from sqlalchemy import Connection, exists, insert, select

from modelgate.errors import Conflict, NotFound
from modelgate.jobs import failures
from modelgate.jobs.batches import change_batch
from modelgate.jobs.cancel import request_cancel
from modelgate.jobs.records import find_job, lock_job
from modelgate.jobs.send import record_created
from modelgate.jobs.states import BATCH_TASK, IN_FLIGHT, BatchState
from modelgate.jobs.step import ending
from modelgate.jobs.tables import batches, job_actions
from modelgate.store.sql import Record
from modelgate.store.tasks import schedule, take_over


def batches_and_actions(conn: Connection, job: Record) -> tuple[Sequence[Record], Sequence[Record]]:
    return (
        conn.execute(select(batches).where(batches.c.job == job.no).order_by(batches.c.no)).all(),
        conn.execute(select(job_actions).where(job_actions.c.job == job.no).order_by(job_actions.c.no)).all(),
    )


def cancel(conn: Connection, job_id: str, reason: str | None, now: float) -> Record:
    job = request_cancel(conn, None, job_id, now)
    conn.execute(insert(job_actions).values(job=job.no, action="cancel", reason=reason, created_at=now))
    return job


def collect_again(conn: Connection, job_id: str, number: int, reason: str | None, now: float) -> None:
    """Ask the provider now, and collect what it has. Items that have ended stay as they are."""
    batch = _lock_batch(conn, job_id, number, (BatchState.CONFIRMING, BatchState.OPEN))
    schedule(conn, BATCH_TASK, [str(batch.no)], now)
    _record(conn, batch, "collect", None, reason, now)


def adopt(conn: Connection, job_id: str, number: int, native_id: str, reason: str | None, now: float) -> None:
    """Name the provider's batch for one that could not be found. Its results must then prove it ours."""
    batch = _lock_batch(conn, job_id, number, (BatchState.CONFIRMING,))
    if conn.scalar(select(exists().where(batches.c.provider == batch.provider, batches.c.native_id == native_id))):
        raise Conflict("batch_taken", "That provider batch belongs to another of the gateway's batches.", "native_id")
    record_created(conn, batch, native_id, now, proved=False)
    take_over(conn, BATCH_TASK, str(batch.no), now)
    _record(conn, batch, "adopt", native_id, reason, now)


def write_off(conn: Connection, job_id: str, number: int, reason: str | None, now: float) -> None:
    """End the batch's open items as lost. The tenant gets their hold back, and the operator bears what they cost."""
    batch = _lock_batch(conn, job_id, number, IN_FLIGHT)
    change_batch(conn, batch, **ending(failures.WRITTEN_OFF))
    take_over(conn, BATCH_TASK, str(batch.no), now)
    _record(conn, batch, "write_off", None, reason, now)


def _lock_batch(conn: Connection, job_id: str, number: int, states: Sequence[BatchState]) -> Record:
    job = lock_job(conn, find_job(conn, None, job_id).no)
    batch = conn.execute(
        select(batches).where(batches.c.job == job.no, batches.c.no == number).with_for_update()
    ).first()
    if batch is None:
        raise NotFound("provider batch")
    if batch.state not in states:
        raise Conflict("wrong_batch_state", f"This batch is {batch.state}; the action needs it {' or '.join(states)}.")
    return batch


def _record(conn: Connection, batch: Record, action: str, detail: str | None, reason: str | None, now: float) -> None:
    values = {"job": batch.job, "batch": batch.no, "action": action, "detail": detail, "reason": reason}
    conn.execute(insert(job_actions).values(**values, created_at=now))
