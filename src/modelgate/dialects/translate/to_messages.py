"""An OpenAI chat request as an Anthropic one."""

import re
from hashlib import blake2s
from typing import Any

from modelgate.dialects.media import split_data_uri
from modelgate.dialects.shape import as_list, as_object, invalid
from modelgate.dialects.translate import chat, schemas
from modelgate.dialects.translate.carry import cannot_carry, copy_fields, fields, only, text_part
from modelgate.dialects.translate.signatures import THINKING_BLOCKS
from modelgate.dialects.types import Body, ModelProfile

_SAME = {"temperature": "temperature", "top_p": "top_p", "top_k": "top_k", "stream": "stream"}
_PLAIN_FIELDS = fields("messages max_tokens max_completion_tokens temperature top_p top_k stream")
_FIELDS = chat.COMMON_FIELDS | fields("parallel_tool_calls user safety_identifier")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_LEAST_BUDGET = 1024


def chat_to_messages(body: Body, profile: ModelProfile, default_cap: int) -> Body:
    system, messages = _conversation(body)
    request: Body = {"max_tokens": chat.output_cap(body) or default_cap, "messages": messages}
    if system:
        request["system"] = system[0] if len(system) == 1 else list(map(text_part, system))
    copy_fields(body, request, _SAME)
    if not 0 <= request.get("temperature", 0) <= 1:
        raise cannot_carry("temperature", "It takes a temperature from 0 to 1.")
    if _PLAIN_FIELDS.issuperset(body):
        return request

    only(body, _FIELDS, idle=chat.IDLE)
    if body.get("stop"):
        request["stop_sequences"] = chat.stop_sequences(body)
    if user := body.get("safety_identifier") or body.get("user"):
        request["metadata"] = {"user_id": user}
    if body.get("tools"):
        request["tools"] = [_tool(function, path) for function, path in chat.functions(body)]
    if choice := _tool_choice(body):
        request["tool_choice"] = choice
    if "response_format" in body:
        is_json, schema = chat.answer_format(body)
        if schema is not None:
            schema = schemas.for_anthropic(schema, "response_format.json_schema.schema")
            request["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        elif is_json:
            raise cannot_carry("response_format", "It writes JSON only to a schema. Give one.")
    if "reasoning_effort" in body:
        _think(request, chat.effort(body), profile)
    return request


def _conversation(body: Body) -> tuple[list[str], list[Body]]:
    system: list[str] = []
    messages: list[Body] = []
    for role, message, path in chat.turns(body):
        if role in chat.SYSTEM_ROLES:
            system += chat.texts(message, path)
            continue
        content = _content(message, path)
        if role == "tool":
            result = {"type": "tool_result", "tool_use_id": _call_id(message["tool_call_id"]), "content": content or ""}
            role, content = "user", [result]
        elif role == "assistant" and ("tool_calls" in message or "extra_content" in message):
            content = _assistant_blocks(message, path, content)
        if not content:
            raise cannot_carry(f"{path}.content", "It takes no empty message. Remove the message.")
        if messages and messages[-1]["role"] == role:  # the results of parallel calls must share one turn
            messages[-1]["content"] = merged = _blocks(messages[-1]["content"])
            merged += _blocks(content)
        else:
            messages.append({"role": role, "content": content})
    if not messages:
        raise invalid("messages", "more than a system prompt for this model: add a user message")
    return system, messages


def _content(message: Body, path: str) -> str | list[Body]:
    content = message.get("content")
    if type(content) is str and not message.get("refusal"):
        return content
    return [_block(*part) for part in chat.parts(message, path)]


def _blocks(content: str | list[Body]) -> list[Body]:
    if isinstance(content, str):
        return [text_part(content)] if content else []
    return content


def _assistant_blocks(message: Body, path: str, content: str | list[Body]) -> list[Body]:
    thinking = chat.extra(message, "anthropic", "thinking_blocks") or []
    field = f"{path}.extra_content.anthropic.thinking_blocks"
    # Only thinking may come this way: any other block would go unseen by the checks on stored objects.
    if any(as_object(block, field).get("type") not in THINKING_BLOCKS for block in as_list(thinking, field)):
        raise invalid(field, "the thinking blocks of the model's reply, unchanged")
    calls = [
        {"type": "tool_use", "id": _call_id(call_id), "name": name, "input": arguments}
        for call_id, name, arguments, _ in chat.tool_calls(message, path)
    ]
    return [*thinking, *_blocks(content), *calls]


def _block(kind: str, value: Any, path: str) -> Body:
    if kind == "text":
        return text_part(value)
    if kind == "image_url":
        url = chat.image_url(value, path)
        if not url.startswith("data:"):
            return {"type": "image", "source": {"type": "url", "url": url}}
        return {"type": "image", "source": _inline(url, f"{path}.image_url.url", _IMAGE_TYPES)}
    if kind == "file":
        source = _inline(value.get("file_data") or "", f"{path}.file.file_data", ("application/pdf",))
        document = {"type": "document", "source": source}
        copy_fields(value, document, {"filename": "title"})
        return document
    raise cannot_carry(path)


def _inline(uri: str, field: str, allowed: tuple[str, ...]) -> Body:
    media_type, data = split_data_uri(uri, field)
    if media_type not in allowed:
        raise cannot_carry(field, f"It takes {', '.join(allowed)}.")
    return {"type": "base64", "media_type": media_type, "data": data}


def _call_id(given: str) -> str:
    """An id in the characters that Anthropic allows. A hash keeps apart ids that cleaning would merge."""
    return given if _CALL_ID.fullmatch(given) else "call_" + blake2s(given.encode(), digest_size=12).hexdigest()


def _tool(function: Body, path: str) -> Body:
    given = as_object(function.get("parameters") or {"properties": {}}, f"{path}.parameters")
    tool = {"name": function["name"], "input_schema": {"type": "object", **given}}
    copy_fields(function, tool, {"description": "description"})
    if function.get("strict"):
        tool["input_schema"] = schemas.for_anthropic(tool["input_schema"], f"{path}.parameters")
        tool["strict"] = True
    return tool


def _tool_choice(body: Body) -> Body | None:
    mode, name = chat.tool_choice(body)
    one_at_a_time = body.get("parallel_tool_calls") is False and body.get("tools") and mode != "none"
    if not (mode or one_at_a_time):
        return None
    choice: Body = {"type": "tool", "name": name} if name else {"type": "any" if mode == "required" else mode or "auto"}
    if one_at_a_time:
        choice["disable_parallel_tool_use"] = True
    return choice


def _think(request: Body, effort: str, profile: ModelProfile) -> None:
    if effort == "none":
        if profile.thinking != "none":
            request["thinking"] = {"type": "disabled"}
        return
    if profile.thinking == "none":
        raise cannot_carry("reasoning_effort", "It does not reason. Remove it or choose another model.")
    if request.get("temperature", 1) != 1:
        raise cannot_carry("temperature", "It takes no temperature while it reasons. Remove one of the two.")
    if profile.thinking == "level":
        request["thinking"] = {"type": "adaptive"}
        request.setdefault("output_config", {})["effort"] = "low" if effort == "minimal" else effort
        return
    cap = request["max_tokens"]
    if cap <= _LEAST_BUDGET:
        raise cannot_carry("reasoning_effort", f"It reasons only under an output cap above {_LEAST_BUDGET:,}.")
    # The cap counts the thinking, so a quarter of it is left for the answer.
    budget = max(_LEAST_BUDGET, min(chat.THINKING_BUDGETS[effort], cap * 3 // 4))
    request["thinking"] = {"type": "enabled", "budget_tokens": budget}
