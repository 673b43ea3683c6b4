"""Anthropic's streams. `message_start` gives the input, and each `message_delta` gives totals so far."""

from typing import Any

import msgspec

from modelgate.dialects.replies.reading import Wire
from modelgate.dialects.streams.as_chat import ChunkWriter
from modelgate.dialects.streams.failures import TOO_LARGE
from modelgate.dialects.streams.relay import Audience, Relay
from modelgate.dialects.streams.sse import MAX_EVENT_BYTES
from modelgate.dialects.tokens import text_weight
from modelgate.dialects.translate.answers_in import ANSWER_READERS, Call
from modelgate.dialects.translate.carry import json_text, text_part
from modelgate.dialects.translate.signatures import THINKING_BLOCKS
from modelgate.dialects.types import Body


class _StopDetails(Wire):
    category: str | None = None
    explanation: str | None = None


class _Piece(Wire):
    """The start of a block, or a delta to a block or to the message."""

    type: str = ""
    text: str = ""
    thinking: str = ""
    signature: str = ""
    data: str = ""
    partial_json: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    content: Any = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _Start(Wire):
    usage: Any = None


class _Event(Wire):
    type: str
    index: int = 0
    delta: _Piece | None = None
    content_block: _Piece | None = None
    message: _Start | None = None
    usage: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class MessagesRelay(Relay):
    _wire = "messages"

    def __init__(self, audience: Audience) -> None:
        super().__init__(audience)
        self._usage: Body = {}
        self._stop = _Piece()
        self._searches = 0

    def _take(self, event: bytes, data: bytes) -> bytes:
        return self._note(_decode(data), event, data)

    def _note(self, step: _Event, event: bytes, data: bytes) -> bytes:
        kind = step.type
        if kind == "content_block_delta" and (delta := step.delta):
            self._weight += text_weight(delta.text or delta.partial_json or delta.thinking)
        elif block := step.content_block:
            # Thinking is output even where its text is hidden.
            self._weight += text_weight(block.text or block.thinking or block.name) or block.type != "text"
            self._searches += block.type == "web_search_tool_result" and type(block.content) is list  # errors are free
        elif step.message:
            self._update_usage(step.message.usage)
        elif kind == "message_delta":
            if step.delta and step.delta.stop_reason:
                self._stop = step.delta
            self._update_usage(step.usage)
            if type(step.usage) is dict and step.usage.get("output_tokens") is not None:
                self._counted = self._stop.stop_reason is not None
        elif kind == "message_stop":
            return self._finish(event)
        elif kind == "error":
            return self._fail(self._failure_in(data))
        return event

    def _update_usage(self, usage: Any) -> None:
        if type(usage) is dict:
            self._usage |= {key: value for key, value in usage.items() if value is not None}

    def _outline(self, text: str) -> Body:
        # Searches are reported only with the final usage.
        seen = {"server_tool_use": {"web_search_requests": self._searches}} if self._searches else {}
        return {
            "content": [text_part(text)],
            "stop_reason": self._stop.stop_reason,
            "stop_details": self._stop.stop_details,
            "usage": {"output_tokens": 0} | self._usage | ({} if self._counted else seen),
        }


class MessagesAsChat(MessagesRelay):
    def __init__(self, audience: Audience) -> None:
        super().__init__(audience)
        self._chunks = ChunkWriter(audience)
        self._calls: dict[int, int] = {}  # from a block's index to its call's
        self._unsent_arguments: dict[int, str] = {}  # a call that gets no deltas has the input that it began with
        self._thinking: dict[int, list[_Piece]] = {}
        self._thinking_size = 0

    def _take(self, event: bytes, data: bytes) -> bytes:
        step = _decode(data)
        self._note(step, event, data)
        return b"" if self._failure else self._chunks.begin(0, data) + self._translate(step)

    def _translate(self, step: _Event) -> bytes:
        index, piece = step.index, step.content_block or step.delta
        if step.type == "ping":  # keeps the caller's connection alive while the model thinks
            return self._chunks.delta(0, {})
        if step.type == "content_block_stop" and index in self._unsent_arguments:
            return self._chunks.arguments(0, self._calls[index], self._unsent_arguments.pop(index))
        if piece is None:
            return b""
        if piece.type in ("text", "text_delta"):
            return self._chunks.text(0, piece.text)
        if piece.type == "tool_use":
            self._calls[index] = self._chunks.calls_in(0)
            self._unsent_arguments[index] = json_text(piece.input or {})
            return self._chunks.call(0, Call(piece.id, piece.name, ""))
        if piece.partial_json and index in self._calls:  # a server's own tools are not the caller's to run
            self._unsent_arguments.pop(index, None)
            return self._chunks.arguments(0, self._calls[index], piece.partial_json)
        if piece.type in THINKING_BLOCKS or (index in self._thinking and (piece.thinking or piece.signature)):
            self._keep_thinking(index, piece)
        return b""

    def _keep_thinking(self, index: int, piece: _Piece) -> None:
        self._thinking_size += len(piece.thinking) + len(piece.signature) + len(piece.data)
        if self._thinking_size > MAX_EVENT_BYTES:  # it all leaves in one event
            self._fail(TOO_LARGE)
        else:
            self._thinking.setdefault(index, []).append(piece)

    def _closing(self) -> bytes:
        blocks = [
            {
                "type": pieces[0].type,
                "data": pieces[0].data,
                "thinking": "".join(piece.thinking for piece in pieces),
                "signature": "".join(piece.signature for piece in pieces),
            }
            for pieces in self._thinking.values()
        ]
        ending = self._outline("") | {"content": blocks, "usage": None}
        return self._chunks.close(ANSWER_READERS["messages"](msgspec.json.encode(ending)), self.reply().usage)
