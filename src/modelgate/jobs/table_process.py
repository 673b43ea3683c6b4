"""Runs table work in a child process, where a tenant's template or file can neither stall nor swell the gateway."""

import asyncio
import errno
import math
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import BinaryIO
from weakref import WeakValueDictionary

import msgspec
import structlog

from modelgate.errors import TooLarge
from modelgate.gateway import Gateway
from modelgate.jobs.states import ENDED
from modelgate.sheets.child import OUT_OF_ROOM, OVER_LIMIT, Report, Task
from modelgate.sheets.plan import BadTable, Format, Plan
from modelgate.store.sql import Record

MAX_CHILDREN = 2
# So many bytes of each earn the child its CPU time again.
TABLE_BYTES_A_SHARE = 2_000_000
RESULT_BYTES_A_SHARE = 20_000_000

# By tenant, and under None for all of them. An entry lasts while someone holds it or waits for it.
_turns: WeakValueDictionary[str | None, asyncio.Semaphore] = WeakValueDictionary()

log = structlog.get_logger()


@asynccontextmanager
async def turn(tenant_id: str) -> AsyncIterator[None]:
    """One at a time for each tenant, so that none can take every place."""
    own = _turns.setdefault(tenant_id, asyncio.Semaphore())
    shared = _turns.setdefault(None, asyncio.Semaphore(MAX_CHILDREN))
    async with own, shared:
        yield


async def run_task(
    gate: Gateway,
    job: Record,
    plan: Plan,
    table: BinaryIO,
    out: BinaryIO,
    results: BinaryIO | None = None,
    form: Format | None = None,
) -> list[str]:
    """Writes the table's manifest to `out`, or with `results` the answered table. Returns notes for the user."""
    limits = gate.config.jobs
    shares = 1 + _size(table) / TABLE_BYTES_A_SHARE + (_size(results) / RESULT_BYTES_A_SHARE if results else 0)
    task = Task(
        plan,
        job.endpoint,
        table.fileno(),
        out.fileno(),
        results.fileno() if results else None,
        form,
        has_ended=job.status in ENDED,
        cpu_seconds=math.ceil(limits.table_cpu_seconds * shares),
        memory_bytes=limits.table_memory_bytes,
        file_bytes=limits.max_bytes + (2 * _size(results) if results else 0),
    )
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "modelgate.sheets.child"),
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,  # a traceback may quote the table
        pass_fds=[file.fileno() for file in (table, out, results) if file],
        # None of the gateway's secrets. Arrow's own allocator and BLAS's threads reserve more than the limit allows.
        env={
            "PYTHONPATH": os.pathsep.join(sys.path),
            "TMPDIR": str(gate.scratch),
            "ARROW_DEFAULT_MEMORY_POOL": "system",
            "OPENBLAS_NUM_THREADS": "1",
        },
    )
    try:
        reply, _ = await child.communicate(msgspec.json.encode(task))
    finally:
        with suppress(ProcessLookupError):
            child.kill()
    if status := child.returncode:
        raise _failure(status, task)
    report = msgspec.json.decode(reply, type=Report)
    if report.refusal:
        raise BadTable(*report.refusal)
    return report.notes


def _size(file: BinaryIO) -> int:
    return file.seek(0, os.SEEK_END)


def _failure(status: int, task: Task) -> Exception:
    if status == OUT_OF_ROOM:
        return OSError(errno.ENOSPC, "A table's process could not use the scratch folder.")
    if status == OVER_LIMIT or status < 0:
        allowed = (
            f"{task.cpu_seconds:,} s of CPU, {task.memory_bytes:,} bytes of memory and {task.file_bytes:,} of output"
        )
        advice = "Simplify the template, split the table, or run it from your own machine with modelgate run."
        return TooLarge("table_too_demanding", f"This table and template need more than {allowed}. {advice}", "file")
    log.warning("table_process_failed", status=status)
    return BadTable("The gateway could not work with this table. modelgate run, on your own machine, shows why.")
