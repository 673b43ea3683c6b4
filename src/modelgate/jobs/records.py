"""Reading and changing job rows. Transactions lock a job, then its tenant, then a lane, then task rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, bindparam, select, update

from modelgate.accounts.access import Caller
from modelgate.errors import Conflict, NotFound
from modelgate.jobs.states import ACTIVE, ENDED, Status, Waiting
from modelgate.jobs.tables import batches, jobs
from modelgate.store.lookups import Lookup
from modelgate.store.prepared import Prepared
from modelgate.store.rows import OverRows
from modelgate.store.sql import Record

_HAS_NUMBER = jobs.c.no == bindparam("number")
_JOB_BY_ID = Prepared(select(jobs).where(jobs.c.id == bindparam("id")))
_JOB_BY_NUMBER = Prepared(select(jobs).where(_HAS_NUMBER))
_LOCK_JOB = Prepared(select(jobs).where(_HAS_NUMBER).with_for_update(key_share=True))
_CHANGE_JOB = Prepared(update(jobs).where(_HAS_NUMBER).returning(jobs))
_REASONS = OverRows(
    [batches.c.job],
    lambda given, _: (
        select(batches.c.job, batches.c.waiting_reason)
        .select_from(Lookup(given, batches, batches.c.job == given.c.job))
        .where(batches.c.waiting_reason.is_not(None))
        .distinct()
    ),
)


def input_folder(job: Record) -> str:
    return f"{job_folder(job)}/in"


def output_folder(job: Record) -> str:
    return f"{job_folder(job)}/out"


def job_folder(job: Record) -> str:
    return f"jobs/{job.id}"


def upload_folder(file_id: str) -> str:
    return f"uploads/{file_id}"


def has_input(job: Record) -> bool:
    return not job.is_erased and (job.storage == "full" or job.status not in ENDED)


def has_output(job: Record) -> bool:
    return not job.is_erased and job.storage == "full"


def has_table(job: Record) -> bool:
    return job.table_file is not None and has_output(job)


def item_id(job_id: str, position: int, attempt: int) -> str:
    return f"item_{job_id[4:]}_{position}_{attempt}"


def item_position(job: Record, item: str) -> int:
    """The position that one of the job's item ids stands for."""
    position = item.removeprefix(f"item_{job.id[4:]}_").partition("_")[0]
    if not (position.isascii() and position.isdigit() and len(position) < 16 and item.startswith("item_")):
        raise NotFound("item")
    return int(position)


def find_job(conn: Connection, caller: Caller | None, job_id: str) -> Record:
    """A job that the caller may see. The operator, as None, sees all."""
    job = load_job(conn, job_id)
    if job is None or job.status == Status.HIDDEN or (caller and not caller.may_read(job)):
        raise NotFound("job")
    return job


def load_job(conn: Connection, job_id: str) -> Record | None:
    return _JOB_BY_ID.first(conn, id=job_id)


def job_numbered(conn: Connection, number: int) -> Record:
    return _JOB_BY_NUMBER.one(conn, number=number)


def lock_job(conn: Connection, number: int) -> Record:
    return _LOCK_JOB.one(conn, number=number)


def change_job(conn: Connection, job: Record, /, **changes: Any) -> Record:
    return _CHANGE_JOB.one(conn, **changes, number=job.no)


def require_status(job: Record, allowed: Sequence[Status], advice: str) -> None:
    if job.status not in allowed:
        raise Conflict("wrong_job_state", f"This job is {job.status}. {advice}")


@dataclass(frozen=True)
class JobFilter:
    equal: Mapping[str, str | None] = field(default_factory=dict)  # by column name; None matches all
    metadata: Mapping[str, str] = field(default_factory=dict)
    created_after: float | None = None
    created_before: float | None = None


def list_jobs(conn: Connection, caller: Caller | None, only: JobFilter, after: str | None, limit: int) -> list[Record]:
    """Newest first."""
    conditions = [jobs.c.status != Status.HIDDEN]
    conditions += [jobs.c[name] == value for name, value in only.equal.items() if value is not None]
    conditions += [jobs.c.metadata[name].as_string() == value for name, value in only.metadata.items()]
    if caller:
        conditions.append(caller.sees(jobs))
    if only.created_after is not None:
        conditions.append(jobs.c.created_at >= only.created_after)
    if only.created_before is not None:
        conditions.append(jobs.c.created_at < only.created_before)
    if after:
        conditions.append(jobs.c.id < after)
    return list(conn.execute(select(jobs).where(*conditions).order_by(jobs.c.id.desc()).limit(limit)))


def waiting_reasons(conn: Connection, among: Sequence[Record]) -> dict[int, Waiting]:
    """Why each job waits, by job number."""
    numbers = [(job.no,) for job in among if job.status in ACTIVE]
    if not numbers:
        return {}
    found = defaultdict(set)
    for number, reason in _REASONS(conn, numbers):
        found[number].add(reason)
    return {number: next(reason for reason in Waiting if reason in reasons) for number, reasons in found.items()}
