"""Streams of OpenAI's Responses API. The terminal event holds the whole response."""

from typing import Any

from msgspec.json import Decoder

from modelgate.dialects.replies.reading import Count, Wire
from modelgate.dialects.streams.failures import Failure
from modelgate.dialects.streams.relay import Audience, Relay
from modelgate.dialects.streams.sse import write_event
from modelgate.dialects.tokens import text_weight
from modelgate.dialects.types import Body

_ENDINGS = ("response.completed", "response.incomplete")
_CALLS_WITH_FEES = ("web_search_call", "file_search_call")


class _Action(Wire):
    type: str | None = None


class _Item(Wire):
    type: str | None = None
    action: _Action | None = None


class _Event(Wire):
    type: str
    sequence_number: Count | None = None
    delta: Any = None
    item: _Item | None = None
    response: Body | None = None
    error: Any = None


_decode = Decoder(_Event).decode
_decode_body = Decoder(Body).decode


class ResponsesRelay(Relay):
    _wire = "responses"

    def __init__(self, audience: Audience) -> None:
        super().__init__(audience)
        self._response: Body | None = None  # as the terminal event gave it
        self._tier: Any = None
        self._searches: list[_Item] = []
        self._failed_event = b""
        self._item_begun = False

    @property
    def started(self) -> bool:
        return self._item_begun or super().started  # hidden reasoning and searches are output with no text

    def _take(self, event: bytes, data: bytes) -> bytes:
        step = _decode(data)
        if step.error or step.type == "error":
            return self._fail(self._failure_in(data))
        if step.sequence_number is not None:
            self._sequence_number = step.sequence_number
        if type(step.delta) is str:
            if step.type != "response.audio.delta":
                self._weight += text_weight(step.delta)
        elif step.response is not None:
            return self._take_response(step.type, step.response, event, data)
        elif step.item:
            self._item_begun = True
            if step.type == "response.output_item.done" and step.item.type in _CALLS_WITH_FEES:
                self._searches.append(step.item)
        return event

    def _take_response(self, kind: str, response: Body, event: bytes, data: bytes) -> bytes:
        if type(response.get("id")) is str:
            self.response_id = response["id"]
        self._tier = response.get("service_tier")
        if kind != "response.failed" and kind not in _ENDINGS:
            return event
        self._response, self._counted = response, True
        if kind in _ENDINGS:
            return self._finish(event)
        failure = self._failure_in(write_event({"error": response.get("error")}))
        error = {"code": failure.code or "server_error", "message": failure.message}
        self._failed_event = write_event(_decode_body(data) | {"response": response | {"error": error}}, kind)
        self._finished = True
        return self._fail(failure)

    def _error_event(self, failure: Failure) -> bytes:
        return self._failed_event or super()._error_event(failure)

    def _outline(self, text: str) -> Body:
        return self._response or {"output": [{"text": text}, *self._searches], "service_tier": self._tier}
