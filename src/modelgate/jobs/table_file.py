"""A job made from an uploaded table: storing the table beside its prompts, and giving it back with the answers."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any, BinaryIO, TypeVar

import msgspec
from sqlalchemy import Connection

from modelgate.accounts.access import Caller
from modelgate.errors import Conflict
from modelgate.gateway import Gateway
from modelgate.jobs.drafts import append_items, require_draft
from modelgate.jobs.editing import Reply
from modelgate.jobs.manifest import Chunk, chunks_of_stream
from modelgate.jobs.records import change_job, find_job, has_table, input_folder
from modelgate.jobs.results import ended_items
from modelgate.jobs.table_process import run_task, turn
from modelgate.sheets.plan import Format, Plan, output_format
from modelgate.store.sql import Record

T = TypeVar("T")

PART_BYTES = 4_000_000


def require_empty_draft(job: Record) -> None:
    require_draft(job)
    if job.submitted:
        raise Conflict("draft_not_empty", "A table goes into a draft that has no items yet.")


async def make_manifest(gate: Gateway, job: Record, table: BinaryIO, plan: Plan, manifest: BinaryIO) -> list[str]:
    """Returns what the user should know of how the table was read."""
    output_format(None, plan, job.endpoint)
    async with turn(job.tenant_id):
        return await run_task(gate, job, plan, table, manifest)


async def append_table(
    gate: Gateway, caller: Caller, job_id: str, table: BinaryIO, plan: Plan, manifest: BinaryIO, reply: Reply[T]
) -> T:
    stored: dict[str, Any] = {}

    async def chunks() -> AsyncIterator[Chunk]:
        # This runs inside the append, under its lease. What is put in the append's folder stays or goes with it.
        job = await gate.db.read(find_job, caller, job_id)
        require_empty_draft(job)
        async for chunk in chunks_of_stream(pieces_of(gate, manifest), gate.config.jobs.max_line_bytes):
            yield chunk
        # Under `metadata` it would be erased as the job ends, before anyone could download it.
        if job.storage == "full":
            stored.update(await _store(gate, job, table, plan))

    def commit(conn: Connection, job: Record) -> T:
        return reply(conn, change_job(conn, job, table_file=stored) if stored else job)

    return await append_items(gate, caller, job_id, chunks(), commit)


async def write_answered(gate: Gateway, caller: Caller, job: Record, asked: Format | None, out: BinaryIO) -> Format:
    """The table as the job and its retries have answered it so far."""
    if not has_table(job):
        why = "it was not made from an uploaded table, its storage is metadata, or its content was erased"
        raise Conflict("table_not_stored", f"This job has no table: {why}.")
    folder, stored = input_folder(job), job.table_file
    (encoded_plan,) = await gate.blobs.read(folder, [stored["plan"]])
    plan = msgspec.json.decode(encoded_plan, type=Plan)
    form = output_format(asked, plan, job.endpoint)
    encode_lines = msgspec.json.Encoder().encode_lines
    async with turn(job.tenant_id):
        with gate.scratch_file() as table, gate.scratch_file() as results:
            for part in stored["parts"]:
                await gate.off_loop(table.writelines, await gate.blobs.read(folder, [part]))
            async with aclosing(ended_items(gate, caller, job, include_retries=True)) as pages:
                async for items in pages:
                    await gate.off_loop(results.write, encode_lines(items))
            await run_task(gate, job, plan, table, out, results, form)
    return form


async def pieces_of(gate: Gateway, file: BinaryIO) -> AsyncIterator[bytes]:
    file.seek(0)
    while piece := await gate.off_loop(file.read, PART_BYTES):
        yield piece


async def _store(gate: Gateway, job: Record, table: BinaryIO, plan: Plan) -> dict[str, Any]:
    """The plan holds the prompt, so it is content too, and the job's row only points at it."""

    async def put(name: str, content: bytes) -> tuple[str, int, int]:
        await gate.blobs.put(f"{input_folder(job)}/{job.appending}/{name}", content)
        return f"{job.appending}/{name}", 0, len(content)

    parts: list[tuple[str, int, int]] = []
    async for piece in pieces_of(gate, table):
        parts.append(await put(f"table-{len(parts)}", piece))
    return {"format": plan.format, "plan": await put("table-plan", msgspec.json.encode(plan)), "parts": parts}
