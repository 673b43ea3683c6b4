"""One batch's life. Nothing runs in the background: its state catches up with the clock when someone looks."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import msgspec

from modelgate.sandbox.answers import Context, Endpoint
from modelgate.sandbox.faults import faults_for_results
from modelgate.sandbox.files import lines_of
from modelgate.sandbox.records import Work
from modelgate.sandbox.results import Results
from modelgate.sandbox.wire import ApiError, Json

if TYPE_CHECKING:
    from modelgate.sandbox.provider import Provider


class Item(Protocol):
    @property
    def custom_id(self) -> str: ...
    @property
    def body(self) -> msgspec.Raw: ...


class Failure(NamedTuple):
    code: str | int
    message: str
    line: int | None = None
    param: str | None = None


class Batch:
    """`status` is running, cancelling, completed, failed, expired or cancelled, whatever the provider calls it."""

    def __init__(
        self,
        provider: Provider,
        batch_id: str,
        manifest: Path,
        endpoint: Endpoint,
        context: Context,
        size: int,
        label: str | None,
    ) -> None:
        self.id = batch_id
        self.model = context.model
        self.headers = context.headers
        self.endpoint = endpoint
        self.label = label
        self.size = size
        self.bytes = manifest.stat().st_size
        self.first_id = ""
        self.deleted = False
        self.forgotten = False
        self.created_at = provider.clock()
        self.expires_at = self.created_at + provider.window_seconds
        self.cancel_requested_at: float | None = None
        self.ended_at: float | None = None
        self.ending: str | None = None
        self.failures: list[Failure] = []
        self.succeeded = self.errored = 0
        self.tokens = dict.fromkeys(("input", "cached", "output", "reasoning"), 0)
        self.results = Results(provider.folder() / batch_id)
        self.keeps_order = False
        self.inline = False
        # What only this batch's provider needs in order to show it.
        self.details: dict[str, Any] = {}
        self._provider = provider
        self._manifest = manifest
        self._context = context
        self._work: list[tuple[int, Work]] = []

    def __repr__(self) -> str:
        return f"<Batch {self.id}: {self.size} items, {self.ending or 'open'}>"

    @property
    def status(self) -> str:
        self.advance()
        return self.ending or ("running" if self.cancel_requested_at is None else "cancelling")

    @property
    def exists(self) -> bool:
        return not (self.deleted or self.forgotten)

    def requests(self) -> list[tuple[str, Json]]:
        """What was sent, in manifest order."""
        return [(item.custom_id, msgspec.json.decode(item.body)) for item in self.items()]

    def items(self, start: int = 0, stop: int | None = None) -> Iterator[Item]:
        lines = (line for line in lines_of(self._manifest) if not line.isspace())
        return map(self._provider.read_item, islice(lines, start, stop))

    def run(self, items: int) -> None:
        """Work through the next items in manifest order, and stay open."""
        if self.ending is None:
            done = len(self.results)
            self.results.extend(self._answers(done, done + items))

    def finish(self) -> None:
        self._end("completed", self._provider.clock())

    def expire(self) -> None:
        self._end("expired", self._provider.clock())

    def fail(self, code: str | int, message: str, line: int | None = None) -> None:
        self.reject([Failure(code, message, line)])

    def reject(self, failures: list[Failure]) -> None:
        if self.ending is None:
            self.failures = failures
            self._end("failed", self._provider.clock())

    def forget(self) -> None:
        """The provider denies knowing the batch, which stands still until `forgotten` is set back."""
        self.forgotten = True

    def cancel(self) -> None:
        if self.status == "running" and not self._provider.ignores_cancel:
            self.cancel_requested_at = self._provider.clock()

    def delete(self) -> None:
        self.deleted = True
        self.results.erase()

    def advance(self) -> None:
        """End the batch if the clock says that it has ended, in whichever way came first."""
        if self.ending is not None or self.forgotten:
            return
        provider = self._provider
        endings = []
        if provider.batch_seconds is not None:
            endings.append((self.created_at + provider.batch_seconds, "completed"))
        if self.cancel_requested_at is not None:
            endings.append((self.cancel_requested_at + provider.cancel_seconds, "cancelled"))
        if not provider.never_expires:
            endings.append((self.expires_at, "expired"))
        if endings and (first := min(endings))[0] <= provider.clock():
            self._end(first[1], first[0])

    def _answers(self, start: int, stop: int) -> Iterator[tuple[Json, bool]]:
        provider, endpoint, context, tokens = self._provider, self.endpoint, self._context, self.tokens
        now = provider.clock()
        for row, item in enumerate(self.items(start, stop), start):
            try:
                ask = endpoint.read(item.body, context)
                answer = provider.answer(ask, now, in_batch=True)
            except ApiError as error:
                self.errored += 1
                yield provider.error_line(item, error), True
                continue
            self.succeeded += 1
            tokens["input"] += answer.usage.prompt
            tokens["cached"] += answer.usage.cache_read
            tokens["output"] += answer.usage.output
            tokens["reasoning"] += answer.script.thoughts
            if work := provider.record(ask, answer, self.id, item.custom_id):
                self._work.append((row, work))
            yield provider.answer_line(item, endpoint.reply(ask, answer, context), answer.id), False

    def _end(self, ending: str, at: float) -> None:
        if self.ending is not None:
            return
        provider = self._provider
        if ending == "completed":
            self.run(self.size)
        self.ending, self.ended_at = ending, at
        if ending in provider.endings_with_results and not self.deleted:
            self._publish()
        if not provider.record_work:
            self._manifest.unlink()
        provider.batch_ended(self)

    def _publish(self) -> None:
        provider = self._provider
        unrun = self.items(len(self.results)) if len(self.results) < self.size else ()
        self.results.extend((provider.unrun_line(item, self), True) for item in unrun)
        faults = faults_for_results(provider.faults)
        for fault in faults:
            fault.reached.set()
            if fault.kind in ("inline", "file"):
                self.inline = fault.kind == "inline"
        shuffler = None if self.keeps_order else random.Random(self.id)
        hidden = self.results.publish(shuffler, faults, provider.spoil, provider.has_error_file)
        for row, work in self._work:
            work.available = row not in hidden
