"""OpenAI's Batch API: upload a file, make a batch of it, and read an output file and an error file."""

from collections.abc import AsyncGenerator, Container, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, BinaryIO, Literal

import aiohttp
import msgspec
from msgspec import Raw, Struct

from modelgate.dialects.types import Endpoint
from modelgate.providers.base import Cue, Failure, Framing, Order, Progress, Undecided, Unknown
from modelgate.providers.faults import BATCH_FAILED, CANCELLED, EMPTY, EXPIRED, NOT_JSON, UNREADABLE, read_failure
from modelgate.providers.http import Client, FileSlice
from modelgate.providers.lines import EMPTY_BODY_BYTES, read_counts, read_custom_id
from modelgate.providers.listing import read_time, walk
from modelgate.providers.webhooks import read_signed_event
from modelgate.settings import ProviderSettings

TAG_KEY = "modelgate_tag"
PAGE_SIZE = 100


class Entry(Struct):
    """A file or a batch, as far as it takes to recognise it."""

    id: str
    created_at: Any = None
    filename: str | None = None
    metadata: dict[str, Any] | None = None


class Page(Struct):
    data: list[Entry]
    has_more: bool | None = None


class Errors(Struct):
    data: list[dict[str, Any]] | None = None


class Batch(Struct):
    status: str
    output_file_id: str | None = None
    error_file_id: str | None = None
    request_counts: dict[str, Any] | None = None
    errors: Errors | None = None
    expires_at: Any = None


class Response(Struct, gc=False):
    status_code: int = 200
    body: Raw = Raw()


class Line(Struct, gc=False):
    response: Response | None = None
    error: Any = None


_decode_line = msgspec.json.Decoder(Line, strict=False).decode


class OpenAIAdapter:
    item_id = staticmethod(read_custom_id)

    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession) -> None:
        self._client = Client(session, settings.base_url, settings.openai_key_headers)
        self._settings = settings

    def framing(self, endpoint: Endpoint, model: str) -> Framing:
        route, name = self._route(endpoint).encode(), msgspec.json.encode(model)
        middle = b'","method":"POST","url":"%b","body":{"model":%b,' % (route, name)
        return Framing(lambda item_id, request: b"".join((b'{"custom_id":"', item_id, middle, request[1:], b"}")))

    async def upload(self, order: Order, manifest: BinaryIO) -> str:
        form = aiohttp.MultipartWriter("form-data")
        form.append("batch").set_content_disposition("form-data", name="purpose")
        file = form.append_payload(FileSlice(manifest, "application/octet-stream"))
        file.set_content_disposition("form-data", name="file", filename=_filename(order))
        return (await self._client.call("POST", self._client.url("files"), Entry, form)).id

    async def create(self, order: Order, manifest: BinaryIO, file_id: str | None) -> str:
        body = {
            "input_file_id": file_id,
            "endpoint": self._route(order.endpoint),
            "completion_window": self._settings.completion_window,
            "metadata": {TAG_KEY: order.tag},
        }
        return (await self._client.call("POST", self._client.url("batches"), Entry, body)).id

    async def find(self, order: Order, since: float, others: Container[str]) -> str | None:
        async for batch in walk(partial(self._page, "batches", {}), since):
            if (batch.metadata or {}).get(TAG_KEY) == order.tag and batch.id not in others:
                return batch.id
        return None

    async def _page(self, path: str, query: dict[str, str], after: str | None) -> tuple[list[Entry], str | None]:
        url = self._client.url(path, limit=PAGE_SIZE, **query, **({"after": after} if after else {}))
        page = await self._client.call("GET", url, Page)
        return page.data, page.data[-1].id if page.has_more and page.data else None

    async def poll(self, batch_id: str) -> Progress:
        batch = await self._client.call("GET", self._client.url(f"batches/{batch_id}"), Batch)
        counts = read_counts(batch.request_counts)
        if batch.status not in ("completed", "failed", "expired", "cancelled"):
            phase: Literal["accepted", "running"] = "accepted" if batch.status == "validating" else "running"
            return Progress(phase, batch.status, counts, expires_at=read_time(batch.expires_at))
        # The counts can say that nothing ran when a file says otherwise, so every file that has an id is read.
        files = [file for file in (batch.output_file_id, batch.error_file_id) if file]
        if batch.status == "failed":
            progress = _failed(batch, counts, files)
        else:
            rest = {"expired": EXPIRED, "cancelled": CANCELLED}.get(batch.status)
            progress = Progress("ended", batch.status, counts, files, rest)
        return msgspec.structs.replace(progress, answered=counts.get("completed", 0))

    async def cancel(self, batch_id: str) -> None:
        await self._client.cancel(self._client.url(f"batches/{batch_id}/cancel"))

    async def results(self, batch_id: str, progress: Progress) -> AsyncGenerator[bytes]:
        ends_a_line = True
        for file in progress.files:
            if not ends_a_line:
                yield b"\n"
            async with aclosing(self._client.download(self._client.url(f"files/{file}/content"))) as chunks:
                async for chunk in chunks:
                    ends_a_line = chunk.endswith(b"\n")
                    yield chunk

    def read_line(self, line: bytes) -> Raw | Failure:
        try:
            result = _decode_line(line)
            response = result.response
            if response is None:
                return read_failure(result.error) if result.error else UNREADABLE
            has_body = len(response.body) > EMPTY_BODY_BYTES
            if 200 <= response.status_code < 300:
                return response.body if has_body else read_failure(result.error) if result.error else EMPTY
            return read_failure(msgspec.json.decode(response.body) if has_body else result.error, response.status_code)
        except NOT_JSON:
            return UNREADABLE

    async def delete_input(self, order: Order, file_id: str | None) -> None:
        files = [file_id] if file_id else []
        if not file_id:
            with suppress(Unknown, Undecided):
                async for file in walk(partial(self._page, "files", {"purpose": "batch"})):
                    if file.filename == _filename(order):
                        files.append(file.id)
        await self._delete_files(files)

    async def delete_output(self, batch_id: str, progress: Progress) -> None:
        await self._delete_files(progress.files)

    async def _delete_files(self, files: list[str]) -> None:
        await self._client.delete(self._client.url(f"files/{file}") for file in files)

    def read_webhook(self, headers: Mapping[str, str], body: bytes, secret: str, now: float) -> Cue:
        return read_signed_event(headers, body, secret, now)

    def _route(self, endpoint: Endpoint) -> str:
        return f"{self._settings.batch_path_prefix}/{endpoint.replace('.', '/')}"


def _filename(order: Order) -> str:
    return f"{order.tag}.jsonl"


def _failed(batch: Batch, counts: dict[str, int], files: list[str]) -> Progress:
    """A create that OpenAI accepted can still fail as a whole: for a full queue, for the account, or for bad lines."""
    bad_lines = {}
    rest = BATCH_FAILED  # a line that is not blamed is innocent, and may be sent again
    for error in (batch.errors and batch.errors.data) or []:
        failure, line = read_failure(error), error.get("line")
        if failure.error_class == "provider_account":
            return Progress("ended", batch.status, counts, files, failure)
        if failure.error_class == "rate_limit":
            return Progress("ended" if files else "queue_full", batch.status, counts, files, failure)
        if isinstance(line, int) and line > 0:
            bad_lines[line] = read_failure(error, 400)
        else:
            rest = failure
    return Progress("ended", batch.status, counts, files, BATCH_FAILED if bad_lines else rest, bad_lines)
