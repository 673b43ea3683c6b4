"""Writes as many of a waiting batch's items as one provider batch may hold, in the provider's own form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

import msgspec

from modelgate.dialects import render_request
from modelgate.dialects.types import BadRequest
from modelgate.jobs.batches import open_pages
from modelgate.jobs.records import input_folder
from modelgate.jobs.step import BatchStep
from modelgate.money import Money
from modelgate.store.sql import Record

Sized = TypeVar("Sized", bound=Sequence[Any])

PAGE_BYTES = 1_000_000
# Sent even when the money left would not cover their worst case: only their answers can show what the rest will cost.
SMALL_BATCH = 20
COLUMNS = (
    "position",
    "verbatim",
    "inputs",
    "input_tokens",
    "capped_tokens",
    "uncapped_answers",
    "blob",
    "start",
    "length",
)


@dataclass(frozen=True)
class Allowance:
    max_items: int | None
    exposure: Money


class Manifest:
    """A provider batch being written. It takes items until one does not fit."""

    def __init__(self, step: BatchStep, tag: str, allowance: Allowance, file: BinaryIO) -> None:
        self._step = step
        self._framing = step.adapter.framing(step.target.wire, step.batch.model)
        limits = step.gate.limits(step.batch.provider)
        self._max_items = min(limits.max_batch_items, allowance.max_items or limits.max_batch_items)
        self._bytes_left = limits.max_batch_bytes - len(self._framing.head) - len(self._framing.tail)
        self._inputs_left = limits.max_batch_inputs or float("inf")
        self._max_exposure = allowance.exposure
        self._file = file
        self.tag = tag
        self.size = 0
        self.last_position = 0
        self.exposure: Money = 0
        self.refused_position: int | None = None  # the first item that it did not take
        self.is_paced = False  # it is small because of the money left

    async def write(self) -> None:
        self._file.write(self._framing.head)
        await self._take_items()
        self._file.write(self._framing.tail)
        self._file.flush()

    async def _take_items(self) -> None:
        step, gate = self._step, self._step.gate
        async for rows in open_pages(gate.db, step.batch, COLUMNS):
            for page in pages_by_size(rows):
                requests = await gate.blobs.read(input_folder(step.job), [row[-3:] for row in page])
                await gate.off_loop(self._add, page, requests)
                if self.refused_position is not None:
                    return

    def _add(self, rows: Sequence[Record], requests: list[bytes]) -> None:
        frame, separator, exposure_of = self._framing.line, self._framing.separator, self._step.pricing.exposure
        id_form = self.tag.encode() + b"-%d"
        lines = [b""] if self.size else []
        for (position, verbatim, inputs, *size, _, _, _), request in zip(rows, requests, strict=True):
            sent = request if verbatim else self._translate(request)
            line = frame(id_form % position, sent) if sent else b""
            self._bytes_left -= len(line) + len(separator)
            self._inputs_left -= inputs
            exposure = exposure_of(*size) if size[2] else 0
            if exposure and self.exposure + exposure > self._max_exposure:
                self.is_paced = True
            is_full = self.size == self._max_items or self._bytes_left < -len(separator) or self._inputs_left < 0
            if is_full or not line or (self.is_paced and self.size >= SMALL_BATCH):
                self.refused_position = position
                break
            lines.append(line)
            self.size += 1
            self.last_position = position
            self.exposure += exposure
        self._file.write(separator.join(lines))

    def _translate(self, request: bytes) -> bytes | None:
        """None if the request passed preflight under rules that have changed since."""
        step, target = self._step, self._step.target
        body = msgspec.json.decode(request)
        try:
            sent = render_request(
                step.job.endpoint, target.wire, body, target.profile, step.route.max_output_tokens, batch=True
            )
        except BadRequest:
            return None
        return msgspec.json.encode(sent)

    @property
    def is_overdrawn(self) -> bool:
        return self.exposure > self._max_exposure


def pages_by_size(rows: Sequence[Sized]) -> Iterator[Sequence[Sized]]:
    """Cut rows whose last column is a length, so that no page's content outgrows memory."""
    first = size = 0
    for end, row in enumerate(rows, 1):
        size += row[-1] or 0
        if size >= PAGE_BYTES:
            yield rows[first:end]
            first, size = end, 0
    if first < len(rows):
        yield rows[first:]
