"""Anthropic Messages requests."""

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
from modelgate.dialects.tokens import TURN_WEIGHT, WEIGHT_PER_TOKEN
from modelgate.dialects.types import BadRequest, Body, Demand

_PLAIN_FIELDS = frozenset({"messages", "system", "max_tokens", "temperature", "top_p"})
_CHAT_ONLY = "Remove it, or use the chat.completions endpoint."
_FOREIGN = {
    "contents": "This looks like a Gemini request: use the generate_content endpoint.",
    "input": "Use messages, or the responses endpoint.",
    "max_completion_tokens": "Use max_tokens.",
    "max_output_tokens": "Use max_tokens.",
    "response_format": "Use output_config.format.",
    "reasoning_effort": "Use output_config.effort.",
    "stop": "Use stop_sequences.",
    **dict.fromkeys(("n", "seed", "logit_bias", "logprobs", "frequency_penalty", "presence_penalty"), _CHAT_ONLY),
}
_FEATURE_FIELDS = {
    "container": STORED,
    "thread": STORED,
    "user_profile_id": STORED,
    "workspace_id": STORED,
    "fallback_credit_token": STORED,
    "fallbacks": UNBILLABLE,  # another model answers, at its own price
}
# Tools that cost only tokens, by the start of their dated type. Any other may carry a fee that no reply shows.
_FREE_TOOLS = (
    *("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_"),
    *("web_fetch_", "tool_search_", "mcp_toolset", "wait_"),
)
_TOOL_PROMPT_TOKENS = 350  # the system prompt that Anthropic adds when there are tools


def inspect_messages(body: Body) -> Demand:
    tally = Tally()
    plain = _PLAIN_FIELDS.issuperset(body)
    if not plain:
        refuse_foreign(body, _FOREIGN, "messages")
    messages = body.get("messages")
    if type(messages) is not list or not messages:
        raise invalid("messages", "a list of at least one message")
    for message, path in objects(messages, "messages"):
        role = message.get("role")
        if role == "system" and message is messages[0]:
            advice = 'A messages request cannot start with the role "system". Put that text in the field system.'
            raise BadRequest("invalid_request", f"{path}.role", advice)
        if role not in ("user", "assistant", "system"):
            raise invalid(f"{path}.role", "user or assistant")
        _content(tally, message.get("content"), f"{path}.content")
    tally.weight += len(messages) * TURN_WEIGHT
    if role == "assistant":
        tally.use("prefill", path)
    if "system" in body:
        _content(tally, body["system"], "system")
    check_numbers(body, ("temperature", "top_p"))
    cap = count_in(body, "max_tokens", 0, MAX_OUTPUT_CAP)
    if plain:
        return tally.demand(cap, "max_tokens")
    _options(tally, body)
    return tally.demand(cap, "max_tokens", tier=tier_named(body.get("speed")))


def _options(tally: Tally, body: Body) -> None:
    tally.stream(body)
    tally.use_fields(body, _FEATURE_FIELDS)
    if body.get("tools"):
        tally.use("tools", "tools")
        tally.json(body["tools"])
        tally.weight += _TOOL_PROMPT_TOKENS * WEIGHT_PER_TOKEN
        for tool, path in objects(body["tools"], "tools"):
            _tool(tally, tool, path)
    if as_object(body.get("tool_choice", {}), "tool_choice").get("type") in ("any", "tool"):
        tally.use("forced_tool_choice", "tool_choice")
    if form := as_object(body.get("output_config", {}), "output_config").get("format"):
        tally.use("structured_output", "output_config.format")
        tally.json(form)
    if "output_format" in body:  # the same, as the first beta named it
        tally.json(body["output_format"])
    if count_in(as_object(body.get("thinking", {}), "thinking"), "budget_tokens", 1, MAX_OUTPUT_CAP, "thinking."):
        tally.use("thinking_budget", "thinking.budget_tokens")
    diagnostics = as_object(body.get("diagnostics", {}), "diagnostics")
    tally.use_fields(diagnostics, {"previous_message_id": STORED}, "diagnostics.")


def _tool(tally: Tally, tool: Body, path: str) -> None:
    kind = as_text(tool.get("type") or "custom", f"{path}.type")
    if kind == "function":
        advice = "This is a chat.completions tool. Write it as {name, description, input_schema}."
        raise BadRequest("wrong_dialect", f"{path}.type", advice)
    if kind.startswith("web_search_"):
        tally.use("web_search", path)
    elif not kind.startswith(_FREE_TOOLS):
        tally.use(UNBILLABLE, path)


def _content(tally: Tally, content: Any, field: str) -> None:
    if type(content) is str:
        tally.text(content, field)
    elif type(content) is list:
        for block, path in objects(content, field):
            _block(tally, block, path)
    else:
        raise invalid(field, "a string or a list of blocks")


def _block(tally: Tally, block: Body, path: str) -> None:
    kind = as_text(block.get("type"), f"{path}.type")
    inner = block.get("content")
    if kind == "text":
        tally.text(block.get("text"), f"{path}.text")
    elif kind in ("image", "document"):
        source = as_object(block.get("source"), f"{path}.source")
        _source(tally, "images" if kind == "image" else "documents", source, f"{path}.source")
        for key in "title", "context":
            if block.get(key):
                tally.text(block[key], f"{path}.{key}")
    elif block.get("file_id"):
        tally.use(STORED, f"{path}.file_id")
    elif kind in ("image_url", "input_text", "input_image"):
        raise BadRequest("wrong_dialect", f"{path}.type", f"{kind} is not a block of messages. Use text or image.")
    elif kind == "tool_addition":
        tally.json(block)
        if added := as_object(block.get("tool"), f"{path}.tool").get("definition"):
            _tool(tally, as_object(added, f"{path}.tool.definition"), f"{path}.tool.definition")
    elif kind == "compaction" and block.get("tool_changes"):  # those of the turns that it replaces
        tally.json(inner)
        _content(tally, block["tool_changes"], f"{path}.tool_changes")
    elif type(inner) is dict:  # a server tool's result, which may hold a document
        _block(tally, inner, f"{path}.content")
    elif inner is not None:
        _content(tally, inner, f"{path}.content")
    else:
        tally.json(block)


def _source(tally: Tally, feature: str, source: Body, path: str) -> None:
    kind = source.get("type")
    if kind == "file" or source.get("file_id"):
        tally.use(STORED, f"{path}.file_id")
    elif kind == "url":
        tally.linked(feature, source.get("url"), f"{path}.url")
    elif kind == "text":
        tally.text(source.get("data"), f"{path}.data")
    elif kind == "content":
        _content(tally, source.get("content"), f"{path}.content")
    else:
        tally.inline(feature, source.get("data"), f"{path}.data")
