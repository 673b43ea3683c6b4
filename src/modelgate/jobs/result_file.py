"""A provider batch's results on local disk, looked up by position: providers return them in any order."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import BinaryIO

from msgspec import Raw

from modelgate.dialects import read_reply, translate_reply
from modelgate.dialects.types import Endpoint, Reply, UnreadableReply
from modelgate.gateway import Gateway
from modelgate.providers.base import BatchAdapter, Failure, Progress
from modelgate.providers.faults import UNREADABLE
from modelgate.routing import Target
from modelgate.store.sql import Record

LENGTH_BITS = 32
LENGTH_MASK = (1 << LENGTH_BITS) - 1
READ_BUFFER_BYTES = 1 << 20

# The answer in the job's dialect, and what to bill for it; or why there is none.
Result = tuple[bytes | Raw, Reply] | Failure


class ResultFile:
    def __init__(
        self, adapter: BatchAdapter, batch: Record, endpoint: Endpoint, target: Target, file: BinaryIO
    ) -> None:
        self._adapter = adapter
        self._batch = batch
        self._endpoint = endpoint
        self._target = target
        self._descriptor = file.fileno()
        # Where each position's line is: its offset and length in one integer, as a tuple would triple the memory.
        self._lines: dict[int, int] = {}
        self._repeats: dict[int, list[int]] = {}
        self.unmatched = 0

    def __len__(self) -> int:
        return len(self._lines)

    def index(self) -> None:
        prefix, item_id, lines = f"{self._batch.tag}-", self._adapter.item_id, self._lines
        first, last = self._batch.first_position, self._batch.last_position
        end = 0
        for line in self._each_line():
            place = end << LENGTH_BITS | len(line)
            end += len(line)
            before, found, digits = (item_id(line) or "").partition(prefix)
            position = int(digits) if found and not before and digits.isdecimal() and len(digits) < 16 else 0
            if not first <= position <= last:
                self.unmatched += not line.isspace()
            elif lines.setdefault(position, place) != place:
                self._repeats.setdefault(position, []).append(place)

    def result(self, position: int, reply_form: int) -> Result | None:
        """None if the provider sent no line for it. Of several lines, the first that holds an answer counts."""
        place = self._lines.get(position)
        if place is None:
            return None
        result = self._read(place, reply_form)
        if type(result) is Failure:
            others = (self._read(place, reply_form) for place in self._repeats.get(position, ()))
            return next((other for other in others if type(other) is not Failure), result)
        return result

    def _read(self, place: int, reply_form: int) -> Result:
        body = self._adapter.read_line(os.pread(self._descriptor, place & LENGTH_MASK, place >> LENGTH_BITS))
        if isinstance(body, Failure):
            return body
        wire = self._target.wire
        try:
            reply = read_reply(wire, body)
            if wire == self._endpoint or reply.broken:
                return body, reply
            # Dated by the batch and not the clock, so that reading it again gives the same bytes.
            model, sent_at = self._target.route.model, int(self._batch.sent_at)
            answer = translate_reply(
                wire, self._endpoint, body, reply_form, model=model, now=sent_at, usage=reply.usage
            )
            return answer, reply
        except UnreadableReply:
            return UNREADABLE

    def _each_line(self) -> Iterator[bytes]:
        with open(self._descriptor, "rb", READ_BUFFER_BYTES, closefd=False) as file:
            file.seek(0)
            yield from file


@asynccontextmanager
async def download(
    gate: Gateway, batch: Record, endpoint: Endpoint, target: Target, progress: Progress
) -> AsyncIterator[ResultFile]:
    """The whole of the results, not yet indexed. A download that breaks raises, and none of it is used."""
    adapter = gate.adapter(batch.provider)
    with gate.scratch_file() as file:
        if progress.files:
            async for chunk in adapter.results(batch.native_id, progress):
                await gate.off_loop(file.write, chunk)
            file.flush()
        yield ResultFile(adapter, batch, endpoint, target, file)
