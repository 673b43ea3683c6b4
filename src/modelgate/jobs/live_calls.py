"""The calls of a batch that runs live: which item goes next, and what came of those that have gone."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass
from time import perf_counter

import msgspec

from modelgate.dialects.types import BadRequest
from modelgate.inference.asks import Form, read_ask
from modelgate.inference.exchange import BrokenAnswer, Exchange
from modelgate.jobs import collect, failures
from modelgate.jobs.batches import PAGE_ITEMS, open_items
from modelgate.jobs.records import input_folder
from modelgate.jobs.render import PAGE_BYTES, pages_by_size
from modelgate.jobs.result_file import Result
from modelgate.jobs.step import BatchStep
from modelgate.money import Money
from modelgate.providers.base import AccountFault, Failure, OutcomeUnknown, ProviderError
from modelgate.providers.refusals import is_full, turns_away
from modelgate.store.sql import Record

COLUMNS = (*collect.COLUMNS, "blob", "start", "length")
SIZE = slice(2, 5)
READ_ITEMS = 256
MAX_BYTES_OUT = 8 * PAGE_BYTES


@dataclass(frozen=True)
class Clearance:
    """What the last commit allows. It lapses, so that a worker that cannot commit stops sending."""

    until: float = 0
    exposure: Money = 0
    least_items: int = 0  # so many may be unsettled, whatever their exposure


class Calls:
    """Goes round the open items in manifest order. One that the provider turns away waits for the next round."""

    def __init__(self, step: BatchStep) -> None:
        self._step = step
        self._form = Form(step.job.endpoint, step.batch.model)
        self._context = copy_context()
        self._ready: deque[tuple[Record, bytes]] = deque()
        self._read_again_at = 0
        self._read_after: int | None = step.batch.called_position
        self._next_round_after: int | None = 0 if self._read_after else None
        self._bytes_out = self._bytes_back = 0
        self._exposure: Money = 0
        self.throttle = step.gate.throttles[step.batch.provider]
        self._refusals = self.throttle.refusals[step.batch.model]
        self.rests_until = 0.0  # after refusals, which need not be any other batch's concern
        self.clearance = Clearance()
        self.position: int = step.batch.called_position
        self.running: set[asyncio.Task[None]] = set()
        self.unsettled: dict[int, Money] = {}  # the exposure of each item that has gone
        self.back: list[tuple[Record, Result]] = []
        self.account_fault: AccountFault | None = None
        self.needs_care = asyncio.Event()

    @property
    def is_exhausted(self) -> bool:
        return not self._ready and self._read_after is None and self._next_round_after is None

    @property
    def is_cleared(self) -> bool:
        gate = self._step.gate
        return gate.clock() < self.clearance.until and not gate.throttles.is_closing

    @property
    def pause_seconds(self) -> float:
        return max(max(self.rests_until, self.throttle.paused_until) - self._step.gate.clock(), 0)

    @property
    def has_full_page(self) -> bool:
        return len(self.back) >= PAGE_ITEMS or self._bytes_back >= PAGE_BYTES

    @property
    def can_send(self) -> bool:
        if not self._ready or not self.is_cleared or self.pause_seconds:
            return False
        if self._bytes_out >= MAX_BYTES_OUT or self._bytes_back >= 2 * PAGE_BYTES:
            return False
        exposure, allowed = self._exposure_of(self._ready[0][0]), self.clearance
        return (
            not exposure or self._exposure + exposure <= allowed.exposure or len(self.unsettled) < allowed.least_items
        )

    @property
    def should_read(self) -> bool:
        has_more = self._read_after is not None or (self._next_round_after is not None and not self._ready)
        return has_more and len(self._ready) <= self._read_again_at and self.is_cleared and not self.pause_seconds

    async def read(self) -> None:
        """Take the next prompts in hand. Nothing may be settled meanwhile."""
        step = self._step
        if self._read_after is None:
            self._read_after, self._next_round_after = self._next_round_after or 0, None
        gone = set(self.unsettled)
        rows = await step.gate.db.read(open_items, step.batch, COLUMNS, self._read_after, READ_ITEMS)
        page: Sequence[Record] = next(pages_by_size(rows), ())
        self._read_after = page[-1].position if page else None
        page = [row for row in page if row.position not in gone]
        requests = await step.gate.blobs.read(input_folder(step.job), [row[-3:] for row in page])
        self._ready.extend(zip(page, requests, strict=True))
        self._read_again_at = len(page) // 2

    def send_next(self) -> bool:
        """The throttle calls this when it is this batch's turn."""
        if not self.can_send:
            return False
        row, request = self._ready.popleft()
        self.position = row[0]
        exposure = self.unsettled[row[0]] = self._exposure_of(row)
        self._exposure += exposure
        self._bytes_out += len(request)
        call = asyncio.create_task(self._call(row, request), context=self._context)
        call.add_done_callback(self._ended)
        self.running.add(call)
        if len(self._ready) == self._read_again_at:
            self.needs_care.set()
        return True

    def take_back(self) -> list[tuple[Record, Result]]:
        """What has come back, in manifest order. It counts as unsettled until `forget`."""
        back, self.back, self._bytes_back = self.back, [], 0
        return sorted(back, key=lambda pair: pair[0][0])

    def forget(self, position: int) -> None:
        self._exposure -= self.unsettled.pop(position, 0)

    def _exposure_of(self, row: Record) -> Money:
        size = row[SIZE]
        return self._step.pricing.exposure(*size) if size[2] else 0

    async def _call(self, row: Record, request: bytes) -> None:
        result = await self._ask(row[0], request)
        self._bytes_out -= len(request)
        if result is None:
            self.forget(row.position)
            earlier = self._next_round_after
            self._next_round_after = row.position - 1 if earlier is None else min(earlier, row.position - 1)
            self.needs_care.set()
            return
        self.back.append((row, result))
        self._bytes_back += len(result.message if isinstance(result, Failure) else result[0])

    async def _ask(self, position: int, request: bytes) -> Result | None:
        """None if the provider turned it away."""
        step, started = self._step, perf_counter()
        try:
            exchange = Exchange(step.gate, read_ask(self._form, request), step.target)
            answer = await exchange.answer()
        except BadRequest:
            return failures.UNSENDABLE
        except BrokenAnswer as error:
            return b"", error.reply
        except ProviderError as error:
            if self._may_wait(position, error, started):
                return None
            if isinstance(error, OutcomeUnknown) and error.status is None:
                return failures.UNANSWERED
            fault = exchange.fault(error)
            return Failure(fault.error_class, fault.code, fault.message)
        self.throttle.answered(started)
        self._refusals.answered(step.batch.job, position, started)
        body = answer.body
        # A live reply may be indented, and a result is one line.
        return msgspec.json.format(body, indent=-1) if b"\n" in body or b"\r" in body else body, answer.reply

    def _may_wait(self, position: int, error: ProviderError, started: float) -> bool:
        """Take note of a failed call. True if its item goes again at no attempt's cost."""
        if isinstance(error, AccountFault):
            self.account_fault = error
        if not is_full(error):
            self.throttle.failed(error, started)
            return turns_away(error)
        reaction = self._refusals.refused(self._step.batch.job, position, error, started)
        if reaction.slows_all:
            self.throttle.failed(error, started)
        self.rests_until = max(self.rests_until, self._step.gate.clock() + reaction.rest_seconds)
        return not reaction.spends_attempt

    def _ended(self, call: asyncio.Task[None]) -> None:
        # One that broke stays among the running, for the batch's step to raise.
        is_broken = not call.cancelled() and call.exception() is not None
        if not is_broken:
            self.running.discard(call)
        self.throttle.release()
        if is_broken or self.has_full_page or not (self.running or self.can_send):
            self.needs_care.set()
