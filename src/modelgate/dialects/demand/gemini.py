"""Gemini requests: generate_content and embed_content."""

import re
from typing import Any

from modelgate.dialects.demand.inputs import MAX_DIMENSIONS
from modelgate.dialects.demand.tally import STORED, UNBILLABLE, Tally
from modelgate.dialects.media import TEXT_TYPES, guess_media_type
from modelgate.dialects.shape import (
    MAX_ANSWERS,
    MAX_OUTPUT_CAP,
    as_object,
    as_text,
    check_numbers,
    count_in,
    drop_nulls,
    invalid,
    objects,
    refuse_foreign,
)
from modelgate.dialects.tiers import tier_named
from modelgate.dialects.tokens import TURN_WEIGHT
from modelgate.dialects.types import BadRequest, Body, Demand

_FOREIGN = {
    "messages": "Use contents, or the chat.completions or messages endpoint.",
    "input": "Use contents, or the responses or embeddings endpoint.",
    "config": "The SDK's config is sent as generationConfig, systemInstruction and tools.",
    "system": "Use systemInstruction.",
    "maxTokens": "Use generationConfig.maxOutputTokens.",
    "temperature": "Use generationConfig.temperature.",
}
_FOREIGN_TO_EMBEDDING = {"input": "Use content, or the embeddings endpoint.", "contents": "Use one content."}
# The keys inside these are the user's own.
_VERBATIM = frozenset(
    {"args", "response", "parameters", "parametersJsonSchema", "responseSchema", "responseJsonSchema", "schema"}
    | {"_responseJsonSchema", "labels", "partMetadata", "headers"}
)
_LISTS = frozenset({"contents", "parts", "tools", "functionDeclarations", "safetySettings"})
# A tool that is not listed may carry a fee that no reply shows.
_TOOL_FEATURES = {
    **dict.fromkeys(("functionDeclarations", "codeExecution", "urlContext", "computerUse", "mcpServers"), "tools"),
    **dict.fromkeys(("googleSearch", "googleSearchRetrieval"), "web_search"),
    **dict.fromkeys(("fileSearch", "retrieval"), STORED),
}
_MEDIA_FEATURES = {"image": "images", "audio": "audio", "video": "video"}
_WORD_BREAK = re.compile(r"(?<=[a-zA-Z0-9])_([a-z])")


def camel_case(key: str) -> str:
    return _WORD_BREAK.sub(lambda found: found[1].upper(), key)


def inspect_generate_content(body: Body) -> Demand:
    tally = _start(body)
    refuse_foreign(body, _FOREIGN, "generate_content")
    contents = body.get("contents")
    if type(contents) is not list or not contents:
        raise invalid("contents", "a list of at least one {role, parts}")
    for content, path in objects(contents, "contents"):
        role = content.get("role")
        if role not in ("user", "model", None, "", "function", "tool"):
            raise invalid(f"{path}.role", "user or model; a system prompt goes in systemInstruction")
        _content(tally, content, path)
    tally.weight += len(contents) * TURN_WEIGHT
    if role == "model":
        tally.use("prefill", path)
    if "systemInstruction" in body:
        _content(tally, body["systemInstruction"], "systemInstruction")
    tally.use_fields(body, {"cachedContent": STORED})
    if body.get("tools"):
        tally.json(body["tools"])
        for tool, path in objects(body["tools"], "tools"):
            for kind in tool:
                tally.use(_TOOL_FEATURES.get(kind, UNBILLABLE), f"{path}.{kind}")
    if "toolConfig" in body:
        calling = as_object(body["toolConfig"], "toolConfig").get("functionCallingConfig", {})
        if as_object(calling, "toolConfig.functionCallingConfig").get("mode") in ("ANY", "any"):
            tally.use("forced_tool_choice", "toolConfig.functionCallingConfig.mode")

    config = as_object(body.get("generationConfig", {}), "generationConfig")
    check_numbers(config, ("temperature", "topP"), "generationConfig.")
    if "responseFormat" in config:
        tally.json(config["responseFormat"])
    for key in "responseSchema", "responseJsonSchema", "_responseJsonSchema":
        if key in config:
            tally.use("structured_output", f"generationConfig.{key}")
            tally.json(config[key])
    answers = count_in(config, "candidateCount", 1, MAX_ANSWERS, "generationConfig.") or 1
    if answers > 1:
        tally.use("several_answers", "generationConfig.candidateCount")
    cap = count_in(config, "maxOutputTokens", 1, MAX_OUTPUT_CAP, "generationConfig.")
    return tally.demand(cap, "generationConfig.maxOutputTokens", answers, tier_named(body.get("serviceTier")))


def inspect_embed_content(body: Body) -> Demand:
    tally = _start(body)
    refuse_foreign(body, _FOREIGN_TO_EMBEDDING, "embed_content")
    _content(tally, body.get("content"), "content")
    count_in(body, "outputDimensionality", 1, MAX_DIMENSIONS)
    return tally.demand(0)


def _start(body: Body) -> Tally:
    _normalise(body)
    tally = Tally()
    tally.stream(body)
    body.pop("stream", None)  # Gemini streams by its URL, and refuses the field
    return tally


def _normalise(holder: Body) -> None:
    """Gemini reads either casing, a null as nothing and one object as a list of one. Keep the clean form."""
    drop_nulls(holder)
    if "_" in "".join(holder):
        fields = list(holder.items())
        holder.clear()
        for key, value in fields:
            name = camel_case(key)
            if name in holder:
                raise BadRequest("invalid_request", name, f"{name} is given in both casings. Keep one.")
            holder[name] = value
    for key, value in holder.items():
        if type(value) is dict and key not in _VERBATIM:
            _normalise(value)
            if key in _LISTS:
                holder[key] = [value]
        elif type(value) is list and key not in _VERBATIM:
            for item in value:
                if type(item) is dict:
                    _normalise(item)


def _content(tally: Tally, content: Any, field: str) -> None:
    parts = as_object(content, field).get("parts")
    if not parts:
        raise invalid(f"{field}.parts", "a list of at least one part")
    for part, path in objects(parts, f"{field}.parts"):
        if "fileData" in part:
            file = as_object(part["fileData"], f"{path}.fileData")
            uri = as_text(file.get("fileUri"), f"{path}.fileData.fileUri")
            # A URI with no type and no suffix is most often a YouTube video.
            media_type = file.get("mimeType") or guess_media_type(uri) or "video/"
            tally.linked(_feature(media_type, f"{path}.fileData"), uri, f"{path}.fileData.fileUri")
        elif "inlineData" in part:
            blob = as_object(part["inlineData"], f"{path}.inlineData")
            feature = _feature(blob.get("mimeType"), f"{path}.inlineData")
            if blob["mimeType"].startswith(TEXT_TYPES):
                tally.text(blob.get("data"), f"{path}.inlineData.data")
            else:
                tally.inline(feature, blob.get("data"), f"{path}.inlineData.data")
        elif "text" in part:
            tally.text(part["text"], f"{path}.text")
        elif type(result := part.get("functionResponse")) is dict and result.get("parts"):
            tally.json(result.get("response"))
            _content(tally, result, f"{path}.functionResponse")
        else:
            tally.json(part)


def _feature(media_type: Any, path: str) -> str:
    return _MEDIA_FEATURES.get(as_text(media_type, f"{path}.mimeType").partition("/")[0], "documents")
