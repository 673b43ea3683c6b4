"""An OpenAI chat request as a Gemini one."""

from typing import Any

from modelgate.dialects.media import guess_media_type, split_data_uri
from modelgate.dialects.shape import as_text, invalid
from modelgate.dialects.translate import chat
from modelgate.dialects.translate.carry import cannot_carry, copy_fields, fields, only
from modelgate.dialects.types import Body, ModelProfile

CONFIG_NAMES = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
}
PENALTY_NAMES = {"frequency_penalty": "frequencyPenalty", "presence_penalty": "presencePenalty"}
_PLAIN_FIELDS = fields("messages max_tokens max_completion_tokens stream").union(CONFIG_NAMES)
_FIELDS = chat.COMMON_FIELDS.union(CONFIG_NAMES, PENALTY_NAMES, ["n"])
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_DECLARATION_NAMES = {"name": "name", "description": "description", "parameters": "parametersJsonSchema"}
# Gemini 3 wants its signature back on a turn's first call, and takes this for a call that it did not make.
_FOREIGN_CALL = "skip_thought_signature_validator"


def chat_to_gemini(body: Body, profile: ModelProfile, _default_cap: int) -> Body:
    request = _conversation(body)
    config: Body = {}
    copy_fields(body, config, CONFIG_NAMES)
    if cap := chat.output_cap(body):
        config["maxOutputTokens"] = cap
    if not _PLAIN_FIELDS.issuperset(body):
        only(body, _FIELDS, idle=chat.IDLE)
        _configure(body, config, profile)
        _offer_tools(body, request)
    if config:
        request["generationConfig"] = config
    return request


def _conversation(body: Body) -> Body:
    system: list[Body] = []
    contents: list[Body] = []
    names: dict[str, str] = {}  # a result must repeat the name of its call
    after_result = False
    for role, message, path in chat.turns(body):
        if role in chat.SYSTEM_ROLES:
            system += [{"text": text} for text in chat.texts(message, path)]
            continue
        if role == "tool":
            parts = [_result(message, path, names)]
        else:
            parts = [_part(*part) for part in chat.parts(message, path)]
            if role == "assistant":
                _add_calls(parts, message, path, names)
        if not parts:
            raise cannot_carry(f"{path}.content", "It takes no empty message. Remove the message.")
        if role == "tool" and after_result:  # the results of parallel calls must share one turn
            contents[-1]["parts"] += parts
        else:
            contents.append({"role": "model" if role == "assistant" else "user", "parts": parts})
        after_result = role == "tool"
    if not contents:
        raise invalid("messages", "more than a system prompt for this model: add a user message")
    return {"systemInstruction": {"parts": system}, "contents": contents} if system else {"contents": contents}


def _part(kind: str, value: Any, path: str) -> Body:
    if kind == "text":
        return {"text": value}
    if kind == "image_url":
        url = chat.image_url(value, path)
        if not url.startswith("data:"):
            media_type = guess_media_type(url) or ""
            # Gemini wants a type, and many image URLs have no suffix to tell it by.
            return {
                "fileData": {
                    "mimeType": media_type if media_type.startswith("image/") else "image/jpeg",
                    "fileUri": url,
                }
            }
        media_type, data = split_data_uri(url, f"{path}.image_url.url")
    elif kind == "file":
        media_type, data = split_data_uri(value.get("file_data") or "", f"{path}.file.file_data")
    elif kind == "input_audio":
        media_type, data = "audio/" + as_text(value.get("format"), f"{path}.input_audio.format"), value["data"]
    else:
        raise cannot_carry(path)
    return {"inlineData": {"mimeType": media_type, "data": data}}


def _add_calls(parts: list[Body], message: Body, path: str, names: dict[str, str]) -> None:
    if parts and (signature := chat.extra(message, "google", "thought_signature")):
        parts[-1]["thoughtSignature"] = signature
    for index, (call_id, name, arguments, call) in enumerate(chat.tool_calls(message, path)):
        names[call_id] = name
        part: Body = {"functionCall": {"id": call_id, "name": name, "args": arguments}}
        signature = chat.extra(call, "google", "thought_signature")
        if signature or index == 0:
            part["thoughtSignature"] = signature or _FOREIGN_CALL
        parts.append(part)


def _result(message: Body, path: str, names: dict[str, str]) -> Body:
    call_id = message["tool_call_id"]
    if call_id not in names:
        raise invalid(f"{path}.tool_call_id", "the result of a tool call in an earlier message")
    text = "\n".join(chat.texts(message, path))
    response = chat.json_object(text) or {"output": text}
    return {"functionResponse": {"id": call_id, "name": names[call_id], "response": response}}


def _configure(body: Body, config: Body, profile: ModelProfile) -> None:
    # Many Gemini models refuse a penalty, even one of 0.
    config |= {name: body[key] for key, name in PENALTY_NAMES.items() if body.get(key)}
    if body.get("n", 1) > 1:
        config["candidateCount"] = body["n"]
    if body.get("stop"):
        config["stopSequences"] = chat.stop_sequences(body)
    if "response_format" in body:
        is_json, schema = chat.answer_format(body)
        if is_json:
            config["responseMimeType"] = "application/json"
        if schema is not None:
            config["responseJsonSchema"] = schema
    if "reasoning_effort" in body:
        effort = chat.effort(body)
        if profile.thinking == "none":
            if effort != "none":
                raise cannot_carry("reasoning_effort", "It does not reason. Remove it or choose another model.")
        elif effort == "none" or profile.thinking == "budget":
            config["thinkingConfig"] = {"thinkingBudget": chat.THINKING_BUDGETS.get(effort, 0)}
        else:
            config["thinkingConfig"] = {"thinkingLevel": "HIGH" if effort in ("xhigh", "max") else effort.upper()}


def _offer_tools(body: Body, request: Body) -> None:
    strict = False
    if body.get("tools"):
        declarations: list[Body] = []
        for function, _ in chat.functions(body):
            declarations.append({})
            copy_fields(function, declarations[-1], _DECLARATION_NAMES)
            strict = strict or bool(function.get("strict"))
        request["tools"] = [{"functionDeclarations": declarations}]
    mode, name = chat.tool_choice(body)
    if mode or strict:
        # VALIDATED is AUTO with the schemas enforced, as ANY always has them.
        calling: Body = {"mode": "VALIDATED" if strict and mode in (None, "auto") else _MODES[mode or "auto"]}
        if name:
            calling["allowedFunctionNames"] = [name]
        request["toolConfig"] = {"functionCallingConfig": calling}
