"""OpenAI Responses requests."""

from typing import Any

from modelgate.dialects.demand.tally import STORED, UNBILLABLE, Tally
from modelgate.dialects.shape import (
    MAX_OUTPUT_CAP,
    as_object,
    as_text,
    check_numbers,
    count_in,
    invalid,
    objects,
    refuse_foreign,
)
from modelgate.dialects.tiers import tier_named
from modelgate.dialects.tokens import TURN_WEIGHT
from modelgate.dialects.types import BadRequest, Body, Demand

_CHAT_ONLY = "Remove it, or use the chat.completions endpoint."
_FOREIGN = {
    "contents": "This looks like a Gemini request: use the generate_content endpoint.",
    "messages": "Use input, or the chat.completions endpoint.",
    "response_format": "Use text.format.",
    "max_tokens": "Use max_output_tokens.",
    "max_completion_tokens": "Use max_output_tokens.",
    "reasoning_effort": "Use reasoning.effort.",
    "verbosity": "Use text.verbosity.",
    "system": "Use instructions.",
    "functions": "Use tools.",
    "function_call": "Use tool_choice.",
    "web_search_options": "Use the web_search tool.",
    **dict.fromkeys(("n", "stop", "seed", "logit_bias", "logprobs", "modalities", "prediction", "audio"), _CHAT_ONLY),
}
_FEATURE_FIELDS = {
    "previous_response_id": STORED,
    "conversation": STORED,
    "prompt": STORED,
    "background": UNBILLABLE,
    "background_options": UNBILLABLE,
}
_POINTERS = dict.fromkeys(("file_id", "file_ids", "vector_store_ids", "container_id", "tunnel_id"), STORED)
# Tools that cost only tokens. Any other may carry a fee that no reply shows.
_FREE_TOOLS = (
    *("function", "custom", "namespace", "mcp", "tool_search", "clock"),
    *("computer", "computer_use_preview", "local_shell", "apply_patch"),
)
# An item of these types is looked up by its id unless it brings this field along.
_SELF_CONTAINED_BY = {
    "message": "content",
    "reasoning": "encrypted_content",
    "compaction": "encrypted_content",
    "image_generation_call": "result",
    "file_search_call": "results",
}


def inspect_responses(body: Body) -> Demand:
    refuse_foreign(body, _FOREIGN, "responses")
    tally = Tally(TURN_WEIGHT)
    tally.stream(body)
    tally.use_fields(body, _FEATURE_FIELDS)
    check_numbers(body, ("temperature", "top_p"))
    given = body.get("input")
    if type(given) is str:
        tally.text(given, "input")
    elif type(given) is list and given:
        for item, path in objects(given, "input"):
            _item(tally, item, path)
    elif STORED not in (tally.features or ()):
        raise invalid("input", "a string or a list of at least one item")
    if "instructions" in body:
        tally.text(body["instructions"], "instructions")
    if body.get("tools"):
        _tools(tally, body["tools"], "tools")
    if "text" in body:
        form = as_object(body["text"], "text").get("format")
        if type(form) is dict and form.get("type") == "json_schema":
            tally.use("structured_output", "text.format")
            tally.json(form)
    if type(caching := body.get("prompt_cache_options")) is dict:
        tally.use_fields(caching, {"comparison_response_id": STORED}, "prompt_cache_options.")
    cap = count_in(body, "max_output_tokens", 1, MAX_OUTPUT_CAP)
    return tally.demand(cap, "max_output_tokens", tier=tier_named(body.get("service_tier")))


def _tools(tally: Tally, tools: Any, field: str) -> None:
    tally.use("tools", field)
    tally.json(tools)
    for tool, path in objects(tools, field):
        kind = as_text(tool.get("type"), f"{path}.type")
        if kind == "function" and "name" not in tool and "function" in tool:
            advice = "A responses tool has its name and parameters at the top. Move them out of function."
            raise BadRequest("wrong_dialect", f"{path}.function", advice)
        tally.use_fields(tool, _POINTERS, f"{path}.")
        if type(tool.get("container")) is str:
            tally.use(STORED, f"{path}.container")
        place = tool.get("environment")
        local_shell = kind == "shell" and (place is None or (type(place) is dict and place.get("type") == "local"))
        if kind.startswith("web_search"):
            tally.use("web_search", path)
        elif kind not in _FREE_TOOLS and not local_shell:
            tally.use(UNBILLABLE, path)


def _item(tally: Tally, item: Body, path: str) -> None:
    kind = as_text(item.get("type") or "message", f"{path}.type")
    own_content = _SELF_CONTAINED_BY.get(kind)
    if kind == "item_reference" or (own_content and item.get("id") and not item.get(own_content)):
        tally.use(STORED, f"{path}.id")
        return
    tally.weight += TURN_WEIGHT
    tally.use_fields(item, _POINTERS, f"{path}.")
    if kind == "message":
        as_text(item.get("role"), f"{path}.role")
        _content(tally, item.get("content"), f"{path}.content")
    elif kind.endswith("_output") and item.get("output") is not None:
        output = item["output"]
        if type(output) is dict:
            _part(tally, output, f"{path}.output")
        else:
            _content(tally, output, f"{path}.output")
    elif kind == "image_generation_call":
        tally.inline("images", item.get("result"), f"{path}.result")
    elif item.get("tools") and kind != "mcp_list_tools":
        _tools(tally, item["tools"], f"{path}.tools")
    else:
        tally.json(item)


def _content(tally: Tally, content: Any, field: str) -> None:
    if type(content) is list:
        for part, path in objects(content, field):
            _part(tally, part, path)
    else:
        tally.text(content, field)


def _part(tally: Tally, part: Body, path: str) -> None:
    kind = part.get("type")
    if part.get("file_id"):
        tally.use(STORED, f"{path}.file_id")
    elif kind in ("input_text", "output_text"):
        tally.text(part.get("text"), f"{path}.text")
    elif kind in ("input_image", "computer_screenshot"):
        tally.linked("images", part.get("image_url"), f"{path}.image_url")
    elif kind == "input_file" and part.get("file_url"):
        tally.linked("documents", part["file_url"], f"{path}.file_url")
    elif kind == "input_file":
        tally.inline("documents", part.get("file_data"), f"{path}.file_data")
    elif kind == "input_audio":
        audio = as_object(part.get("input_audio"), f"{path}.input_audio")
        tally.inline("audio", audio.get("data"), f"{path}.input_audio.data")
    elif kind in ("text", "image_url"):
        advice = f"{kind} is a part of chat.completions. Use input_text or input_image."
        raise BadRequest("wrong_dialect", f"{path}.type", advice)
    else:
        tally.json(part)
