"""Gemini's streams. Each event is a whole response, and only the finish reasons show that the last has come."""

from typing import Any

import msgspec
from msgspec import Raw

from modelgate.dialects.replies.gemini import Camel, Feedback
from modelgate.dialects.streams.as_chat import ChunkWriter
from modelgate.dialects.streams.relay import AnswerIndex, Audience, Relay
from modelgate.dialects.tokens import json_weight, media_weight, text_weight
from modelgate.dialects.translate.answers_in import ANSWER_READERS
from modelgate.dialects.types import Body

_NULL = Raw(b"null")


class _Part(Camel):
    text: str | None = None
    function_call: Body | None = None
    inline_data: Camel | None = None


class _Content(Camel):
    parts: list[_Part] | None = None


class _Grounding(Camel):
    web_search_queries: tuple[str, ...] = ()
    image_search_queries: tuple[str, ...] = ()


class _Candidate(Camel):
    index: AnswerIndex = 0
    content: _Content | None = None
    finish_reason: str | None = None
    grounding_metadata: _Grounding | None = None


class _Event(Camel):
    candidates: list[_Candidate] | None = None
    prompt_feedback: Feedback | None = None
    usage_metadata: Raw = _NULL  # on every event, and read only from the last
    model_version: str | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode
_read_choices = ANSWER_READERS["generate_content"]


class GeminiRelay(Relay):
    _wire = "generate_content"

    def __init__(self, audience: Audience) -> None:
        super().__init__(audience)
        self._finishes: dict[int, str | None] = {}
        self._grounding: dict[int, _Grounding] = {}
        self._block: Feedback | None = None
        self._usage = _NULL
        self._model: str | None = None

    def _take(self, event: bytes, data: bytes) -> bytes:
        self._note(_decode(data), data)
        if self.over:
            return b""
        if self._finished:
            return self._hold(event)
        if self._held:  # another candidate has begun
            event = bytes(self._held) + event
            self._held.clear()
        return event

    def _note(self, step: _Event, data: bytes) -> None:
        if step.error:
            self._fail(self._failure_in(data))
            return
        for candidate in step.candidates or ():
            for part in (candidate.content and candidate.content.parts) or ():
                if part.text:
                    self._weight += text_weight(part.text)
                elif part.function_call:
                    self._weight += json_weight(part.function_call.get("args"))
                elif part.inline_data:
                    self._weight += media_weight("images", None)
            if (grounding := candidate.grounding_metadata) and grounding != _Grounding():
                self._grounding[candidate.index] = grounding
            if candidate.finish_reason or candidate.index not in self._finishes:
                self._finishes[candidate.index] = candidate.finish_reason
                self._finished = all(self._finishes.values())
        if step.prompt_feedback and step.prompt_feedback.block_reason:
            self._block, self._finished = step.prompt_feedback, True
        if step.usage_metadata != _NULL:
            self._usage, self._counted = step.usage_metadata, self._finished
        self._model = step.model_version or self._model

    def _outline(self, text: str) -> Body:
        candidates = [
            {
                "content": {"parts": [{"text": text}] if text else []},
                "finishReason": self._finishes.get(index),
                "groundingMetadata": self._grounding.get(index),
            }
            for index in range(max(self._finishes, default=-1) + 1)
        ]
        return {
            "candidates": candidates,
            "promptFeedback": self._block,
            "usageMetadata": self._usage,
            "modelVersion": self._model,
        }


class GeminiAsChat(GeminiRelay):
    def __init__(self, audience: Audience) -> None:
        super().__init__(audience)
        self._chunks = ChunkWriter(audience)
        self._signatures: dict[int, str] = {}

    def _take(self, event: bytes, data: bytes) -> bytes:
        step, choices = _decode(data), _read_choices(data)
        self._note(step, data)
        if self.over:
            return b""
        chunks = self._chunks
        ready = [chunks.begin(0, data)]
        for candidate, choice in zip(step.candidates or (), choices, strict=False):
            index = candidate.index
            ready += chunks.begin(index, data), chunks.text(index, choice.text)
            ready += [chunks.call(index, call) for call in choice.calls]
            if choice.signature:
                self._signatures[index] = choice.signature
        return b"".join(ready)

    def _closing(self) -> bytes:
        endings = _read_choices(msgspec.json.encode(self._outline("") | {"usageMetadata": None}))
        for index, signature in self._signatures.items():
            endings[index].signature = signature
        return self._chunks.close(endings, self.reply().usage)
