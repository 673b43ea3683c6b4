"""Deleting files and batches, and letting uploads lapse."""

from sqlalchemy import Connection, delete, or_, select

from modelgate.accounts.access import Caller
from modelgate.clock import DAY
from modelgate.files.records import IS_UPLOAD, change_file, find_file, named, readable_files
from modelgate.files.tables import files, sdk_batches
from modelgate.files.uploads import FILE_TASK
from modelgate.gateway import Gateway
from modelgate.jobs.records import upload_folder
from modelgate.jobs.retention import erase_on_request
from modelgate.jobs.states import ENDED
from modelgate.jobs.tables import jobs
from modelgate.store.tasks import Lease, schedule
from modelgate.store.worker import Worker


async def delete_file(gate: Gateway, worker: Worker, caller: Caller, face: str, file_id: str) -> None:
    # An upload that went with its job's prompts can still be deleted: programs tidy up after a batch has ended.
    upload = select(files.c.id).where(named(caller, face, file_id), IS_UPLOAD, files.c.is_whole)
    if await gate.db.read(lambda conn: conn.scalar(upload)):
        await remove_upload(gate, file_id)
        made_from_it = select(jobs.c.id).where(jobs.c.input_file_id == file_id, caller.sees(jobs))
        job_ids = await gate.db.read(lambda conn: conn.scalars(made_from_it).all())
    else:
        job_ids = [(await gate.db.read(find_file, caller, face, file_id, gate.clock())).job_id]
        await gate.db.write(_delete_row, file_id)
    for job_id in job_ids:
        await _erase_if_all_deleted(gate, worker, caller, job_id)


async def delete_batch(gate: Gateway, worker: Worker, caller: Caller, job_id: str) -> None:
    """The SDK no longer sees it, or its results. The job stays, as the record of what was billed."""

    def forget(conn: Connection) -> None:
        conn.execute(delete(files).where(files.c.job_id == job_id))
        conn.execute(delete(sdk_batches).where(sdk_batches.c.job_id == job_id))

    await gate.db.write(forget)
    await _erase_if_all_deleted(gate, worker, caller, job_id)


async def remove_upload(gate: Gateway, file_id: str) -> None:
    def close(conn: Connection) -> None:
        change_file(conn, file_id, is_whole=False, expires_at=0)
        schedule(conn, FILE_TASK, [file_id], gate.clock())

    # Readers stop first. Should this stop half way, the file's task is due and does the rest.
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


async def _erase_if_all_deleted(gate: Gateway, worker: Worker, caller: Caller, job_id: str) -> None:
    """Once an SDK has deleted all that it can see of a job's content, the job's own copy goes too."""

    def is_all_deleted(conn: Connection) -> bool:
        job = conn.execute(select(jobs).where(jobs.c.id == job_id, jobs.c.status.in_(ENDED), ~jobs.c.is_erased)).first()
        if job is None:
            return False
        own = or_(files.c.job_id == job_id, files.c.id == job.input_file_id)
        return conn.execute(readable_files(gate.clock()).where(own)).first() is None

    if await gate.db.read(is_all_deleted):
        await erase_on_request(gate, worker, caller, job_id)
