"""A chat answer in any of the three dialects, read into OpenAI chat's terms."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any, Literal

from msgspec import Raw, Struct
from msgspec.json import Decoder

from modelgate.dialects.replies.gemini import BLOCKING_FINISHES, Camel, Feedback
from modelgate.dialects.replies.reading import Wire
from modelgate.dialects.translate.carry import json_text
from modelgate.dialects.types import Body, Endpoint

Finish = Literal["stop", "length", "tool_calls", "content_filter"]


class Call(Struct, gc=False):
    id: str
    name: str
    arguments: str  # JSON, unless the answer was cut off
    signature: str | None = None  # Gemini's


class Choice(Struct, gc=False):
    text: str
    calls: list[Call]
    finish: Finish
    thinking_blocks: list[Body] | None = None  # Anthropic's
    signature: str | None = None  # Gemini's
    refusal: str | None = None


def fingerprint(raw: bytes | Raw) -> str:
    """For ids that must be the same each time that one answer is translated."""
    return sha256(memoryview(raw)).hexdigest()[:24]


class _Function(Wire):
    name: str
    arguments: str | Body | None = None


class _ToolCall(Wire):
    function: _Function
    id: str | None = None


class _TextPart(Wire):
    text: str = ""


class _ChatMessage(Wire):
    content: str | list[_TextPart] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _ChatChoice(Wire):
    message: _ChatMessage | None = None
    finish_reason: str | None = None


class _Chat(Wire):
    choices: list[_ChatChoice]


class _Block(Wire):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    thinking: str = ""
    signature: str = ""
    data: str = ""


class _StopDetails(Wire):
    explanation: str | None = None


class _Message(Wire):
    content: list[_Block]
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _FunctionCall(Camel):
    name: str
    args: Body | None = None
    id: str | None = None


class _Part(Camel):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _FunctionCall | None = None


class _Content(Camel):
    parts: list[_Part] | None = None


class _Candidate(Camel):
    content: _Content | None = None
    finish_reason: str | None = None


class _Generated(Camel):
    candidates: list[_Candidate] | None = None
    prompt_feedback: Feedback | None = None


_decode_chat = Decoder(_Chat).decode
_decode_message = Decoder(_Message).decode
_decode_generated = Decoder(_Generated).decode
# Every other reason is an ordinary end. A paused turn is, like one at its cap, not complete.
_FINISHES: dict[str | None, Finish] = {
    **dict.fromkeys(("length", "max_tokens", "model_context_window_exceeded", "pause_turn"), "length"),
    **dict.fromkeys(("MAX_TOKENS", "CONTINUATION"), "length"),
    **dict.fromkeys(("content_filter", "refusal", *BLOCKING_FINISHES), "content_filter"),
}


def _finish(reason: str | None, calls: list[Call]) -> Finish:
    return _FINISHES.get(reason) or ("tool_calls" if calls else "stop")


def _name_calls(calls: list[Call], raw: bytes | Raw, choice: int) -> None:
    """Give an id to each call that has none."""
    own_id = ""
    for place, call in enumerate(calls):
        if not call.id:
            own_id = own_id or fingerprint(raw)
            call.id = f"call_{own_id}_{choice}_{place}"


def _from_chat(raw: bytes | Raw) -> list[Choice]:
    choices: list[Choice] = []
    for choice in _decode_chat(raw).choices:
        message = choice.message or _ChatMessage()
        content = message.content or ""
        text = content if isinstance(content, str) else "".join(part.text for part in content)
        calls: list[Call] = []
        for call in message.tool_calls or ():
            given = call.function.arguments or "{}"
            arguments = given if isinstance(given, str) else json_text(given)
            calls.append(Call(call.id or "", call.function.name, arguments))
        finish = "content_filter" if message.refusal else _finish(choice.finish_reason, calls)
        choices.append(Choice(text, calls, finish, refusal=message.refusal))
        if calls:
            _name_calls(calls, raw, len(choices) - 1)
    return choices


def _from_message(raw: bytes | Raw) -> list[Choice]:
    message = _decode_message(raw)
    text = ""
    calls = []
    thinking = []
    for block in message.content:
        if block.type == "text":
            text += block.text
        elif block.type == "tool_use":
            calls.append(Call(block.id, block.name, json_text(block.input or {})))
        elif block.type == "thinking":
            thinking.append({"type": "thinking", "thinking": block.thinking, "signature": block.signature})
        elif block.type == "redacted_thinking":
            thinking.append({"type": "redacted_thinking", "data": block.data})
    refusal = message.stop_details.explanation if message.stop_details and message.stop_reason == "refusal" else None
    return [Choice(text, calls, _finish(message.stop_reason, calls), thinking, None, refusal)]


def _from_generated(raw: bytes | Raw) -> list[Choice]:
    generated = _decode_generated(raw)
    if not generated.candidates:
        blocked = generated.prompt_feedback and generated.prompt_feedback.block_reason
        return [Choice("", [], "content_filter" if blocked else "stop")]
    choices: list[Choice] = []
    for candidate in generated.candidates:
        text = ""
        calls: list[Call] = []
        signature = None
        for part in (candidate.content and candidate.content.parts) or ():
            if call := part.function_call:
                calls.append(Call(call.id or "", call.name, json_text(call.args or {}), part.thought_signature))
            elif not part.thought:
                text += part.text or ""
                signature = part.thought_signature or signature
        choices.append(Choice(text, calls, _finish(candidate.finish_reason, calls), None, signature))
        if calls:
            _name_calls(calls, raw, len(choices) - 1)
    return choices


ANSWER_READERS: dict[Endpoint, Callable[[bytes | Raw], list[Choice]]] = {
    "chat.completions": _from_chat,
    "messages": _from_message,
    "generate_content": _from_generated,
}
