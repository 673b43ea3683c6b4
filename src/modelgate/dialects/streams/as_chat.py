"""Writing another dialect's stream as OpenAI chat chunks."""

from modelgate.dialects.streams.relay import Audience
from modelgate.dialects.streams.sse import DONE, write_event
from modelgate.dialects.translate.answers_in import Call, Choice, fingerprint
from modelgate.dialects.translate.answers_out import ANSWER_WRITERS
from modelgate.dialects.translate.carry import tool_call
from modelgate.dialects.types import Body, Usage


class ChunkWriter:
    def __init__(self, audience: Audience) -> None:
        self._audience = audience
        self._own_id = ""
        self._head: Body = {}
        self._call_ids: list[set[str]] = []  # for each choice that has begun

    def begin(self, index: int, data: bytes) -> bytes:
        """The role of each choice up to this one: the SDK needs them to begin in order."""
        if index < len(self._call_ids):
            return b""
        if not self._head:
            self._own_id = fingerprint(data)
            self._head = {
                "id": f"chatcmpl-{self._own_id}",
                "object": "chat.completion.chunk",
                "created": self._audience.now,
                "model": self._audience.model,
            } | ({"usage": None} if self._audience.wants_usage else {})
        new = range(len(self._call_ids), index + 1)
        self._call_ids += [set() for _ in new]
        return b"".join(self.delta(each, {"role": "assistant"}) for each in new)

    def delta(self, index: int, delta: Body, finish: str | None = None) -> bytes:
        choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": finish}
        return write_event({**self._head, "choices": [choice]})

    def text(self, index: int, text: str) -> bytes:
        return self.delta(index, {"content": text}) if text else b""

    def calls_in(self, index: int) -> int:
        return len(self._call_ids[index])

    def call(self, index: int, call: Call) -> bytes:
        ids = self._call_ids[index]
        position, call_id = len(ids), call.id
        while call_id in ids:  # ids made from an event's bytes repeat when the event does
            call_id += f"_{position}"
        ids.add(call_id)
        written = tool_call(call_id, call.name, call.arguments, call.signature)
        return self.delta(index, {"tool_calls": [{"index": position, **written}]})

    def arguments(self, index: int, position: int, text: str) -> bytes:
        return self.delta(index, {"tool_calls": [{"index": position, "function": {"arguments": text}}]})

    def close(self, endings: list[Choice], usage: Usage) -> bytes:
        """`endings` hold all but text and calls. Thinking is sent only here, as the SDK cannot add up its pieces."""
        audience = self._audience
        answer = ANSWER_WRITERS["chat.completions"](endings, usage, self._own_id, audience.model, audience.now)
        events = []
        for choice in answer["choices"]:
            index, finish = choice["index"], choice["finish_reason"]
            delta = {key: value for key, value in choice["message"].items() if key != "role" and value is not None}
            if self._call_ids[index]:
                delta.pop("content", None)
                finish = "tool_calls" if finish == "stop" else finish
            events.append(self.delta(index, delta, finish))
        if audience.wants_usage:
            events.append(write_event({**self._head, "choices": [], "usage": answer["usage"]}))
        return b"".join(events) + DONE
