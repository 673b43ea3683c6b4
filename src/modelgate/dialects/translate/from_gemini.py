"""A Gemini request as an OpenAI chat one."""

from collections import OrderedDict
from typing import Any

from modelgate.dialects.media import data_uri, guess_media_type
from modelgate.dialects.shape import MAX_OUTPUT_CAP, as_count, as_list, as_object, as_text, invalid, objects
from modelgate.dialects.translate import chat, schemas
from modelgate.dialects.translate.carry import (
    Hub,
    anthropic_extra,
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
from modelgate.dialects.translate.signatures import thinking_block
from modelgate.dialects.translate.to_gemini import CONFIG_NAMES, PENALTY_NAMES
from modelgate.dialects.types import Body

_NAMES = {own: name for name, own in (CONFIG_NAMES | PENALTY_NAMES).items()} | {
    "maxOutputTokens": "max_completion_tokens"
}
_FIELDS = fields("contents systemInstruction generationConfig tools toolConfig")
_IDLE = {"serviceTier": ("standard", "STANDARD", "unspecified"), "store": (False,)}
_CONFIG = fields(
    "candidateCount stopSequences responseMimeType responseSchema responseJsonSchema thinkingConfig"
).union(_NAMES)
_IDLE_IN_CONFIG = {"responseModalities": (["TEXT"],), "responseLogprobs": (False,)}
_ORIGINS = {name: f"generationConfig.{own}" for own, name in _NAMES.items()} | {
    "messages": "contents",
    "n": "generationConfig.candidateCount",
    "stop": "generationConfig.stopSequences",
    "response_format": "generationConfig.responseMimeType",
    "reasoning_effort": "generationConfig.thinkingConfig",
    "tool_choice": "toolConfig.functionCallingConfig",
}
_CONTENT = fields("role parts")
_PART = fields("text inlineData fileData functionCall functionResponse thought thoughtSignature")
_CALL = fields("id name args")
_RESULT = fields("id name response")
_DECLARATION = fields("name description parameters parametersJsonSchema")
_MODES = {"AUTO": "auto", "MODE_UNSPECIFIED": "auto", "VALIDATED": "auto", "NONE": "none", "ANY": "required"}
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}
_STANDARD_BASE64 = str.maketrans("-_", "+/")
# By name, each id with how often it is open: ids are optional, and results then come in the calls' order.
_OpenCalls = dict[str, OrderedDict[str, int]]


def gemini_to_chat(body: Body) -> Hub:
    only(body, _FIELDS, idle=_IDLE)
    hub = Hub(dict(_ORIGINS))
    hub.body["messages"] = hub.messages
    open_calls: _OpenCalls = {}
    if "systemInstruction" in body:
        _turn(hub, "system", body["systemInstruction"], "systemInstruction", open_calls)
    for content, path in objects(body["contents"], "contents"):
        _turn(hub, "assistant" if content.get("role") == "model" else "user", content, path, open_calls)
    if "generationConfig" in body:
        _configure(hub, body["generationConfig"])
    if body.get("tools") or "toolConfig" in body:
        _offer_tools(hub, body)
    return hub


def _turn(hub: Hub, role: str, content: Body, path: str, open_calls: _OpenCalls) -> None:
    only(content, _CONTENT, path)
    parts, thinking = [], []
    calls: list[Body] = []
    if role == "assistant" and hub.messages and hub.messages[-1]["role"] != "assistant":
        open_calls.clear()
    for part, part_path in objects(content["parts"], f"{path}.parts"):
        only(part, _PART, part_path)
        if part.get("thought"):  # only the model that wrote it can read it
            if block := thinking_block(part):
                thinking.append(block)
        elif "functionCall" in part and role == "assistant":
            spare_id = f"call_{len(hub.messages)}_{len(calls)}"
            calls.append(_call(part["functionCall"], f"{part_path}.functionCall", spare_id, open_calls))
        elif "functionResponse" in part and role == "user":
            _result(hub, part["functionResponse"], f"{part_path}.functionResponse", open_calls)
        else:
            parts.append((_part(part, part_path), part_path))
    rest = anthropic_extra(thinking) if thinking and role == "assistant" else {}
    if calls:
        rest["tool_calls"] = calls
    if parts or calls:
        hub.say(role, parts, path, **rest)


def _call(given: Any, path: str, spare_id: str, open_calls: _OpenCalls) -> Body:
    only(as_object(given, path), _CALL, path)
    name = as_text(given.get("name"), f"{path}.name")
    call_id = as_text(given.get("id") or spare_id, f"{path}.id")
    waiting = open_calls.setdefault(name, OrderedDict())
    waiting[call_id] = waiting.get(call_id, 0) + 1
    return tool_call(call_id, name, json_text(as_object(given.get("args", {}), f"{path}.args")))


def _result(hub: Hub, given: Any, path: str, open_calls: _OpenCalls) -> None:
    only(as_object(given, path), _RESULT, path)
    waiting = open_calls.get(as_text(given.get("name"), f"{path}.name"))
    if not waiting:
        raise invalid(f"{path}.name", "the name of a functionCall in the turn before")
    named = given.get("id")
    call_id = named if type(named) is str and named in waiting else next(iter(waiting))
    waiting[call_id] -= 1
    if not waiting[call_id]:
        del waiting[call_id]
    response = as_object(given.get("response", {}), f"{path}.response")
    text = response["output"] if len(response) == 1 and type(response.get("output")) is str else json_text(response)
    hub.say("tool", [(text_part(text), path)], path, tool_call_id=call_id)


def _part(part: Body, path: str) -> Body:
    if len(part.keys() - {"thought", "thoughtSignature"}) != 1:
        raise invalid(path, "one of text, inlineData, fileData, functionCall or functionResponse")
    if "text" in part:
        return text_part(part["text"])
    if "fileData" in part:
        uri = part["fileData"]["fileUri"]
        if not (part["fileData"].get("mimeType") or guess_media_type(uri) or "").startswith("image/"):
            raise cannot_carry(
                f"{path}.fileData", "It fetches only images. Give an image's mimeType, or use inlineData."
            )
        return image_part(uri)
    if "inlineData" not in part:
        raise cannot_carry(path, "A call belongs in a model turn, and its result in a user turn.")
    media_type = part["inlineData"]["mimeType"]
    # Google's SDK writes the URL-safe alphabet, which the others refuse.
    data = part["inlineData"]["data"].translate(_STANDARD_BASE64)
    data += "=" * (-len(data) % 4)
    if media_type.startswith("image/"):
        return image_part(data_uri(media_type, data))
    if media_type == "application/pdf":
        return file_part(data_uri(media_type, data), None)
    if media_type in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": data, "format": _AUDIO_FORMATS[media_type]}}
    raise cannot_carry(f"{path}.inlineData.mimeType", "Send an image, a PDF, WAV, MP3 or a text part.")


def _configure(hub: Hub, config: Body) -> None:
    only(config, _CONFIG, "generationConfig", _IDLE_IN_CONFIG)
    request = hub.body
    copy_fields(config, request, _NAMES)
    if type(request.get("top_k")) is float:  # as Google's SDK writes it
        request["top_k"] = as_count(request["top_k"], "generationConfig.topK", 0, MAX_OUTPUT_CAP)
    if config.get("candidateCount", 1) > 1:  # newer OpenAI models refuse even an n of 1
        request["n"] = config["candidateCount"]
    if config.get("stopSequences"):
        request["stop"] = as_list(config["stopSequences"], "generationConfig.stopSequences")

    media_type = config.get("responseMimeType", "text/plain")
    if media_type not in ("text/plain", "application/json"):
        raise cannot_carry("generationConfig.responseMimeType", "Use text/plain or application/json.")
    if found := _schema(config, "generationConfig", "responseJsonSchema", "responseSchema"):
        request["response_format"] = schema_format(found[0])
        hub.origins["response_format.json_schema.schema"] = found[1]
    elif media_type == "application/json":
        request["response_format"] = {"type": "json_object"}

    path = "generationConfig.thinkingConfig"
    thinking = as_object(config.get("thinkingConfig", {}), path)
    only(thinking, fields("thinkingLevel thinkingBudget"), path, {"includeThoughts": (False,)})
    if thinking.get("thinkingLevel") not in (None, "THINKING_LEVEL_UNSPECIFIED"):
        request["reasoning_effort"] = as_text(thinking["thinkingLevel"], f"{path}.thinkingLevel").lower()
    elif "thinkingBudget" in thinking:
        budget = as_count(thinking["thinkingBudget"], f"{path}.thinkingBudget", -1, MAX_OUTPUT_CAP)
        request["reasoning_effort"] = "medium" if budget == -1 else chat.effort_for_budget(budget)


def _schema(holder: Body, path: str, json_key: str, own_key: str) -> tuple[Body, str] | None:
    """The schema, in whichever of Gemini's two forms it was given, and its path."""
    if json_key in holder:
        return as_object(holder[json_key], f"{path}.{json_key}"), f"{path}.{json_key}"
    if own_key in holder:
        return schemas.from_gemini(holder[own_key], f"{path}.{own_key}"), f"{path}.{own_key}"
    return None


def _offer_tools(hub: Hub, body: Body) -> None:
    config = body.get("toolConfig", {})
    only(config, fields("functionCallingConfig"), "toolConfig")
    calling, calling_path = config.get("functionCallingConfig", {}), "toolConfig.functionCallingConfig"
    only(calling, fields("mode allowedFunctionNames"), calling_path)
    mode = as_text(calling.get("mode", "AUTO"), f"{calling_path}.mode").upper()
    if mode not in _MODES:
        raise cannot_carry(f"{calling_path}.mode", "Use AUTO, ANY, NONE or VALIDATED.")
    allowed_path = f"{calling_path}.allowedFunctionNames"
    allowed = {as_text(name, allowed_path) for name in as_list(calling.get("allowedFunctionNames", []), allowed_path)}
    forces_one = mode == "ANY" and len(allowed) == 1

    tools: list[Body] = []
    for tool, tool_path in objects(body.get("tools") or [], "tools"):
        only(tool, fields("functionDeclarations"), tool_path)
        for declared, path in objects(tool.get("functionDeclarations", []), f"{tool_path}.functionDeclarations"):
            only(declared, _DECLARATION, path)
            function: Body = {"name": as_text(declared.get("name"), f"{path}.name")}
            if allowed and not forces_one and function["name"] not in allowed:
                continue  # a choice among some is an offer of only those
            copy_fields(declared, function, {"description": "description"})
            hub.origins[f"tools[{len(tools)}]"] = path
            if found := _schema(declared, path, "parametersJsonSchema", "parameters"):
                function["parameters"], hub.origins[f"tools[{len(tools)}].function.parameters"] = found
            if mode == "VALIDATED":
                function["strict"] = True
            tools.append({"type": "function", "function": function})
    if not tools:
        if mode == "ANY":
            raise invalid(f"{calling_path}.mode", "AUTO or NONE when there is no function to call")
        return
    hub.body["tools"] = tools
    if forces_one:
        hub.body["tool_choice"] = {"type": "function", "function": {"name": allowed.pop()}}
    elif calling:
        hub.body["tool_choice"] = _MODES[mode]
