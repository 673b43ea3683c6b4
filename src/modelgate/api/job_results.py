"""Reading a job's items, results and costs."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, Literal

import msgspec
from fastapi import Response
from fastapi.responses import StreamingResponse

from modelgate.analytics.export import ExportFormat, Grain, export
from modelgate.analytics.selection import Selection
from modelgate.api.calls import new_router
from modelgate.api.context import AnyKey, Gate, Paged
from modelgate.api.description import schema_of
from modelgate.api.fields import number_after
from modelgate.gateway import Gateway
from modelgate.jobs.records import find_job
from modelgate.jobs.render import pages_by_size
from modelgate.jobs.results import Item, ItemReader, ended_items
from modelgate.providers.base import ErrorClass

router = new_router("/v1/jobs", "Jobs")

JSON_LINES = "application/jsonl"


def download_of(*media_types: str) -> dict[str, Any]:
    """The options of a route that streams its reply."""
    return {"response_class": StreamingResponse, "responses": {200: {"content": {name: {} for name in media_types}}}}


DOWNLOAD = download_of("text/csv", JSON_LINES)

_encoder = msgspec.json.Encoder()


class ItemPage(msgspec.Struct):
    data: list[Item]
    next: str | None


@router.get("/{job_id}/items", responses={200: {"content": {"application/json": {"schema": schema_of(ItemPage)}}}})
async def list_items(
    gate: Gate,
    caller: AnyKey,
    job_id: str,
    paging: Paged,
    status: Literal["pending", "completed", "failed", "expired", "cancelled"] | None = None,
    error_class: ErrorClass | Literal["cancelled"] | None = None,
) -> Response:
    """In manifest order, each by its last attempt."""
    reader = ItemReader(gate, await gate.db.read(find_job, caller, job_id), caller.customer_id is not None)
    rows = await gate.db.read(reader.rows_with, number_after(paging), paging.probe, status, error_class)
    shown = rows[: paging.limit]

    async def page() -> AsyncGenerator[bytes]:
        opening = b'{"data":['
        for part in pages_by_size(shown):
            yield opening + _encoder.encode(await reader.stored_items(part))[1:-1]
            opening = b","
        cursor = _encoder.encode(str(shown[-1].position) if len(rows) > len(shown) else None)
        yield (b"" if shown else opening) + b'],"next":%b}' % cursor

    return await streamed(page(), "application/json")


@router.get(
    "/{job_id}/results",
    response_class=StreamingResponse,
    responses={200: {"content": {JSON_LINES: {"x-line-schema": schema_of(Item)}}}},
)
async def download_results(gate: Gate, caller: AnyKey, job_id: str, include_retries: bool = False) -> Response:
    """One line for each item that has ended, in manifest order. `include_retries` folds in later retry jobs."""
    job = await gate.db.read(find_job, caller, job_id)

    async def lines() -> AsyncGenerator[bytes]:
        async with aclosing(ended_items(gate, caller, job, include_retries)) as pages:
            async for items in pages:
                yield _encoder.encode_lines(items)

    return await streamed(lines(), JSON_LINES)


@router.get("/{job_id}/usage", **DOWNLOAD)
async def download_usage(gate: Gate, caller: AnyKey, job_id: str, format: ExportFormat = "csv") -> Response:
    """One cost record for each item that has ended. They add up to the job's settled cost."""
    job = await gate.db.read(find_job, caller, job_id)
    return await export_response(gate, Selection(caller, equal={"job_id": job.id}), "item", format)


async def export_response(gate: Gateway, chosen: Selection, by: Grain, form: ExportFormat) -> Response:
    return await streamed(export(gate, chosen, by, form), JSON_LINES if form == "jsonl" else "text/csv")


async def streamed(pieces: AsyncGenerator[bytes], media_type: str) -> Response:
    """The first piece is made before the reply begins, so that an outage is a 503 and not a broken 200."""
    first = await anext(pieces, b"")

    async def all_pieces() -> AsyncIterator[bytes]:
        async with aclosing(pieces):
            yield first
            async for piece in pieces:
                yield piece

    return StreamingResponse(all_pieces(), media_type=media_type)
