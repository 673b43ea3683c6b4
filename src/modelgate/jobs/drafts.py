"""Making, filling, editing, submitting and dropping drafts."""

from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from sqlalchemy import Connection, delete, insert

from modelgate.accounts.access import Caller, Owner, Policy
from modelgate.errors import Invalid, NotFound, Outage
from modelgate.gateway import Gateway
from modelgate.ids import new_id
from modelgate.jobs.deadline import require_reachable
from modelgate.jobs.editing import Reply, editing
from modelgate.jobs.intake import delete_copies, delete_items, take_in, undo_append
from modelgate.jobs.manifest import Chunk
from modelgate.jobs.quote import quote_job
from modelgate.jobs.records import change_job, find_job, item_position, job_folder, load_job, require_status
from modelgate.jobs.reuse import copy_answers
from modelgate.jobs.states import Status
from modelgate.jobs.submit import submit_quoted
from modelgate.jobs.tables import items, jobs
from modelgate.jobs.tallies import counting_refusals
from modelgate.money import markup_factor
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease

T = TypeVar("T")

_ADD_JOB = insert(jobs).returning(jobs)


async def create_job(
    gate: Gateway,
    caller: Caller,
    options: Mapping[str, Any],
    chunks: AsyncIterable[Chunk] | None,
    submit: bool,
    reply: Reply[T],
) -> T:
    """Make a draft, with its first items and its submission if asked. A refusal leaves no job behind."""
    async with new_job(gate, caller, options, chunks) as (lease, job):
        if submit:
            return await quote_and_submit(gate, lease, caller, job, reply)
        return await lease.write(lambda conn: reply(conn, change_job(conn, job, status=Status.DRAFT)))


@asynccontextmanager
async def new_job(
    gate: Gateway, caller: Caller, options: Mapping[str, Any], chunks: AsyncIterable[Chunk] | None
) -> AsyncIterator[tuple[Lease, Record]]:
    """A hidden job that holds the lines. It is removed again unless the block gives it another status."""
    job_id = new_id("job")
    async with editing(gate, job_id) as lease:
        job, policy = await lease.write(_insert_job, caller, job_id, options, gate.clock())
        try:
            if chunks is not None:
                appended = await take_in(gate, lease, job, policy, chunks)
                job = await lease.write(appended.commit, job, gate.clock())
            yield lease, job
        except Exception:
            with suppress(Outage):
                await tidy(gate, lease)
            raise


async def append_items(gate: Gateway, caller: Caller, job_id: str, chunks: AsyncIterable[Chunk], reply: Reply[T]) -> T:
    async with _editing_draft(gate, caller, job_id) as (lease, job):
        policy = await gate.db.read(Policy.load, caller.taking_over(Owner.of(job)))
        policy.require_active()
        try:
            appended = await take_in(gate, lease, job, policy, chunks)
            return await lease.write(lambda conn: reply(conn, appended.commit(conn, job, gate.clock())))
        except Exception:
            with suppress(Outage):
                await tidy(gate, lease)
            raise


async def submit_draft(gate: Gateway, caller: Caller, job_id: str, reply: Reply[T]) -> T:
    async with _editing_draft(gate, caller, job_id) as (lease, job):
        return await quote_and_submit(gate, lease, caller, job, reply)


async def quote_and_submit(gate: Gateway, lease: Lease, caller: Caller, job: Record, reply: Reply[T]) -> T:
    # The quote reads every item, so it is made outside the transaction that locks the tenant.
    async with counting_refusals(gate, job):
        quote = await gate.db.read(quote_job, gate, job, caller.taking_over(Owner.of(job)))
    await copy_answers(gate, lease, caller, job, quote)
    return await lease.write(lambda conn: reply(conn, submit_quoted(conn, caller, job, quote, gate.clock())))


async def delete_item(gate: Gateway, caller: Caller, job_id: str, item_id: str) -> None:
    def remove(conn: Connection, job: Record) -> None:
        that_item = (items.c.job == job.no, items.c.position == item_position(job, item_id))
        size = conn.scalar(delete(items).where(*that_item).returning(items.c.length))
        if size is None:
            raise NotFound("item")
        rest = {"submitted": job.submitted - 1, "manifest_bytes": job.manifest_bytes - size}
        change_job(conn, job, **rest, touched_at=gate.clock())

    async with _editing_draft(gate, caller, job_id) as (lease, job):
        await lease.write(remove, job)


async def delete_draft(gate: Gateway, caller: Caller, job_id: str) -> None:
    async with _editing_draft(gate, caller, job_id) as (lease, job):
        await drop_draft(gate, lease, job)


async def drop_draft(gate: Gateway, lease: Lease, job: Record) -> None:
    await lease.write(change_job, job, status=Status.HIDDEN)
    await tidy(gate, lease)


async def tidy(gate: Gateway, lease: Lease) -> Record | None:
    """Remove what an unfinished call left of the leased job. Returns the job, unless nothing of it is to stay."""
    job = await gate.db.read(load_job, lease.ref)
    if job is None or job.status != Status.HIDDEN:
        return job and await undo_append(gate, lease, job)
    await delete_items(lease, job, after=0)
    await delete_copies(lease, job)
    await gate.blobs.delete_folder(job_folder(job))
    await lease.write(lambda conn: conn.execute(delete(jobs).where(jobs.c.no == job.no)))
    return None


def require_draft(job: Record) -> None:
    require_status(job, [Status.DRAFT], "Only a draft can be changed, quoted or submitted.")


@asynccontextmanager
async def _editing_draft(gate: Gateway, caller: Caller, job_id: str) -> AsyncIterator[tuple[Lease, Record]]:
    require_draft(await gate.db.read(find_job, caller, job_id))
    async with editing(gate, job_id) as lease:
        job = await tidy(gate, lease)
        if job is None:
            raise NotFound("job")
        require_draft(job)
        yield lease, job


def _insert_job(
    conn: Connection, caller: Caller, job_id: str, options: Mapping[str, Any], now: float
) -> tuple[Record, Policy]:
    owner = caller.owner_of_new_work(conn, options.get("project_id"), options.get("customer_id"))
    policy = Policy.load(conn, owner)
    policy.require_active()
    values = {**options, **owner.columns, "storage": options.get("storage") or policy.tenant.storage}
    if policy.tenant.storage == "metadata" and values["storage"] == "full":
        raise Invalid("storage_not_allowed", "A job's storage can only be stricter than its account's.", "storage")
    if (options.get("expires_at") or float("inf")) <= now:
        raise Invalid("expires_at_passed", "expires_at must be in the future.", "expires_at")
    require_reachable(options.get("finish_by"), options.get("expires_at"), now)
    if caller.customer_id and options.get("max_cost"):
        # A customer states it in its own price; the job keeps every amount in the tenant's.
        values["max_cost"] = options["max_cost"] // markup_factor(policy.customer_markup_percent)
    values |= {"id": job_id, "status": Status.HIDDEN, "created_at": now, "touched_at": now}
    return conn.execute(_ADD_JOB, values).one(), policy
