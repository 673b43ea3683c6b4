"""Gemini's inline batches: requests in the create call, and responses in the batch itself, in the same order."""

from array import array
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, BinaryIO

import msgspec
from msgspec import Raw, Struct

from modelgate.accounts.access import Caller
from modelgate.api.calls import decode_json
from modelgate.api.faces.lines import gemini_line
from modelgate.files.batches import read_labels
from modelgate.gateway import Gateway
from modelgate.jobs.manifest import MAX_CUSTOM_ID_CHARACTERS
from modelgate.jobs.records import item_position
from modelgate.jobs.render import PAGE_BYTES
from modelgate.jobs.results import NULL, Item, ended_items
from modelgate.store.sql import Record

_encode = msgspec.json.Encoder().encode


class Inlined(Struct, forbid_unknown_fields=True, gc=False):
    request: Raw
    metadata: dict[str, Any] | None = None


class InlinedRequests(Struct, forbid_unknown_fields=True):
    requests: list[Inlined] = []


def read_requests(raw: Raw) -> tuple[list[bytes], bytes]:
    """The manifest's lines, and each request's metadata, which its response will carry."""
    requests = decode_json(raw, InlinedRequests).requests
    labels = [each.metadata for each in requests]
    # Gemini asks for no key here, nor that keys differ. Where they cannot serve as ids, the items are numbered.
    keys: list[Any] = [(label or {}).get("key") for label in labels]
    if not all(map(_is_id, keys)) or len(set(keys)) < len(keys):
        keys = [str(index) for index in range(len(keys))]
    lines = [_encode({"key": key, "request": each.request}) for key, each in zip(keys, requests, strict=True)]
    return lines, _encode(labels)


class Responses:
    """A batch's responses on local disk. Under `metadata` storage they arrive out of order, and order is their id."""

    def __init__(self, gate: Gateway, batch: Record, file: BinaryIO) -> None:
        self._gate = gate
        self._batch = batch
        self._file = file
        self._starts = array("Q", [0]) * batch.submitted
        self._lengths = array("Q", [0]) * batch.submitted

    async def fetch(self, caller: Caller) -> None:
        gate = self._gate
        labels = await gate.off_loop(decode_json, await read_labels(gate, self._batch), list[Raw])
        async with aclosing(ended_items(gate, caller, self._batch, include_retries=False)) as pages:
            async for items in pages:
                await gate.off_loop(self._write, items, labels)

    async def in_order(self) -> AsyncGenerator[bytes]:
        """The value of a batch's `inlinedResponses`."""
        yield b'{"inlinedResponses":['
        index = 0
        while index < self._batch.submitted:
            page = await self._gate.off_loop(self._read, index)
            yield (b"," if index else b"") + b",".join(page)
            index += len(page)
        yield b"]}"

    def _write(self, items: list[Item], labels: list[Raw]) -> None:
        for item in items:
            index = item_position(self._batch, item.item_id) - 1
            self._starts[index] = self._file.tell()
            line = gemini_line(item, metadata=None if labels[index] == NULL else labels[index])
            self._lengths[index] = self._file.write(_encode(line))

    def _read(self, first: int) -> list[bytes]:
        page, size = [], 0
        for index in range(first, self._batch.submitted):
            self._file.seek(self._starts[index])
            page.append(self._file.read(self._lengths[index]))
            if (size := size + self._lengths[index]) >= PAGE_BYTES:
                break
        return page


def _is_id(key: object) -> bool:
    return type(key) is str and 0 < len(key) <= MAX_CUSTOM_ID_CHARACTERS and "\0" not in key
