"""An Anthropic request as an OpenAI chat one."""

from typing import Any

from modelgate.dialects.media import data_uri
from modelgate.dialects.shape import as_list, as_object, as_text, invalid, objects
from modelgate.dialects.translate import chat
from modelgate.dialects.translate.carry import (
    Hub,
    cannot_carry,
    copy_fields,
    fields,
    file_part,
    image_part,
    json_text,
    only,
    schema_format,
    text_part,
    tool_call,
)
from modelgate.dialects.translate.signatures import THINKING_BLOCKS, split_call_id
from modelgate.dialects.types import Body

_NAMES = {
    "max_tokens": "max_completion_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "stream": "stream",
}
_FIELDS = fields("messages system stop_sequences metadata tools tool_choice output_config thinking").union(_NAMES)
_IDLE = {"service_tier": ("auto", "standard_only"), "speed": ("standard",), "inference_geo": ("global",)}
_ORIGINS = {
    "max_completion_tokens": "max_tokens",
    "stop": "stop_sequences",
    "user": "metadata.user_id",
    "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
    "response_format": "output_config.format",
    "response_format.json_schema.schema": "output_config.format.schema",
}
_MESSAGE = fields("role content")
_BLOCKS = {
    "text": fields("type text parsed_output"),
    "image": fields("type source"),
    "document": fields("type source title"),
    "tool_use": fields("type id name input"),
    "tool_result": fields("type tool_use_id content is_error"),
}
_IDLE_IN_BLOCKS = {"caller": ({"type": "direct"},), "citations": ({"enabled": False},), "status": ("completed",)}
_TOOL = fields("name description input_schema strict")
_MODES = {"auto": "auto", "none": "none", "any": "required"}


def messages_to_chat(body: Body) -> Hub:
    only(body, _FIELDS, idle=_IDLE)
    hub = Hub(dict(_ORIGINS))
    request = hub.body
    request["messages"] = hub.messages
    if body.get("system"):
        _turn(hub, "system", body["system"], "system", "system")
    for message, path in objects(body["messages"], "messages"):
        only(message, _MESSAGE, path)
        _turn(hub, message["role"], message["content"], path, f"{path}.content")
    if body.get("max_tokens") == 0:
        raise cannot_carry("max_tokens", "It must write at least one token.")
    copy_fields(body, request, _NAMES)
    if body.get("stop_sequences"):
        request["stop"] = as_list(body["stop_sequences"], "stop_sequences")
    if "metadata" in body:
        only(as_object(body["metadata"], "metadata"), fields("user_id"), "metadata")
        copy_fields(body["metadata"], request, {"user_id": "user"})
    if body.get("tools"):
        request["tools"] = [_tool(tool, path) for tool, path in objects(body["tools"], "tools")]
        if "tool_choice" in body:
            _choose_tool(body["tool_choice"], request)
    elif body.get("tool_choice", {}).get("type") in ("any", "tool"):
        raise invalid("tool_choice", "auto or none when there are no tools")
    if "output_config" in body or "thinking" in body:
        _configure(hub, body.get("output_config", {}), body.get("thinking", {}))
    return hub


def _turn(hub: Hub, role: str, content: Any, path: str, content_path: str) -> None:
    if type(content) is str:
        hub.say(role, [(text_part(content), content_path)], path)
        return
    parts, calls = [], []
    for block, block_path in objects(content, content_path):
        kind = block["type"]
        if kind in THINKING_BLOCKS:  # only the model that wrote them can read them
            continue
        if kind == "tool_use" and role == "assistant":
            calls.append(_call(block, block_path))
        elif kind == "tool_result" and role == "user":
            _result(hub, block, block_path)
        else:
            parts.append((_part(block, block_path), block_path))
    if calls:
        hub.say(role, parts, path, tool_calls=calls)
    elif parts:
        hub.say(role, parts, path)
    elif not content:
        raise cannot_carry(content_path, "It takes no empty message. Remove the message.")


def _call(block: Body, path: str) -> Body:
    only(block, _BLOCKS["tool_use"], path, _IDLE_IN_BLOCKS)
    call_id, signature = split_call_id(as_text(block.get("id"), f"{path}.id"))
    arguments = json_text(as_object(block.get("input"), f"{path}.input"))
    return tool_call(call_id, as_text(block.get("name"), f"{path}.name"), arguments, signature)


def _result(hub: Hub, block: Body, path: str) -> None:
    only(block, _BLOCKS["tool_result"], path, _IDLE_IN_BLOCKS)
    content = block.get("content") or ""
    if type(content) is str:
        parts = [(text_part(content), f"{path}.content")]
    else:
        parts = [(_part(inner, inner_path), inner_path) for inner, inner_path in objects(content, f"{path}.content")]
    if block.get("is_error"):  # chat has no such flag, so the model is told in words
        parts.insert(0, (text_part("The tool failed:"), path))
    call_id, _ = split_call_id(as_text(block.get("tool_use_id"), f"{path}.tool_use_id"))
    hub.say("tool", parts, path, tool_call_id=call_id)


def _part(block: Body, path: str) -> Body:
    kind = block["type"]
    if kind not in ("text", "image", "document"):
        raise cannot_carry(path)
    only(block, _BLOCKS[kind], path, _IDLE_IN_BLOCKS)
    if kind == "text":
        return text_part(block["text"])
    source = block["source"]
    if source.get("type") == "base64":
        media_type = as_text(source.get("media_type"), f"{path}.source.media_type")
        uri = data_uri(media_type, as_text(source.get("data"), f"{path}.source.data"))
        return image_part(uri) if kind == "image" else file_part(uri, block.get("title"))
    if kind == "image" and source.get("type") == "url":
        return image_part(as_text(source.get("url"), f"{path}.source.url"))
    raise cannot_carry(f"{path}.source", "Send it as base64, or as a text block.")


def _tool(tool: Body, path: str) -> Body:
    only(tool, _TOOL, path, {"type": ("custom",)})
    function = {
        "name": as_text(tool.get("name"), f"{path}.name"),
        "parameters": as_object(tool.get("input_schema"), f"{path}.input_schema"),
    }
    copy_fields(tool, function, {"description": "description", "strict": "strict"})
    return {"type": "function", "function": function}


def _choose_tool(choice: Body, request: Body) -> None:
    only(choice, fields("type name disable_parallel_tool_use"), "tool_choice")
    kind = as_text(choice.get("type"), "tool_choice.type")
    if kind == "tool":
        name = as_text(choice.get("name"), "tool_choice.name")
        request["tool_choice"] = {"type": "function", "function": {"name": name}}
    elif kind in _MODES:
        request["tool_choice"] = _MODES[kind]
    else:
        raise cannot_carry("tool_choice.type", "Use auto, none, any or tool.")
    if choice.get("disable_parallel_tool_use"):
        request["parallel_tool_calls"] = False


def _configure(hub: Hub, output: Body, thinking: Body) -> None:
    only(output, fields("format effort"), "output_config")
    if form := output.get("format"):
        schema = as_object(form, "output_config.format").get("schema")
        hub.body["response_format"] = schema_format(as_object(schema, "output_config.format.schema"))

    only(thinking, fields("type budget_tokens"), "thinking", {"display": ("omitted",)})
    kind, effort = thinking.get("type"), output.get("effort")
    hub.origins["reasoning_effort"] = "output_config.effort" if effort else "thinking"
    if kind == "disabled":
        effort = "none"
    elif kind == "adaptive":
        effort = effort or "high"  # Anthropic's own default
    elif kind == "enabled" and thinking.get("budget_tokens"):
        effort = effort or chat.effort_for_budget(thinking["budget_tokens"])
    elif thinking:
        raise cannot_carry("thinking.type", "Use adaptive, disabled, or enabled with budget_tokens.")
    if effort:
        hub.body["reasoning_effort"] = effort
