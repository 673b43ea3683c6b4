"""Gemini's files: the resumable upload, and result files that can only be downloaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web

from modelgate.sandbox.files import File, download, spool
from modelgate.sandbox.gemini.proto import Message, reader, without_zeros
from modelgate.sandbox.provider import DAY, Provider, Route
from modelgate.sandbox.records import exceeds
from modelgate.sandbox.wire import ApiError, Json, Stream, ids_after, json_reply, page_size, rfc3339

VERSION = "/{version:v1|v1beta}"
UPLOAD_SECONDS = 2 * DAY
RESULT_SECONDS = 42 * DAY
_MAX_ID_LENGTH = 40


class _Described(Message):
    display_name: str = ""
    mime_type: str | None = None
    name: str | None = None
    size_bytes: Any = None


class _Start(Message):
    file: _Described | None = None


@dataclass
class _Upload:
    path: Path
    name: str
    mime_type: str
    promised: int | None
    received: int = 0
    file: File | None = None


_read_start = reader(_Start)


class Files:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._uploads: dict[str, _Upload] = {}

    def routes(self) -> list[Route]:
        return [
            Route("POST", f"/upload{VERSION}/files", "upload_start", self._start),
            # The upload's address is its own authority: chunks carry no key.
            Route("POST", f"/upload{VERSION}/files/{{id}}", "upload", self._receive, needs_key=False),
            Route("GET", f"{VERSION}/files", "file", self._list),
            Route("GET", f"{VERSION}/files/{{id}}:download", "download", self._download),
            Route("GET", f"/download{VERSION}/files/{{id}}:download", "download", self._download),
            Route("GET", f"{VERSION}/files/{{id}}", "file", self._get),
            Route("DELETE", f"{VERSION}/files/{{id}}", "delete", self._delete),
        ]

    def find(self, file_id: str) -> File:
        if len(file_id) > _MAX_ID_LENGTH:
            raise ApiError(400, f"File ID (name excluding 'files/') cannot be more than {_MAX_ID_LENGTH} characters.")
        if file := self._provider.stored_file(file_id):
            return file
        raise ApiError(403, f"You do not have permission to access the File {file_id} or it may not exist.")

    async def _start(self, request: web.Request) -> web.Response:
        provider, headers = self._provider, request.headers
        if (headers.get("X-Goog-Upload-Protocol"), headers.get("X-Goog-Upload-Command")) != ("resumable", "start"):
            raise ApiError(400, "An upload begins with the protocol 'resumable' and the command 'start'.")
        described = _read_start(await request.read() or b"{}").file or _Described()
        length = headers.get("X-Goog-Upload-Header-Content-Length", "")
        promised = int(length) if length.isdecimal() else None
        self._check_room(promised or 0)
        mime_type = headers.get("X-Goog-Upload-Header-Content-Type") or described.mime_type or "application/jsonl"
        upload_id = provider.new_id(32)
        self._uploads[upload_id] = _Upload(provider.new_path(), described.display_name, mime_type, promised)
        url = f"{request.url.with_query(None)}/{upload_id}"
        return web.Response(headers={"x-goog-upload-url": url, "x-goog-upload-status": "active"})

    def _check_room(self, size: int) -> None:
        provider = self._provider
        if exceeds(size, provider.limits.max_bytes):
            raise ApiError(400, f"The file exceeds the maximum of {provider.limits.max_bytes} bytes.")
        if exceeds(len(provider.files) + 1, provider.limits.max_files):
            raise ApiError(429, "Quota exceeded for metric: file_storage_bytes.")

    async def _receive(self, request: web.Request) -> web.Response:
        provider = self._provider
        upload = self._uploads.get(request.match_info["id"])
        if upload is None:
            raise ApiError(404, "No such upload.")
        commands = {word.strip() for word in request.headers.get("X-Goog-Upload-Command", "").split(",")}
        if not commands <= {"upload", "finalize", "query"}:
            raise ApiError(400, "X-Goog-Upload-Command must be 'upload', 'upload, finalize' or 'query'.")
        if upload.file is None and "query" not in commands:
            if request.headers.get("X-Goog-Upload-Offset") != str(upload.received):
                raise ApiError(400, f"X-Goog-Upload-Offset must be {upload.received}.")
            try:
                await spool(request.content.iter_any(), upload.path)
            finally:
                upload.received = upload.path.stat().st_size
            if "finalize" in commands:
                if upload.promised not in (None, upload.received):
                    raise ApiError(400, f"The upload has {upload.received} bytes, not the {upload.promised} declared.")
                self._check_room(upload.received)
                upload.file = provider.add_file(
                    provider.new_id(12), upload.path, upload.name, upload.mime_type, provider.clock(), UPLOAD_SECONDS
                )
        status = "final" if upload.file else "active"
        headers = {"x-goog-upload-status": status, "x-goog-upload-size-received": str(upload.received)}
        if upload.file is None:
            return web.Response(headers=headers)
        return json_reply({"file": self._view(upload.file)}, headers=headers)

    def _view(self, file: File) -> Json:
        return without_zeros(
            {
                "name": f"files/{file.id}",
                "displayName": file.name,
                "mimeType": file.purpose,
                "sizeBytes": file.bytes and str(file.bytes),
                "createTime": rfc3339(file.created_at),
                "updateTime": rfc3339(file.created_at),
                "expirationTime": rfc3339(file.expires_at),
                "uri": f"{self._provider.base_url}/v1beta/files/{file.id}",
                "state": "ACTIVE",
                "source": "UPLOADED",
            }
        )

    async def _list(self, request: web.Request) -> web.Response:
        size = page_size(request, "pageSize", 10, 100)
        files = {file.id: file for file in reversed(self._provider.files)}
        rest = ids_after(list(files), request.query.get("pageToken"))
        page = [self._view(files[file_id]) for file_id in rest[:size]]
        return json_reply(without_zeros({"files": page, "nextPageToken": len(rest) > size and rest[size - 1]}))

    async def _get(self, request: web.Request) -> web.Response:
        return json_reply(self._view(self.find(request.match_info["id"])))

    async def _delete(self, request: web.Request) -> web.Response:
        self._provider.remove_file(self.find(request.match_info["id"]))
        return json_reply({})

    async def _download(self, request: web.Request) -> Stream:
        provider, file_id = self._provider, request.match_info["id"]
        if provider.stored_file(file_id):
            raise ApiError(400, "Only GENERATED files can be downloaded.")
        if request.query.get("alt") != "media":
            raise ApiError(400, "A download needs alt=media.")
        batch = provider.find_batch(file_id.removeprefix("batch-"))
        if batch.ending != "completed" or batch.inline or provider.clock() >= (batch.ended_at or 0) + RESULT_SECONDS:
            raise ApiError(404, f"File {file_id} was not found.")
        return download(batch.results.output)
