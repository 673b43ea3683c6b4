"""What the three faces share."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from pydantic import BaseModel, RootModel
from sqlalchemy import ColumnElement

from modelgate.accounts.access import Caller
from modelgate.api.calls import Call
from modelgate.api.context import Idempotency
from modelgate.api.description import BYTES, OBJECT, schema_of
from modelgate.errors import Invalid, Outage, Refusal, TooLarge
from modelgate.files.batches import find_batch
from modelgate.files.records import OUTCOMES_IN, change_file
from modelgate.files.uploads import read_upload
from modelgate.gateway import Gateway
from modelgate.jobs.cancel import end_unsent, request_cancel
from modelgate.jobs.editing import Reply
from modelgate.jobs.manifest import Chunk, chunks_of_stream
from modelgate.jobs.records import find_job
from modelgate.jobs.results import Item, ended_items
from modelgate.store.sql import Record
from modelgate.store.worker import Worker

Json = dict[str, Any]
Shown = RootModel[Json]
# Writes some items as JSON Lines, in one SDK's form.
Lines = Callable[[list[Item]], bytes]

# A list measures result files of this many items at most, so that it stays quick.
MAX_ITEMS_MEASURED = 20_000


def own_body(media_type: str, shape: type[BaseModel] | None = None) -> Json:
    """Describes a body that the endpoint reads for itself."""
    schema = schema_of(shape) if shape else OBJECT if media_type == "application/json" else BYTES
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def remembered(once: Idempotency, view: Callable[[Record], Json]) -> Reply[Shown]:
    return lambda conn, row: once.remember(conn, Shown(view(row)))


def cursor_page(shown: list[Json], has_more: bool) -> Json:
    """A list as OpenAI and Anthropic page it."""
    first, last = (shown[0]["id"], shown[-1]["id"]) if shown else (None, None)
    return {"data": shown, "first_id": first, "last_id": last, "has_more": has_more}


def ulid_in(batch_id: str, prefix: str) -> str:
    """Empty, and so unknown, if the id is of another form."""
    return batch_id[len(prefix) :] if batch_id.startswith(prefix) else ""


def cursor_in(batch_id: str | None, prefix: str, field: str) -> str | None:
    if batch_id and not ulid_in(batch_id, prefix):
        raise Invalid("invalid_cursor", f"{field} must be the id of a batch.", field)
    return batch_id and ulid_in(batch_id, prefix)


def too_large(max_bytes: int) -> TooLarge:
    return TooLarge("job_too_large", f"A job, and so its file or request, may have at most {max_bytes:,} bytes.")


async def body_within(call: Call, max_bytes: int, refusal: Exception) -> AsyncGenerator[bytes]:
    if int(call.headers.get("content-length", 0)) > max_bytes:
        raise refusal
    async for piece in call.stream():
        max_bytes -= len(piece)
        if max_bytes < 0:
            raise refusal
        yield piece


def manifest_in(gate: Gateway, file: Record, field: str) -> AsyncIterable[Chunk]:
    if file.job_id:
        raise Invalid("invalid_request", "This file holds a batch's results. Name a file that you uploaded.", field)
    return chunks_of_stream(read_upload(gate, file), gate.config.jobs.max_line_bytes)


@contextmanager
def naming_the_line(place: Callable[[int, str], str]) -> Iterator[None]:
    """Heads a refused manifest with where its first problem is, given that line and field, in the SDK's own terms."""
    try:
        yield
    except Refusal as refusal:
        if problems := refusal.details.get("problems"):
            refusal.field = place(problems[0].line, problems[0].field or "").rstrip(".,: ")
        raise


async def cancel_batch(gate: Gateway, worker: Worker, caller: Caller, face: str, ulid: str) -> Record:
    batch = await find_batch(gate, caller, face, ulid)
    await end_unsent(gate, worker, await gate.db.write(request_cancel, caller, batch.id, gate.clock()))
    return await find_batch(gate, caller, face, ulid)


async def result_lines(
    gate: Gateway, caller: Caller, job: Record, lines: Lines, *only: ColumnElement[bool]
) -> AsyncGenerator[bytes]:
    async with aclosing(ended_items(gate, caller, job, False, *only)) as pages:
        async for items in pages:
            yield lines(items)


async def result_file(gate: Gateway, caller: Caller, file: Record, lines: Lines) -> AsyncGenerator[bytes]:
    """Its size is learnt on the way."""
    job, size = await gate.db.read(find_job, caller, file.job_id), 0
    async with aclosing(result_lines(gate, caller, job, lines, *OUTCOMES_IN[file.holds])) as pieces:
        async for piece in pieces:
            size += len(piece)
            yield piece
    if size != file.size:
        with suppress(Outage):
            await gate.db.write(change_file, file.id, size=size)


async def size_of(gate: Gateway, caller: Caller, file: Record, lines: Lines) -> int:
    if file.size is not None:
        return int(file.size)
    return sum([len(piece) async for piece in result_file(gate, caller, file, lines)])


async def listed_sizes(gate: Gateway, caller: Caller, files: Sequence[Record], lines: Lines) -> list[int]:
    """0 for a result file that has not been read yet, and cannot be read quickly now."""
    sizes, items_left = [], MAX_ITEMS_MEASURED
    for file in files:
        size = file.size or 0
        if file.size is None and file.submitted <= items_left:
            items_left -= file.submitted
            with suppress(Outage):
                size = await size_of(gate, caller, file, lines)
        sizes.append(size)
    return sizes
