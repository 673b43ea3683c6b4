"""Stores an append, chunk by chunk. Its rows count only once the last transaction says so: all or nothing."""

from collections.abc import AsyncIterable
from dataclasses import dataclass

from sqlalchemy import Connection, Table, delete, select

from modelgate.accounts.access import Policy
from modelgate.errors import Problem, TooLarge
from modelgate.gateway import Gateway
from modelgate.jobs.manifest import Chunk
from modelgate.jobs.preflight import ITEM_COLUMNS, MAX_PROBLEMS, Preflight, refusal
from modelgate.jobs.records import change_job, input_folder, output_folder
from modelgate.jobs.tables import items, reused_answers
from modelgate.jobs.tallies import counting_refusals
from modelgate.jobs.unique_ids import repeated_ids
from modelgate.store.rows import insert_many
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease, if_lease_lost

DELETE_ROWS = 10_000


@dataclass
class Appended:
    last_position: int
    items: int = 0
    size: int = 0

    def commit(self, conn: Connection, job: Record, now: float) -> Record:
        return change_job(
            conn,
            job,
            appending=None,
            last_position=self.last_position,
            submitted=job.submitted + self.items,
            manifest_bytes=job.manifest_bytes + self.size,
            touched_at=now,
        )


async def take_in(gate: Gateway, lease: Lease, job: Record, policy: Policy, chunks: AsyncIterable[Chunk]) -> Appended:
    """Check and store every line, or raise a refusal that names the bad ones. The caller commits or undoes."""
    await lease.write(change_job, job, appending=lease.fence)
    async with counting_refusals(gate, job) as models:
        return await _store(gate, lease, job, policy, chunks, models)


async def _store(
    gate: Gateway, lease: Lease, job: Record, policy: Policy, chunks: AsyncIterable[Chunk], models: dict[int, str]
) -> Appended:
    preflight = Preflight(gate, job, policy)
    appended = Appended(job.last_position)
    problems: list[Problem] = []
    async for chunk in chunks:
        checked = await gate.off_loop(preflight.check, chunk)
        problems += checked.problems
        models |= checked.models
        appended.items += len(checked.rows)
        appended.size += checked.size
        require_within_limits(gate, job.submitted + appended.items, job.manifest_bytes + appended.size)
        if checked.rows:
            appended.last_position = checked.rows[-1][0]
            blob = f"{lease.fence}/{appended.last_position}"
            path = f"{input_folder(job)}/{blob}"
            # After a problem, rows are still stored, so that repeated ids are reported with the rest.
            if not problems:
                await gate.blobs.put(path, checked.requests)
            async with if_lease_lost(gate.blobs.delete, path):
                shared = {"job": job.no, "attempt": 1, "blob": blob}
                await lease.write_page(insert_many, items, shared, ITEM_COLUMNS, checked.rows)
        del checked  # or it stays in memory beside the next chunk
        if len(problems) >= MAX_PROBLEMS:
            break
    if problems := problems + await repeated_ids(gate, lease, job):
        raise refusal(problems)
    return appended


def require_within_limits(gate: Gateway, count: int, size: int) -> None:
    limits = gate.config.jobs
    if count > limits.max_items:
        raise TooLarge("job_too_large", f"A job may have at most {limits.max_items:,} items.", "items")
    if size > limits.max_bytes:
        raise TooLarge("job_too_large", f"A job may have at most {limits.max_bytes:,} bytes.", "items")


async def undo_append(gate: Gateway, lease: Lease, job: Record) -> Record:
    """Remove what an append, or a submit's copying of answers, has left unfinished."""
    if not job.appending:
        return job
    await delete_items(lease, job, after=job.last_position)
    await gate.blobs.delete_folder(f"{input_folder(job)}/{job.appending}")
    if job.reuse:
        await delete_copies(lease, job)
        await gate.blobs.delete_folder(f"{output_folder(job)}/{job.appending}")
    return await lease.write(change_job, job, appending=None)


async def delete_copies(lease: Lease, job: Record) -> None:
    if job.reuse:
        await delete_items(lease, job, after=0, table=reused_answers)


async def delete_items(lease: Lease, job: Record, after: int, table: Table = items) -> None:
    """In short transactions, so that other writers are not kept waiting."""
    later = (table.c.job == job.no, table.c.position > after)
    some = select(table.c.position).where(*later).order_by(table.c.position).limit(DELETE_ROWS).subquery()
    bound = select(some.c.position).order_by(some.c.position.desc()).limit(1).scalar_subquery()
    while await lease.write(lambda conn: conn.execute(delete(table).where(*later, table.c.position <= bound)).rowcount):
        pass
