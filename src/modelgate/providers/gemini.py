"""Gemini's Batch API: a resumable upload, a long-running operation, and results in a file or in the operation."""

import os
from collections.abc import AsyncGenerator, Container, Iterator, Mapping
from contextlib import aclosing, suppress
from typing import Any, BinaryIO

import aiohttp
import msgspec
from msgspec import Raw, Struct, field
from yarl import URL

from modelgate.dialects.types import Endpoint
from modelgate.providers.base import (
    Cue,
    Failure,
    Framing,
    Order,
    OutcomeUnknown,
    Progress,
    Rejected,
    Undecided,
    Unknown,
)
from modelgate.providers.faults import BATCH_FAILED, CANCELLED, EMPTY, EXPIRED, NOT_JSON, UNREADABLE, read_failure
from modelgate.providers.http import CHUNK_BYTES, Client, FileSlice, read_reply
from modelgate.providers.lines import EMPTY_BODY_BYTES, read_counts
from modelgate.providers.listing import walk
from modelgate.providers.webhooks import read_signed_event
from modelgate.settings import ProviderSettings

API_VERSION = "v1beta"
UPLOAD_CHUNK_BYTES = 8 << 20
PAGE_SIZE = 100
# Stands in `Progress.files` for results that are inside the operation.
INLINE = "inline"


class File(Struct, rename="camel"):
    name: str
    display_name: str | None = None
    created_at: Any = field(name="createTime", default=None)


class Uploaded(Struct):
    file: File


class FilePage(Struct, rename="camel"):
    files: list[File] = []
    next_page_token: str | None = None


class Inlined(Struct, rename="camel"):
    inlined_responses: list[Raw] = []


class Output(Struct, rename="camel"):
    responses_file: str | None = None
    inlined_responses: Inlined | list[Raw] | None = None


class Metadata(Struct, rename="camel"):
    state: str = ""
    display_name: str | None = None
    create_time: Any = None
    batch_stats: dict[str, Any] | None = None
    output: Output | None = None


class Operation(Struct):
    name: str
    metadata: Metadata = field(default_factory=Metadata)
    done: bool | None = None
    response: Output | None = None
    error: Any = None

    @property
    def created_at(self) -> Any:
        return self.metadata.create_time

    @property
    def output(self) -> str | list[Raw] | None:
        """The name of the result file, or the results themselves. Either may stand in two places."""
        for output in filter(None, (self.metadata.output, self.response)):
            inlined = output.inlined_responses
            if found := output.responses_file or (
                inlined.inlined_responses if isinstance(inlined, Inlined) else inlined
            ):
                return found
        return None


class OperationPage(Struct, rename="camel"):
    operations: list[Operation] = []
    next_page_token: str | None = None


class Labelled(Struct, gc=False):
    key: str | None = None
    metadata: Any = None  # where an inline result has its key


class Line(Struct, gc=False, omit_defaults=True):
    key: Any = None
    response: Raw = Raw()
    error: Any = None


_decode_label = msgspec.json.Decoder(Labelled).decode
_decode_line = msgspec.json.Decoder(Line).decode


class GeminiAdapter:
    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession) -> None:
        self._client = Client(session, settings.base_url, {"x-goog-api-key": settings.api_key})

    def _url(self, name: str, **query: str | int) -> URL:
        return self._client.url(f"{API_VERSION}/{name}", **query)

    def framing(self, endpoint: Endpoint, model: str) -> Framing:
        return Framing(lambda item_id, request: b"".join((b'{"key":"', item_id, b'","request":', request, b"}")))

    async def upload(self, order: Order, manifest: BinaryIO) -> str:
        size = manifest.seek(0, os.SEEK_END)
        url = await self._start_upload(order, size)
        reply = b""
        for offset in range(0, size, UPLOAD_CHUNK_BYTES):
            command = "upload" if offset + UPLOAD_CHUNK_BYTES < size else "upload, finalize"
            headers = {"X-Goog-Upload-Command": command, "X-Goog-Upload-Offset": str(offset)}
            chunk = FileSlice(manifest, "application/octet-stream", offset, UPLOAD_CHUNK_BYTES)
            try:
                async with self._client.open("POST", url, chunk, headers) as response:
                    reply = await response.read()
            except Unknown as error:
                raise OutcomeUnknown("upload_lost", "The provider forgot the upload midway.") from error
        return read_reply(reply, Uploaded).file.name

    async def _start_upload(self, order: Order, size: int) -> URL:
        url = self._client.url(f"upload/{API_VERSION}/files")
        headers = {
            "X-Goog-Upload-Protocol": "resumable",
            "X-Goog-Upload-Command": "start",
            "X-Goog-Upload-Header-Content-Length": str(size),
            "X-Goog-Upload-Header-Content-Type": "application/jsonl",
        }
        async with self._client.open("POST", url, {"file": {"display_name": order.tag}}, headers) as response:
            if "x-goog-upload-url" not in response.headers:
                raise OutcomeUnknown("unreadable_reply", "The provider gave no address to upload to.")
            return self._client.resolve(response.headers["x-goog-upload-url"], url)

    async def create(self, order: Order, manifest: BinaryIO, file_id: str | None) -> str:
        action = "asyncBatchEmbedContent" if order.endpoint == "embed_content" else "batchGenerateContent"
        url = self._url(f"models/{order.model.removeprefix('models/')}:{action}")
        body = {"batch": {"displayName": order.tag, "inputConfig": {"fileName": file_id}}}
        return (await self._client.call("POST", url, Operation, body)).name

    async def find(self, order: Order, since: float, others: Container[str]) -> str | None:
        async for batch in walk(self._batch_page, since):
            if batch.metadata.display_name == order.tag and batch.name not in others:
                return batch.name
        return None

    async def _batch_page(self, token: str | None) -> tuple[list[Operation], str | None]:
        page = await self._client.call("GET", self._page_url("batches", token), OperationPage)
        return page.operations, page.next_page_token

    async def _file_page(self, token: str | None) -> tuple[list[File], str | None]:
        page = await self._client.call("GET", self._page_url("files", token), FilePage)
        return page.files, page.next_page_token

    def _page_url(self, collection: str, token: str | None) -> URL:
        return self._url(collection, pageSize=PAGE_SIZE, **({"pageToken": token} if token else {}))

    async def poll(self, batch_id: str) -> Progress:
        batch = await self._client.call("GET", self._url(batch_id), Operation)
        status, counts, output = batch.metadata.state, read_counts(batch.metadata.batch_stats), batch.output
        state = status.rpartition("_STATE_")[2]
        rest = {"CANCELLED": CANCELLED, "EXPIRED": EXPIRED}.get(state)
        if rest is None and (state == "FAILED" or (batch.done and batch.error)):
            rest = read_failure(batch.error) if batch.error else BATCH_FAILED
        # A success that shows no output is a stale view: a later one will have it.
        if rest is None and not (output and (batch.done or state == "SUCCEEDED")):
            return Progress("running", status, counts)
        files = [] if output is None else [output if isinstance(output, str) else INLINE]
        is_queue_full = rest is not None and rest.error_class == "rate_limit" and not files
        answered = counts.get("successfulRequestCount", 0)
        return Progress("queue_full" if is_queue_full else "ended", status, counts, files, rest, answered=answered)

    async def cancel(self, batch_id: str) -> None:
        await self._client.cancel(self._url(f"{batch_id}:cancel"))

    async def results(self, batch_id: str, progress: Progress) -> AsyncGenerator[bytes]:
        for file in progress.files:
            output = (await self._client.call("GET", self._url(batch_id), Operation)).output if file == INLINE else file
            if output is None:
                raise OutcomeUnknown("results_missing", "The provider no longer shows the results that it showed.")
            if isinstance(output, list):
                for chunk in self._as_lines(output):
                    yield chunk
                continue
            url = self._client.url(f"download/{API_VERSION}/{output}:download", alt="media")
            async with aclosing(self._client.download(url)) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _as_lines(self, inlined: list[Raw]) -> Iterator[bytes]:
        chunk = bytearray()
        for entry in map(bytes, inlined):
            with suppress(*NOT_JSON):  # one of another shape goes on as it is, to be reported as unreadable
                result = _decode_line(entry)
                result.key = self.item_id(entry)
                entry = msgspec.json.encode(result)
            # Gemini prints an operation over many lines.
            chunk += msgspec.json.format(entry, indent=-1) + b"\n"
            if len(chunk) >= CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
        if chunk:
            yield bytes(chunk)

    def item_id(self, line: bytes) -> str | None:
        try:
            label = _decode_label(line)
        except NOT_JSON:
            return None
        if label.key is None and isinstance(label.metadata, dict):
            key = label.metadata.get("key", label.metadata.get("custom_id"))
            return key if isinstance(key, str) else None
        return label.key

    def read_line(self, line: bytes) -> Raw | Failure:
        try:
            result = _decode_line(line)
        except NOT_JSON:
            return UNREADABLE
        if len(result.response) > EMPTY_BODY_BYTES:
            return result.response
        return read_failure(result.error) if result.error else EMPTY if result.response else UNREADABLE

    async def delete_input(self, order: Order, file_id: str | None) -> None:
        files = [file_id] if file_id else []
        if not file_id:
            with suppress(Unknown, Undecided):
                async for file in walk(self._file_page):
                    if file.display_name == order.tag:
                        files.append(file.name)
        await self._client.delete(map(self._url, files))

    async def delete_output(self, batch_id: str, progress: Progress) -> None:
        # Gemini refuses the ids of its own result files as too long. They go with the batch.
        with suppress(Rejected):
            await self._client.delete(self._url(file) for file in progress.files if file != INLINE)
        await self._client.delete([self._url(batch_id)])

    def read_webhook(self, headers: Mapping[str, str], body: bytes, secret: str, now: float) -> Cue:
        cue = read_signed_event(headers, body, secret, now)
        return Cue(cue.event_id, cue.batch_id and "batches/" + cue.batch_id.removeprefix("batches/"))
