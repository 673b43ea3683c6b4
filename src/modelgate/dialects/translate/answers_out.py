"""A chat answer written in each of the three dialects. Its id is our own, so no provider's id gets out."""

from collections.abc import Callable

from modelgate.dialects.translate.answers_in import Choice
from modelgate.dialects.translate.carry import anthropic_extra, google_extra, text_part, tool_call
from modelgate.dialects.translate.chat import json_object
from modelgate.dialects.translate.signatures import call_id_with, thought_part
from modelgate.dialects.types import Body, Endpoint, Usage

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_FINISH_REASONS = {"stop": "STOP", "length": "MAX_TOKENS", "tool_calls": "STOP", "content_filter": "SAFETY"}


def _as_chat(choices: list[Choice], usage: Usage, own_id: str, model: str, now: int) -> Body:
    written: list[Body] = []
    for choice in choices:
        content = choice.text or (None if choice.calls or choice.finish == "content_filter" else "")
        message: Body = {"role": "assistant", "content": content, "refusal": choice.refusal}
        if choice.calls:
            message["tool_calls"] = [tool_call(c.id, c.name, c.arguments, c.signature) for c in choice.calls]
        if choice.thinking_blocks:
            message |= anthropic_extra(choice.thinking_blocks)
        elif choice.signature:
            message |= google_extra(choice.signature)
        written.append({"index": len(written), "message": message, "logprobs": None, "finish_reason": choice.finish})
    prompt = usage.input + usage.cache_read + usage.cache_write
    return {
        "id": f"chatcmpl-{own_id}",
        "object": "chat.completion",
        "created": now,
        "model": model,
        "choices": written,
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": usage.output,
            "total_tokens": prompt + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        },
    }


def _as_message(choices: list[Choice], usage: Usage, own_id: str, model: str, _now: int) -> Body:
    choice = choices[0]  # an Anthropic request asks for one
    content = [text_part(choice.text)] if choice.text else []
    stop_reason = _STOP_REASONS[choice.finish]
    for call in choice.calls:
        arguments = json_object(call.arguments)
        if arguments is None:  # a call with made-up arguments must never run, so it is shown as text
            content.append(text_part(f"{call.name}({call.arguments})"))
            stop_reason = "schema_enforcement_failed" if stop_reason == "tool_use" else stop_reason
        else:
            call_id = call_id_with(call.id, call.signature)
            content.append({"type": "tool_use", "id": call_id, "name": call.name, "input": arguments})
    refused = choice.finish == "content_filter"
    return {
        "id": f"msg_{own_id}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "stop_details": {"type": "refusal", "category": None, "explanation": choice.refusal} if refused else None,
        "usage": {
            "input_tokens": usage.input,
            "cache_creation_input_tokens": usage.cache_write,
            "cache_read_input_tokens": usage.cache_read,
            "output_tokens": usage.output,
            "output_tokens_details": {"thinking_tokens": usage.reasoning},
        },
    }


def _as_generated(choices: list[Choice], usage: Usage, own_id: str, model: str, _now: int) -> Body:
    prompt = usage.input + usage.cache_read + usage.cache_write
    counts = {
        "promptTokenCount": prompt,
        "candidatesTokenCount": usage.output - usage.reasoning,
        "totalTokenCount": prompt + usage.output,
    }
    if usage.cache_read:
        counts["cachedContentTokenCount"] = usage.cache_read
    if usage.reasoning:
        counts["thoughtsTokenCount"] = usage.reasoning
    candidates = [_candidate(choice, index) for index, choice in enumerate(choices)]
    return {"candidates": candidates, "usageMetadata": counts, "modelVersion": model, "responseId": own_id}


def _candidate(choice: Choice, index: int) -> Body:
    parts = [thought_part(block) for block in choice.thinking_blocks or ()]
    if choice.text:
        parts.append({"text": choice.text})
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": _FINISH_REASONS[choice.finish]}
    for call in choice.calls:
        arguments = json_object(call.arguments)
        if arguments is None:
            candidate["finishMessage"] = f"Malformed function call: {call.name}({call.arguments})"
            if choice.finish == "tool_calls":
                candidate["finishReason"] = "MALFORMED_FUNCTION_CALL"
        else:
            parts.append({"functionCall": {"id": call.id, "name": call.name, "args": arguments}})
    if choice.refusal:
        candidate["finishMessage"] = choice.refusal
    return {**candidate, "index": index}


ANSWER_WRITERS: dict[Endpoint, Callable[[list[Choice], Usage, str, str, int], Body]] = {
    "chat.completions": _as_chat,
    "messages": _as_message,
    "generate_content": _as_generated,
}
