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
from modelgate.store.sql import Record

# Built once: every step runs these, and building a statement over so many columns costs more than running it.
_JOB_BY_ID = select(jobs).where(jobs.c.id == bindparam("id"))
JOB_BY_NUMBER = select(jobs).where(jobs.c.no == bindparam("number"))
_LOCK_JOB = JOB_BY_NUMBER.with_for_update(key_share=True)
_CHANGE_JOB = update(jobs).where(jobs.c.no == bindparam("number")).returning(jobs)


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
    query = select(jobs).where(jobs.c.id == job_id, jobs.c.status != Status.HIDDEN)
    job = conn.execute(query.where(caller.sees(jobs)) if caller else query).first()
    if job is None:
        raise NotFound("job")
    return job


def load_job(conn: Connection, job_id: str) -> Record | None:
    return conn.execute(_JOB_BY_ID, {"id": job_id}).first()


def lock_job(conn: Connection, number: int) -> Record:
    return conn.execute(_LOCK_JOB, {"number": number}).one()


def change_job(conn: Connection, job: Record, /, **changes: Any) -> Record:
    return conn.execute(_CHANGE_JOB, {**changes, "number": job.no}).one()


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
    numbers = [job.no for job in among if job.status in ACTIVE]
    if not numbers:
        return {}
    query = select(batches.c.job, batches.c.waiting_reason).distinct()
    found = defaultdict(set)
    for number, reason in conn.execute(query.where(batches.c.job.in_(numbers), batches.c.waiting_reason.is_not(None))):
        found[number].add(reason)
    return {number: next(reason for reason in Waiting if reason in reasons) for number, reasons in found.items()}
