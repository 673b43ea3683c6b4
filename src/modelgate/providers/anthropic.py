"""Anthropic's Message Batches API: one call carries the whole batch, and nothing can label it."""

from collections.abc import AsyncGenerator, Container, Mapping
from contextlib import aclosing
from typing import Any, BinaryIO

import aiohttp
import msgspec
from msgspec import Raw, Struct
from yarl import URL

from modelgate.dialects.types import Endpoint
from modelgate.providers.base import BadWebhook, Cue, Failure, Framing, Order, Progress, Undecided, Unknown
from modelgate.providers.faults import CANCELLED, EMPTY, EXPIRED, NOT_JSON, UNREADABLE, read_failure
from modelgate.providers.http import Client, FileSlice
from modelgate.providers.lines import EMPTY_BODY_BYTES, read_counts, read_custom_id
from modelgate.providers.listing import is_before, read_time, walk
from modelgate.settings import ProviderSettings

# The later version refuses temperature, top_p and top_k on every model.
API_VERSION = "2023-06-01"
BATCHES = "v1/messages/batches"
PAGE_SIZE = 100
PROOF_BYTES = 1 << 16


class Batch(Struct):
    id: str
    processing_status: str = "unknown"
    created_at: Any = None
    expires_at: Any = None
    cancel_initiated_at: Any = None
    request_counts: dict[str, Any] | None = None


class Page(Struct):
    data: list[Batch]
    has_more: bool | None = None


class Result(Struct, gc=False):
    type: str
    message: Raw = Raw()
    error: Any = None


class Line(Struct, gc=False):
    result: Result


_decode_line = msgspec.json.Decoder(Line).decode


class AnthropicAdapter:
    item_id = staticmethod(read_custom_id)

    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession) -> None:
        headers = {"x-api-key": settings.api_key, "anthropic-version": API_VERSION}
        self._client = Client(session, settings.base_url, headers)

    def framing(self, endpoint: Endpoint, model: str) -> Framing:
        middle = b'","params":{"model":%b,' % msgspec.json.encode(model)
        return Framing(
            lambda item_id, request: b"".join((b'{"custom_id":"', item_id, middle, request[1:], b"}")),
            head=b'{"requests":[',
            separator=b",",
            tail=b"]}",
        )

    async def upload(self, order: Order, manifest: BinaryIO) -> None:
        return None

    async def create(self, order: Order, manifest: BinaryIO, file_id: str | None) -> str:
        body = FileSlice(manifest, "application/json")
        return (await self._client.call("POST", self._client.url(BATCHES), Batch, body)).id

    async def find(self, order: Order, since: float, others: Container[str]) -> str | None:
        """Time and size narrow the list, but only the ids in its results prove that a batch is ours."""
        in_doubt = False
        async for batch in walk(self._page, since):
            size = sum(read_counts(batch.request_counts).values())
            if batch.id in others or is_before(batch, since) or size not in (order.items, 0):
                continue
            is_ours = await self._holds_tag(batch.id, order.tag) if batch.processing_status == "ended" else None
            if is_ours:
                return batch.id
            in_doubt |= is_ours is None
        if in_doubt:
            raise Undecided("A batch of the right size and time has no results yet to tell whose it is.")
        return None

    async def _page(self, after: str | None) -> tuple[list[Batch], str | None]:
        url = self._client.url(BATCHES, limit=PAGE_SIZE, **({"after_id": after} if after else {}))
        page = await self._client.call("GET", url, Page)
        return page.data, page.data[-1].id if page.has_more and page.data else None

    async def _holds_tag(self, batch_id: str, tag: str) -> bool | None:
        """Reads only as far as the first ids. None if there are none."""
        unread = b""
        try:
            async with aclosing(self._client.download(self._results_url(batch_id), PROOF_BYTES)) as chunks:
                async for chunk in chunks:
                    lines = (unread + chunk).split(b"\n")
                    if ids := list(filter(None, map(read_custom_id, lines))):
                        return any(item_id.startswith(f"{tag}-") for item_id in ids)
                    unread = lines[-1]
        except Unknown:
            return False  # its owner has just deleted it, and we delete none that we have not found
        return None

    async def poll(self, batch_id: str) -> Progress:
        batch = await self._client.call("GET", self._client.url(f"{BATCHES}/{batch_id}"), Batch)
        counts = read_counts(batch.request_counts)
        if batch.processing_status != "ended":
            return Progress("running", batch.processing_status, counts, expires_at=read_time(batch.expires_at))
        # Items that were cancelled or expired have lines of their own, so `rest` matters only if those are missing.
        rest = CANCELLED if batch.cancel_initiated_at else EXPIRED if counts.get("expired") else None
        return Progress(
            "ended", batch.processing_status, counts, ["results"], rest, answered=counts.get("succeeded", 0)
        )

    async def cancel(self, batch_id: str) -> None:
        await self._client.cancel(self._client.url(f"{BATCHES}/{batch_id}/cancel"))

    def results(self, batch_id: str, progress: Progress) -> AsyncGenerator[bytes]:
        return self._client.download(self._results_url(batch_id))

    def _results_url(self, batch_id: str) -> URL:
        # Not the batch's own `results_url`, which could name any host.
        return self._client.url(f"{BATCHES}/{batch_id}/results")

    def read_line(self, line: bytes) -> Raw | Failure:
        try:
            result = _decode_line(line).result
        except NOT_JSON:
            return UNREADABLE
        if result.type == "succeeded":
            return result.message if len(result.message) > EMPTY_BODY_BYTES else EMPTY
        if result.error:
            return read_failure(result.error)
        return {"canceled": CANCELLED, "expired": EXPIRED}.get(result.type, UNREADABLE)

    async def delete_input(self, order: Order, file_id: str | None) -> None:
        """The requests are part of the batch, and go with it."""

    async def delete_output(self, batch_id: str, progress: Progress) -> None:
        await self._client.delete([self._client.url(f"{BATCHES}/{batch_id}")])

    def read_webhook(self, headers: Mapping[str, str], body: bytes, secret: str, now: float) -> Cue:
        raise BadWebhook("Anthropic sends no webhooks for batches.")
