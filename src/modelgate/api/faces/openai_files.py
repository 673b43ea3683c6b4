"""OpenAI's files: uploaded manifests, and each batch's output and error files."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import Field, ValidationError
from sqlalchemy import Connection, false
from ulid import ULID

from modelgate.api.calls import new_router
from modelgate.api.context import AnyKey, Gate, Once, Steps
from modelgate.api.faces.common import (
    Json,
    Shown,
    body_within,
    cursor_page,
    listed_sizes,
    own_body,
    result_file,
    size_of,
    too_large,
)
from modelgate.api.faces.form import Form
from modelgate.api.faces.lines import openai_lines
from modelgate.api.fields import FilePart, Input
from modelgate.api.job_results import download_of, streamed
from modelgate.api.refusals import as_refusal
from modelgate.clock import DAY, HOUR
from modelgate.errors import Outage
from modelgate.files.records import IS_UPLOAD, find_file, list_files
from modelgate.files.retention import delete_file, remove_upload
from modelgate.files.uploads import add_parts, begin_upload, finish_upload, read_upload, store_parts
from modelgate.store.sql import Record

FACE = "openai"
BY_PURPOSE = {"batch": IS_UPLOAD, "batch_output": ~IS_UPLOAD}

LifeSeconds = Annotated[int, Field(ge=HOUR, le=30 * DAY)]

router = new_router("/v1/files", "OpenAI SDK")


class UploadForm(Input):
    filename: FilePart = Field(alias="file")
    purpose: Literal["batch"]
    anchor: Literal["created_at"] = Field("created_at", alias="expires_after[anchor]")
    seconds: LifeSeconds | None = Field(None, alias="expires_after[seconds]")


FORM_FIELDS = [field.alias or name for name, field in UploadForm.model_fields.items()]


@router.post("", openapi_extra=own_body("multipart/form-data", UploadForm))
async def create_openai_file(gate: Gate, caller: AnyKey, once: Once) -> Any:
    """Stores a manifest. Its lines are checked when a batch is made from it."""
    call, max_bytes, digest = once.call, gate.config.jobs.max_bytes, hashlib.sha256()
    form = Form(call.headers.get("content-type", ""), FORM_FIELDS)
    file = await gate.db.write(begin_upload, caller, FACE, f"file-{str(ULID()).lower()}", gate.clock())

    async def pieces() -> AsyncGenerator[memoryview]:
        async for piece in form.file_pieces(body_within(call, max_bytes, too_large(max_bytes))):
            if once.header:
                digest.update(piece)
            yield piece

    def finish(conn: Connection) -> Shown:
        now = gate.clock()
        add_parts(conn, file, parts, now)
        finish_upload(conn, file, now, fields.seconds, name=fields.filename)
        stored = find_file(conn, caller, FACE, file.id, now)
        return Shown(_view(stored, stored.size))

    reply = None
    try:
        parts = await store_parts(gate, file, pieces())
        fields = UploadForm.model_validate(form.fields)
        digest.update(fields.model_dump_json().encode())
        call.fingerprint_by(digest)
        reply = await once.write(finish)
    except ValidationError as error:
        raise as_refusal(error.errors()) from None
    finally:
        # Refused, or answered with the file that an earlier call stored.
        if reply is None or isinstance(reply, Response):
            with suppress(Outage):
                await remove_upload(gate, file.id)
    return reply


@router.get("")
async def list_openai_files(
    gate: Gate,
    caller: AnyKey,
    purpose: str | None = None,
    after: Annotated[str | None, Query(max_length=200)] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    order: Literal["asc", "desc"] = "desc",
) -> Json:
    only = [BY_PURPOSE.get(purpose, false())] if purpose else []
    files = await gate.db.read(
        list_files, caller, FACE, gate.clock(), after, limit + 1, *only, oldest_first=order == "asc"
    )
    sizes = await listed_sizes(gate, caller, files[:limit], openai_lines)
    return {"object": "list", **cursor_page(list(map(_view, files, sizes)), len(files) > limit)}


@router.get("/{file_id}")
async def get_openai_file(gate: Gate, caller: AnyKey, file_id: str) -> Json:
    file = await gate.db.read(find_file, caller, FACE, file_id, gate.clock())
    return _view(file, await size_of(gate, caller, file, openai_lines))


@router.get("/{file_id}/content", **download_of("application/octet-stream"))
async def download_openai_file(gate: Gate, caller: AnyKey, file_id: str) -> Response:
    file = await gate.db.read(find_file, caller, FACE, file_id, gate.clock())
    pieces = result_file(gate, caller, file, openai_lines) if file.job_id else read_upload(gate, file)
    return await streamed(pieces, "application/octet-stream")


@router.delete("/{file_id}")
async def delete_openai_file(gate: Gate, worker: Steps, caller: AnyKey, file_id: str) -> Json:
    await delete_file(gate, worker, caller, FACE, file_id)
    return {"id": file_id, "object": "file", "deleted": True}


def _view(file: Record, size: int) -> Json:
    return {
        "id": file.id,
        "object": "file",
        "bytes": size,
        "created_at": int(file.made_at),
        "expires_at": file.ends_at and int(file.ends_at),
        "filename": f"{file.job_id}_{file.holds}.jsonl" if file.job_id else file.name,
        "purpose": "batch_output" if file.job_id else "batch",
        "status": "processed",
    }
