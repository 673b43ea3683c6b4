"""What all relays share: cutting bytes into events, holding back the end, and billing a stream that broke."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from modelgate.dialects.replies import UNREADABLE, read_reply
from modelgate.dialects.shape import MAX_ANSWERS
from modelgate.dialects.streams.failures import (
    CUT,
    GARBLED,
    TOO_LARGE,
    Failure,
    error_event,
    mentions_error,
    read_failure,
)
from modelgate.dialects.streams.sse import BLANK_LINES, DONE, MAX_EVENT_BYTES, data_of, take_events
from modelgate.dialects.tokens import tokens
from modelgate.dialects.types import Body, Endpoint, Reply, UnreadableReply, Usage

AnswerIndex = Annotated[int, Meta(ge=0, lt=MAX_ANSWERS)]


@dataclass(frozen=True, slots=True)
class Audience:
    """Whom a stream is for."""

    endpoint: Endpoint
    model: str
    now: int
    wants_usage: bool
    clean: Callable[[str], str]


class Relay(ABC):
    """One stream. No bytes make it raise.

    It keeps no text, only its weight and an outline of the answer, which is read just as a whole reply would be.
    """

    _wire: Endpoint

    def __init__(self, audience: Audience) -> None:
        self.response_id: str | None = None
        self.over = False  # the terminal event or an error has come, and further bytes are ignored
        self._audience = audience
        self._buffer = bytearray()
        self._held = bytearray()
        self._failure: Failure | None = None
        self._weight = 0  # of the output so far
        self._counted = False  # the final usage has come
        self._finished = False  # the stream may properly end here
        self._sequence_number = -1

    @property
    def started(self) -> bool:
        return self._weight > 0

    @property
    def complete(self) -> bool:
        return self._finished and self._failure is None

    def feed(self, chunk: bytes) -> bytes:
        """The whole events that the caller may have now."""
        if self.over:
            return b""
        # Nearly every chunk is one whole event with one line of data. This is cheaper than a regular expression.
        line, _, rest = chunk.partition(b"\n")
        field, _, data = line.partition(b":")
        if field == b"event":
            line, _, rest = rest.partition(b"\n")
            field, _, data = line.partition(b":")
        if field != b"data" or rest not in BLANK_LINES or not data or self._buffer or len(chunk) > MAX_EVENT_BYTES:
            return self._feed_buffered(chunk)
        try:
            return self._take(chunk, data)
        except UNREADABLE:
            return self._take_other(chunk, data)

    def _feed_buffered(self, chunk: bytes) -> bytes:
        searched = len(self._buffer)
        self._buffer += chunk
        ready = []
        for event in take_events(self._buffer, searched):
            ready.append(self._take_any(event))
            if self.over:
                break
        if len(self._buffer) > MAX_EVENT_BYTES and not self.over:
            self._fail(TOO_LARGE)
        if self.over:
            self._buffer.clear()
        return b"".join(ready)

    def end(self) -> bytes:
        """The last bytes, never empty: the terminal event, or an error. Send them once the charge is durable."""
        rest = bytes(self._buffer).strip()
        self._buffer.clear()
        if rest == DONE.strip():
            self._take_any(DONE)
        elif rest:
            self._fail(self._failure_in(rest) if rest.startswith((b"{", b"error:")) else CUT)
        self.over = True
        if self.complete:
            # Another dialect has no finish reason for an unusable answer, and would call it an ordinary end.
            if self._audience.endpoint != self._wire and (broken := self.reply().broken):
                reason = self._audience.clean(broken)
                return self._error_event(Failure(f"The model's answer was unusable ({reason}).", "unusable_answer"))
            return self._closing()
        return bytes(self._held) + self._error_event(self._failure or CUT)

    def reply(self) -> Reply:
        """What to bill if the stream ends now."""
        reply = self._read(self._outline("x" if self.started else ""))
        if self._counted and not reply.estimated and not (reply.free and self.started):
            return reply
        # An outline with no text yields whatever counts have come, even if they leave out the output.
        known = self._read(self._outline("")).usage
        usage = replace(known, output=max(known.output, tokens(self._weight), int(self.started)))
        broken = reply.broken if self._finished else None
        return Reply(usage, True, reply.blocked, reply.free and not self.started, broken, reply.tier)

    @abstractmethod
    def _take(self, event: bytes, data: bytes) -> bytes:
        """Notes an event, and gives what to send for it. Raises one of UNREADABLE if its shape is unknown."""

    @abstractmethod
    def _outline(self, text: str) -> Body:
        """The stream so far as a whole reply, in which `text` stands for all the output."""

    def _closing(self) -> bytes:
        return bytes(self._held)

    def _error_event(self, failure: Failure) -> bytes:
        return error_event(self._audience.endpoint, failure, self._sequence_number + 1)

    def _take_any(self, event: bytes) -> bytes:
        if len(event) > MAX_EVENT_BYTES:
            return self._fail(TOO_LARGE)
        data = data_of(event)
        if data is None:
            return self._fail(self._failure_in(event))
        try:
            return self._take(event, data)
        except UNREADABLE:
            return self._take_other(event, data)

    def _take_other(self, event: bytes, data: bytes) -> bytes:
        """A comment, an error, or an event of unknown shape."""
        if data.strip() and mentions_error(event):
            return self._fail(self._failure_in(data))
        if self._audience.endpoint != self._wire:  # to skip an event could lose a part of the answer
            return b"" if data.strip() in (b"", b"[DONE]") else self._fail(GARBLED)
        return self._hold(event) if self._held else event

    def _hold(self, event: bytes) -> bytes:
        if len(self._held) + len(event) > MAX_EVENT_BYTES:
            return self._fail(TOO_LARGE)
        self._held += event
        return b""

    def _finish(self, terminal: bytes) -> bytes:
        self._finished = self.over = True
        return self._hold(terminal)

    def _fail(self, failure: Failure) -> bytes:
        self._failure, self.over = failure, True
        return b""

    def _failure_in(self, text: bytes) -> Failure:
        return read_failure(text, self._audience.clean)

    def _read(self, outline: Body) -> Reply:
        try:
            return read_reply(self._wire, msgspec.json.encode(outline))
        except (UnreadableReply, RecursionError):
            return Reply(Usage(), estimated=True)
