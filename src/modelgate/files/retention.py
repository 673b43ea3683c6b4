"""Deleting files and batches, and letting uploads lapse."""

from sqlalchemy import ColumnElement, Connection, delete, select

from modelgate.accounts.access import Caller
from modelgate.clock import DAY
from modelgate.files.records import IS_UPLOAD, change_file, find_file, named, readable_files
from modelgate.files.tables import files, sdk_batches
from modelgate.files.uploads import FILE_TASK
from modelgate.gateway import Gateway
from modelgate.jobs.records import change_job, upload_folder
from modelgate.jobs.retention import erase_on_request
from modelgate.jobs.states import ENDED, JOB_TASK
from modelgate.jobs.tables import jobs
from modelgate.store.tasks import Lease, schedule
from modelgate.store.worker import Worker

# Every deletion stops the readers and makes a task due in one commit. Should the call stop there, the task goes on.
CLOSED = {"is_whole": False, "expires_at": 0}


async def delete_file(gate: Gateway, worker: Worker, caller: Caller, face: str, file_id: str) -> None:
    def forget(conn: Connection, now: float) -> tuple[bool, list[str]]:
        # An upload that went with its job's prompts can still be deleted: programs tidy up after a batch has ended.
        if not conn.scalar(select(files.c.id).where(named(caller, face, file_id), IS_UPLOAD, files.c.is_whole)):
            job_id = find_file(conn, caller, face, file_id, now).job_id
            _delete_row(conn, file_id)
            return False, _due_for_erasure(conn, now, jobs.c.id == job_id)
        change_file(conn, file_id, **CLOSED)
        job_ids = _due_for_erasure(conn, now, jobs.c.input_file_id == file_id, caller.sees(jobs))
        schedule(conn, FILE_TASK, [file_id], now)
        return True, job_ids

    is_upload, job_ids = await gate.db.write(forget, gate.clock())
    if is_upload:
        await _drop(gate, file_id)
    for job_id in job_ids:
        await erase_on_request(gate, worker, caller, job_id)


async def delete_batch(gate: Gateway, worker: Worker, caller: Caller, job_id: str) -> None:
    """The SDK no longer sees it, or its results. The job stays, as the record of what was billed."""

    def forget(conn: Connection) -> list[str]:
        conn.execute(delete(files).where(files.c.job_id == job_id))
        conn.execute(delete(sdk_batches).where(sdk_batches.c.job_id == job_id))
        return _due_for_erasure(conn, gate.clock(), jobs.c.id == job_id)

    if await gate.db.write(forget):
        await erase_on_request(gate, worker, caller, job_id)


async def remove_upload(gate: Gateway, file_id: str) -> None:
    """For one that was never finished."""

    def close(conn: Connection) -> None:
        change_file(conn, file_id, **CLOSED)
        schedule(conn, FILE_TASK, [file_id], gate.clock())

    await gate.db.write(close)
    await _drop(gate, file_id)


async def lapse(gate: Gateway, lease: Lease) -> float | None:
    """The step of an upload's task: remove it, unless it can be read or is still arriving."""
    now, that_file = gate.clock(), files.c.id == lease.ref
    arriving = select(files).where(that_file, ~files.c.is_whole, files.c.expires_at > now)
    readable = readable_files(now).where(that_file)
    if file := await gate.db.read(lambda conn: conn.execute(readable).first() or conn.execute(arriving).first()):
        return float(file.expires_at or now + DAY)
    await _drop(gate, lease.ref)
    return None


async def _drop(gate: Gateway, file_id: str) -> None:
    await gate.blobs.delete_folder(upload_folder(file_id))
    await gate.db.write(_delete_row, file_id)


def _delete_row(conn: Connection, file_id: str) -> None:
    conn.execute(delete(files).where(files.c.id == file_id))


def _due_for_erasure(conn: Connection, now: float, *which: ColumnElement[bool]) -> list[str]:
    """Once an SDK has deleted all that it can see of an ended job's content, the job's own copy goes too."""
    ended = select(jobs).where(*which, jobs.c.status.in_(ENDED), ~jobs.c.is_erased).order_by(jobs.c.no)
    due = []
    for job in conn.execute(ended.with_for_update(key_share=True)).all():
        results = select(files.c.id).where(files.c.job_id == job.id)
        own = files.c.id.in_([*conn.scalars(results), job.input_file_id])
        if conn.execute(readable_files(now).where(own)).first() is None:
            due.append(change_job(conn, job, delete_at=min(job.delete_at, now)).id)
    schedule(conn, JOB_TASK, due, now)
    return due
