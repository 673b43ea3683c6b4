"""Gemini's files: resumable uploads, and each batch's file of responses."""

import secrets
from typing import Annotated, cast

from fastapi import Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy import Connection
from ulid import ULID

from modelgate.api.calls import Call, new_router
from modelgate.api.context import AnyKey, Gate, Once, Steps
from modelgate.api.faces.common import Json, body_within, listed_sizes, own_body, result_file, size_of, too_large
from modelgate.api.faces.gemini_common import FACE, GeminiInput, GeminiPaged, Version, token_page, without_zeros
from modelgate.api.faces.lines import gemini_lines
from modelgate.api.fields import Label
from modelgate.api.job_results import JSON_LINES, download_of, streamed
from modelgate.api.refusals import error_response
from modelgate.clock import rfc3339
from modelgate.errors import Conflict, Invalid, NotFound
from modelgate.files.records import find_file, list_files
from modelgate.files.retention import delete_file, remove_upload
from modelgate.files.uploads import FILE_TASK, add_parts, begin_upload, find_by_secret, finish_upload, store_parts
from modelgate.gateway import Gateway
from modelgate.store.sql import Record
from modelgate.store.tasks import schedule

# Without this header on a reply, the SDK sends its chunk again.
STATUS_HEADER = "x-goog-upload-status"

Size = Annotated[int, Field(ge=0)]

router = new_router("/gemini", "Gemini SDK")


class FileFacts(GeminiInput):
    display_name: Annotated[str, Field(max_length=512)] | None = None
    mime_type: Label | None = None
    size_bytes: Size | None = None


class NewGeminiFile(GeminiInput):
    file: FileFacts = FileFacts()


class Started(BaseModel):
    file_id: str
    secret: str


@router.post("/upload/{version}/files")
async def start_gemini_upload(
    gate: Gate,
    caller: AnyKey,
    once: Once,
    version: Version,
    body: NewGeminiFile | None = None,
    x_goog_upload_command: Annotated[str, Header()] = "",
    x_goog_upload_header_content_length: Annotated[Size | None, Header()] = None,
    x_goog_upload_header_content_type: Annotated[Label | None, Header()] = None,
) -> Response:
    """The reply's `x-goog-upload-url` takes the bytes, with no key, for 24 hours."""
    if x_goog_upload_command.strip().lower() != "start":
        raise Invalid("invalid_request", "Uploads are resumable: begin with X-Goog-Upload-Command: start.")
    facts, max_bytes = (body or NewGeminiFile()).file, gate.config.jobs.max_bytes
    size = facts.size_bytes if x_goog_upload_header_content_length is None else x_goog_upload_header_content_length
    if size and size > max_bytes:
        raise too_large(max_bytes)
    known = {"name": facts.display_name, "mime_type": facts.mime_type or x_goog_upload_header_content_type}

    def begin(conn: Connection) -> Started:
        new = Started(file_id=str(ULID()).lower(), secret=secrets.token_urlsafe(32))
        begin_upload(conn, caller, FACE, new.file_id, gate.clock(), new.secret, **known, declared_size=size)
        return new

    reply = await once.write(begin)
    started = reply if isinstance(reply, Started) else Started.model_validate_json(reply.body)
    # The secret is in the query, which is never logged.
    url = f"{_base_url(once.call)}/upload/{version}/files/{started.file_id}?upload_id={started.secret}"
    return Response(headers={"x-goog-upload-url": url, STATUS_HEADER: "active"})


@router.post("/upload/{version}/files/{file_id}", openapi_extra=own_body("application/octet-stream"))
async def continue_gemini_upload(
    gate: Gate,
    request: Request,
    version: Version,
    file_id: str,
    upload_id: str = "",
    x_goog_upload_command: Annotated[str, Header()] = "",
    x_goog_upload_offset: Annotated[Size | None, Header()] = None,
) -> Response:
    """Takes the commands `upload`, `finalize`, `query` and `cancel`. The URL authorises the call."""
    commands = set(x_goog_upload_command.lower().replace(",", " ").split())
    try:
        file = await gate.db.read(find_by_secret, file_id, upload_id, gate.clock())
        if commands == {"cancel"} and not file.is_whole:
            await remove_upload(gate, file_id)
            return Response(headers={STATUS_HEADER: "cancelled"})
        # A last chunk that is sent again, as its reply was lost, gets the same reply.
        if commands != {"query"} and not (file.is_whole and "finalize" in commands):
            await _take_chunk(gate, cast(Call, request), file, commands, x_goog_upload_offset)
            file = await gate.db.read(find_by_secret, file_id, upload_id, gate.clock())
    except (Invalid, NotFound, Conflict) as refusal:
        response = error_response(request.url.path, refusal.status, refusal.code, refusal.message)
        response.headers[STATUS_HEADER] = "final"
        return response
    headers = {STATUS_HEADER: "final" if file.is_whole else "active", "x-goog-upload-size-received": str(file.size)}
    if not file.is_whole:
        return Response(headers=headers)
    return JSONResponse({"file": _view(request, version, file, file.size)}, headers=headers)


@router.get("/{version}/files")
async def list_gemini_files(
    gate: Gate, caller: AnyKey, request: Request, version: Version, paging: GeminiPaged
) -> Json:
    files = await gate.db.read(list_files, caller, FACE, gate.clock(), paging.after, paging.probe)
    sizes = await listed_sizes(gate, caller, files[: paging.limit], gemini_lines)
    shown = [_view(request, version, file, size) for file, size in zip(files, sizes, strict=False)]
    return token_page("files", shown, len(files) > paging.limit)


@router.get("/download/{version}/files/{file_id}:download", include_in_schema=False)
@router.get("/{version}/files/{file_id}:download", **download_of(JSON_LINES))
async def download_gemini_file(gate: Gate, caller: AnyKey, version: Version, file_id: str) -> Response:
    file = await gate.db.read(find_file, caller, FACE, file_id, gate.clock())
    if not file.job_id:
        raise Invalid("invalid_request", "Only a batch's responses can be downloaded, and not an upload.")
    return await streamed(result_file(gate, caller, file, gemini_lines), JSON_LINES)


@router.get("/{version}/files/{file_id}")
async def get_gemini_file(gate: Gate, caller: AnyKey, request: Request, version: Version, file_id: str) -> Json:
    file = await gate.db.read(find_file, caller, FACE, file_id, gate.clock())
    return _view(request, version, file, await size_of(gate, caller, file, gemini_lines))


@router.delete("/{version}/files/{file_id}")
async def delete_gemini_file(gate: Gate, worker: Steps, caller: AnyKey, version: Version, file_id: str) -> Json:
    await delete_file(gate, worker, caller, FACE, file_id)
    return {}


async def _take_chunk(gate: Gateway, call: Call, file: Record, commands: set[str], offset: int | None) -> None:
    if file.is_whole or not commands or commands - {"upload", "finalize"}:
        raise Invalid("invalid_request", "X-Goog-Upload-Command must be upload or finalize, on an upload that is open.")
    max_bytes = gate.config.jobs.max_bytes if file.declared_size is None else file.declared_size
    if offset is not None and offset != file.size:
        # The SDK sends a chunk again if it had no reply, though the first try may have been stored.
        if commands == {"upload"} and offset + int(call.headers.get("content-length", 0)) == file.size:
            return
        raise Invalid("wrong_offset", f"X-Goog-Upload-Offset must be {file.size}, the number of bytes received.")
    too_many = Invalid("wrong_size", f"This upload may have at most {max_bytes:,} bytes.")
    parts = await store_parts(gate, file, body_within(call, max_bytes - file.size, too_many))
    size = file.size + sum(part.length for part in parts)
    if "finalize" in commands and file.declared_size not in (None, size):
        raise Invalid("wrong_size", f"This upload was to have {max_bytes:,} bytes, and has {size:,}.")

    def commit(conn: Connection) -> None:
        add_parts(conn, file, parts, gate.clock())
        if "finalize" in commands:
            finish_upload(conn, file, gate.clock())

    try:
        await gate.db.write(commit)
    except Conflict:
        # If the upload was removed meanwhile, its task now removes these parts too.
        await gate.db.write(schedule, FILE_TASK, [file.id], gate.clock())
        raise


def _base_url(request: Request) -> str:
    """This face's address as the caller reached it. It is told to that caller alone, so the headers can be trusted."""

    def forwarded(name: str, otherwise: str) -> str:
        return request.headers.get(f"x-forwarded-{name}", otherwise).partition(",")[0].strip()

    scheme, host = forwarded("proto", request.url.scheme), forwarded("host", request.url.netloc)
    return f"{scheme}://{host}{forwarded('prefix', '').rstrip('/')}/gemini"


def _view(request: Request, version: str, file: Record, size: int) -> Json:
    uri = f"{_base_url(request)}/{version}/files/{file.id}"
    fields = {
        "name": f"files/{file.id}",
        "displayName": file.name,
        "mimeType": file.mime_type or JSON_LINES,
        "sizeBytes": str(size),
        "createTime": rfc3339(file.made_at),
        "updateTime": rfc3339(file.made_at),
        "expirationTime": file.ends_at and rfc3339(file.ends_at),
        "uri": uri,
        "downloadUri": file.job_id and f"{uri}:download?alt=media",
        "state": "ACTIVE",
        "source": "GENERATED" if file.job_id else "UPLOADED",
    }
    return without_zeros(fields)
