"""A batch is a job that was made through an SDK, with what that SDK needs to see it as its own."""

from collections.abc import AsyncIterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Connection, Select, func, insert, select, update

from modelgate.accounts.access import Caller, Owner
from modelgate.accounts.tenants import get_tenant
from modelgate.clock import DAY
from modelgate.errors import NotFound, Problem
from modelgate.files.records import IS_ANSWERED, change_file
from modelgate.files.tables import Holds, files, sdk_batches
from modelgate.gateway import Gateway
from modelgate.jobs.drafts import new_job, quote_and_submit
from modelgate.jobs.editing import Reply
from modelgate.jobs.finish import report_end
from modelgate.jobs.manifest import Chunk
from modelgate.jobs.records import change_job, job_folder
from modelgate.jobs.retention import erase_upload
from modelgate.jobs.states import ENDED, Status
from modelgate.jobs.tables import jobs, outcomes
from modelgate.store.lookups import Lookup
from modelgate.store.sql import Record, total

T = TypeVar("T")

MAX_ATTEMPTS = 3
LABELS_BLOB = "labels"

_BATCHES: Select[*tuple[Any, ...]] = select(jobs, sdk_batches).select_from(Lookup(jobs, sdk_batches))


@dataclass(frozen=True)
class NewBatch:
    face: str
    options: Mapping[str, Any]  # the job's
    details: Mapping[str, Any] = field(default_factory=dict)
    upload: Record | None = None
    # The form of each result file's id, with a place for the batch's ULID.
    result_files: Mapping[Holds, str] = field(default_factory=dict)
    result_seconds: int | None = None
    labels: bytes = b""  # the caller's own, for each item. They are kept with the job's content, and erased with it.

    @property
    def job_options(self) -> dict[str, Any]:
        input_file_id = self.upload.id if self.upload else None
        return {"metadata": {}, "max_attempts": MAX_ATTEMPTS, "input_file_id": input_file_id, **self.options}


def ulid_of(job: Record) -> str:
    """What a job's id has in common with the ids that the SDKs see."""
    return str(job.id.removeprefix("job_"))


async def start_batch(gate: Gateway, caller: Caller, new: NewBatch, chunks: AsyncIterable[Chunk], reply: Reply[T]) -> T:
    """`reply` is given the batch. A refusal leaves nothing behind."""

    def record(conn: Connection, job: Record) -> T:
        for holds, id_form in new.result_files.items():
            facts = {"face": new.face, "holds": holds, "life_seconds": new.result_seconds, "created_at": job.created_at}
            file_id = id_form.format(ulid_of(job).lower())
            conn.execute(insert(files).values(**Owner.of(job).columns, **facts, id=file_id, job_id=job.id))
        return reply(conn, _add_batch(conn, new, job))

    async with new_job(gate, caller, new.job_options, chunks) as (lease, job):
        if new.labels:
            await gate.blobs.put(f"{job_folder(job)}/{LABELS_BLOB}", new.labels)
        return await quote_and_submit(gate, lease, caller, job, record)


async def fail_batch(gate: Gateway, caller: Caller, new: NewBatch, problems: Sequence[Problem], reply: Reply[T]) -> T:
    """Record a refused manifest as a failed job with no items, for which nothing was ever held."""

    def record(conn: Connection, job: Record) -> T:
        now = gate.clock()
        delete_at = now + get_tenant(conn, job.tenant_id).retention_days * DAY
        job = change_job(conn, job, status=Status.FAILED, has_fault=True, completed_at=now, delete_at=delete_at)
        report_end(conn, job, now)
        return reply(conn, _add_batch(conn, new, job, msgspec.to_builtins(problems)))

    async with new_job(gate, caller, new.job_options, None) as (lease, job):
        answer = await lease.write(record, job)
    if job.storage == "metadata":
        await erase_upload(gate, job)
    return answer


async def find_batch(gate: Gateway, caller: Caller, face: str, ulid: str) -> Record:
    found = await _read(gate, caller, face, _BATCHES.where(jobs.c.id == f"job_{ulid}"))
    if not found:
        raise NotFound("batch")
    return found[0]


async def list_batches(
    gate: Gateway, caller: Caller, face: str, after: str | None, limit: int, oldest_first: bool = False
) -> Sequence[Record]:
    """Those that follow the ULID `after`."""
    query = _BATCHES.order_by(jobs.c.id if oldest_first else jobs.c.id.desc()).limit(limit)
    if after:
        query = query.where(jobs.c.id > f"job_{after}" if oldest_first else jobs.c.id < f"job_{after}")
    return await _read(gate, caller, face, query)


async def read_labels(gate: Gateway, batch: Record) -> bytes:
    return (await gate.blobs.read(job_folder(batch), [(LABELS_BLOB, 0, batch.details["label_bytes"])]))[0]


def answer_counts(batch: Record) -> tuple[int, int]:
    """How many items have an answer, and how many have ended without one."""
    if batch.totals:
        return batch.totals["answered"], batch.submitted - batch.totals["answered"]
    # Some safety blocks have an answer and some have none. They are counted at the end, so that no count ever falls.
    return batch.completed, batch.failed + batch.expired + batch.cancelled - batch.error_counts.get("safety", 0)


def _add_batch(conn: Connection, new: NewBatch, job: Record, problems: Any = None) -> Record:
    details = {**new.details, "label_bytes": len(new.labels)}
    conn.execute(insert(sdk_batches).values(job_id=job.id, face=new.face, details=details, problems=problems))
    if upload := new.upload:
        change_file(conn, upload.id, expires_at=upload.life_seconds and upload.created_at + upload.life_seconds)
    return conn.execute(_BATCHES.where(jobs.c.id == job.id)).one()


async def _read(gate: Gateway, caller: Caller, face: str, query: Select[*tuple[Any, ...]]) -> Sequence[Record]:
    """Each batch that has ended comes with its totals."""
    query = query.where(caller.sees(jobs), sdk_batches.c.face == face)
    while True:
        found = await gate.db.read(lambda conn: conn.execute(query).all())
        unsummed = [batch for batch in found if batch.status in ENDED and batch.totals is None]
        if not unsummed:
            return found
        await gate.db.write(_keep_totals, await gate.db.read(_sum_outcomes, unsummed))


def _sum_outcomes(conn: Connection, batches: Sequence[Record]) -> dict[str, dict[str, int]]:
    tokens = (
        total(outcomes.c[name]).label(name) for name in ("input", "cache_read", "cache_write", "output", "reasoning")
    )
    sums = select(func.count().label("answered"), *tokens).where(IS_ANSWERED)
    return {batch.id: conn.execute(sums.where(outcomes.c.job == batch.no)).one()._asdict() for batch in batches}


def _keep_totals(conn: Connection, totals: dict[str, dict[str, int]]) -> None:
    for job_id in sorted(totals):
        conn.execute(update(sdk_batches).where(sdk_batches.c.job_id == job_id).values(totals=totals[job_id]))
