"""OpenAI chat streams, also as self-hosted servers send them."""

from typing import Any

from msgspec import Raw
from msgspec.json import Decoder

from modelgate.dialects.replies.reading import Wire
from modelgate.dialects.streams.relay import AnswerIndex, Audience, Relay
from modelgate.dialects.streams.sse import DONE, write_event
from modelgate.dialects.tokens import json_weight, text_weight
from modelgate.dialects.types import Body


class _Function(Wire):
    name: str | None = None
    arguments: str | Body | None = None


class _Call(Wire):
    function: _Function | None = None


class _Audio(Wire):
    transcript: str | None = None


class _Delta(Wire):
    content: str | list[Any] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Call] | None = None
    function_call: _Function | None = None
    audio: _Audio | None = None


class _Choice(Wire):
    index: AnswerIndex = 0
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(Wire):
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None


class _Terms(Wire):
    model: Any = None
    service_tier: Any = None


_EMPTY = _Delta()
_decode = Decoder(_Chunk).decode
_decode_terms = Decoder(_Terms).decode
_decode_fields = Decoder(dict[str, Raw]).decode


class ChatRelay(Relay):
    _wire = "chat.completions"

    def __init__(self, audience: Audience) -> None:
        super().__init__(audience)
        self._finishes: dict[int, str | None] = {}
        self._refused: set[int] = set()
        self._terms = _Terms()
        self._usage: Any = None

    def _take(self, event: bytes, data: bytes) -> bytes:
        chunk = _decode(data)
        if chunk.error:
            return self._fail(self._failure_in(data))
        for choice in chunk.choices or ():
            if delta := choice.delta:
                text = delta.content
                if type(text) is str:
                    self._weight += text_weight(text)
                elif text:
                    self._weight += json_weight(text)
                delta.content = None
                if delta != _EMPTY:
                    self._weight += _weight_beside_content(delta)
                    if delta.refusal:
                        self._refused.add(choice.index)
            if choice.finish_reason or choice.index not in self._finishes:
                self._finishes[choice.index] = choice.finish_reason or None
                self._note_terms(data)
                self._check_finished()
        if chunk.usage:
            return self._take_usage(chunk, event, data)
        return self._take_other(event, data) if chunk.choices is None else event

    def _take_usage(self, chunk: _Chunk, event: bytes, data: bytes) -> bytes:
        self._usage = chunk.usage
        self._counted = not chunk.choices or all(self._finishes.values())  # vLLM can give a running count
        self._note_terms(data)
        self._check_finished()
        if self._audience.wants_usage:
            return event
        if not chunk.choices:
            return b""
        return write_event({key: _on_one_line(value) for key, value in _decode_fields(data).items() if key != "usage"})

    def _take_other(self, event: bytes, data: bytes) -> bytes:
        if data.strip() != b"[DONE]":
            return super()._take_other(event, data)
        self._counted = self._usage is not None
        return self._finish(event)

    def _note_terms(self, data: bytes) -> None:
        terms, known = _decode_terms(data), self._terms
        self._terms = _Terms(terms.model or known.model, terms.service_tier or known.service_tier)

    def _check_finished(self) -> None:
        """Some servers send no [DONE]. Nothing else follows the last finish reason and the usage."""
        self._finished = self._counted and bool(self._finishes) and all(self._finishes.values())

    def _closing(self) -> bytes:
        return super()._closing() or DONE

    def _outline(self, text: str) -> Body:
        choices = [
            {"message": {"content": text, "refusal": text if index in self._refused else None}, "finish_reason": finish}
            for index, finish in sorted((self._finishes or {0: None}).items())
        ]
        terms = {"model": self._terms.model, "service_tier": self._terms.service_tier}
        return {"choices": choices, "usage": self._usage} | {k: v for k, v in terms.items() if type(v) is str}


def _weight_beside_content(delta: _Delta) -> int:
    written = [delta.refusal, delta.reasoning_content or delta.reasoning]
    if delta.audio:
        written.append(delta.audio.transcript)
    weight = sum(text_weight(each) for each in written if each)
    for function in (delta.function_call, *(call.function for call in delta.tool_calls or ())):
        if function:
            arguments = function.arguments or ""
            weight += len(function.name or "")
            weight += text_weight(arguments) if type(arguments) is str else json_weight(arguments)
    return weight


def _on_one_line(value: Raw) -> Raw:
    return Raw(b"".join(bytes(value).splitlines()))
