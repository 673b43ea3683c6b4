"""The Messages API."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec

from modelgate.sandbox.answers import Answer, Ask, Context, Endpoint
from modelgate.sandbox.schemas import is_open_object, is_recursive, subschemas
from modelgate.sandbox.wire import ApiError, Body, Json, Strict, Wording, encode, named_event, pieces

WORDING = Wording(
    unknown="{path}: Extra inputs are not permitted",
    missing="{path}: Field required",
    invalid="{path}: {reason}",
)
NEW_VERSION = "2026-10-21"
VERSIONS = ("2023-06-01", NEW_VERSION)
THINKING = {"type": "thinking", "thinking": "Simulated thinking.", "signature": "c2FuZGJveA=="}

Id = Annotated[str, msgspec.Meta(pattern=r"^[a-zA-Z0-9_-]+\Z")]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Source(msgspec.Struct):
    type: str
    media_type: str | None = None


class Block(msgspec.Struct):
    type: str
    text: str = ""
    source: Source | str | None = None
    citations: Any = None
    id: Id | None = None
    input: Json | None = None
    tool_use_id: Id | None = None
    content: Any = None
    thinking: str = ""
    signature: str = ""


class Message(Strict):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block]


class Tool(msgspec.Struct):
    name: Id
    type: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None


class ToolChoice(Strict):
    type: Literal["auto", "none", "any", "tool"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Format(Strict):
    type: Literal["json_schema"]
    schema: Json


class OutputConfig(msgspec.Struct):
    format: Format | None = None


class Request(Strict):
    model: str
    max_tokens: Annotated[int, msgspec.Meta(ge=0)]
    messages: Annotated[list[Message], msgspec.Meta(min_length=1)]
    system: str | list[Block] | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    output_config: OutputConfig | None = None
    thinking: Json | None = None
    stream: bool = False
    temperature: Fraction | None = None
    top_p: Fraction | None = None
    top_k: int | None = None
    stop_sequences: list[str] | None = None
    metadata: dict[Literal["user_id"], str | None] | None = None
    service_tier: Literal["auto", "standard_only"] | None = None
    speed: str | None = None
    inference_geo: str | None = None
    cache_control: Any = None
    container: Any = None
    diagnostics: Any = None


class BetaRequest(Request):
    billing_policy: Any = None
    compaction: Any = None
    context_management: Any = None
    fallback_credit_token: Any = None
    fallbacks: Any = None
    mcp_servers: Any = None
    resumption: Any = None
    server_timeout_minutes: Any = None
    thread: Any = None


_read_request = WORDING.reader(Request)
_read_beta_request = WORDING.reader(BetaRequest)
_STOP = {"stop": "end_turn", "length": "max_tokens", "tool": "tool_use", "refusal": "refusal", "blocked": "refusal"}
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_FOREIGN_BLOCKS = ("image_url", "input_text", "input_image", "input_audio", "output_text", "file")
_BOUNDS = {
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "maxItems",
}


def read(body: Body, context: Context) -> Ask:
    request = _read_beta_request(body) if "anthropic-beta" in context.headers else _read_request(body)
    new_version = context.headers["anthropic-version"] == NEW_VERSION
    if new_version:
        for name in ("temperature", "top_p", "top_k"):
            if getattr(request, name) is not None:
                raise ApiError(400, f"{name}: not supported under anthropic-version {NEW_VERSION}")
    if context.in_batch:
        _check_batchable(request)
    _check_model(request)
    ask = Ask(request.model, request, cap=request.max_tokens, stream=request.stream)
    for block in _blocks(request.system or []):
        ask.add_text(block.text)
    answered = _read_messages(ask, request.messages, new_version)
    if request.tools:
        choice = request.tool_choice or ToolChoice("auto")
        tools = {tool.name: _tool_schema(tool) for tool in request.tools if tool.type in (None, "custom")}
        ask.offer_tools(tools, choice.name, may_call=choice.type != "none" and not answered)
    if request.output_config and request.output_config.format:
        ask.want_json(_checked_schema(request.output_config.format.schema, "output_config.format.schema"))
    return ask


def _check_batchable(request: Request) -> None:
    for name in ("stream", "speed", "fallbacks"):
        if getattr(request, name, None):
            raise ApiError(400, f"{name}: not supported in the Message Batches API")
    if request.max_tokens == 0:
        raise ApiError(400, "max_tokens: must be at least 1 in the Message Batches API")


@lru_cache(maxsize=256)
def _generation(model: str) -> tuple[str, tuple[int, int]]:
    named = re.match(r"claude-([a-z]+)-(\d+)(?:[-.](\d)\b)?", model)
    return (named[1], (int(named[2]), int(named[3] or 0))) if named else ("", (0, 0))


def _check_model(request: Request) -> None:
    family, generation = _generation(request.model)
    if generation >= (4, 6) and request.messages[-1].role == "assistant":
        raise ApiError(400, "This model does not support assistant message prefill.")
    if generation >= (4, 7) and "budget_tokens" in (request.thinking or ()):
        raise ApiError(400, "thinking.budget_tokens: not supported for this model. Use adaptive thinking.")
    forced = request.tool_choice is not None and request.tool_choice.type in ("any", "tool")
    if forced and family != "haiku" and generation >= ((5, 1) if family == "fable" else (5, 5)):
        raise ApiError(400, "tool_choice: forced tool use is not supported for this model.")


def _blocks(content: str | list[Block]) -> list[Block]:
    return [Block("text", content)] if isinstance(content, str) else content


def _read_messages(ask: Ask, messages: list[Message], new_version: bool) -> bool:
    """Return whether the last turn brings a tool's result."""
    if messages[0].role == "system":
        raise ApiError(
            400,
            'messages: Unexpected role "system". The Messages API accepts a top-level `system` parameter, '
            'not "system" as an input message role.',
        )
    unanswered: list[str | None] = []
    answered, role = False, ""
    for index, message in enumerate(messages):
        if message.role != role:
            if message.role == "assistant" and unanswered:
                break
            answered, role = False, message.role
        for block in _blocks(message.content):
            if problem := _problem_with(block, role, new_version):
                raise ApiError(400, f"messages.{index}.content: {problem}")
            if block.type == "text":
                ask.add_text(block.text, role == "user")
            elif block.type in ("image", "document"):
                ask.images += 1
            else:
                ask.add_json(block.input or block.content)
            if block.type == "tool_use":
                unanswered.append(block.id)
            elif block.type == "tool_result":
                if block.tool_use_id not in unanswered:
                    raise ApiError(400, f"messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks")
                unanswered.remove(block.tool_use_id)
                answered = True
    if unanswered:
        raise ApiError(400, "messages: `tool_use` ids were found without `tool_result` blocks immediately after")
    return answered


def _problem_with(block: Block, role: str, new_version: bool) -> str | None:
    match block.type:
        case "text" if not block.text or block.text.isspace():
            return "text content blocks must contain non-whitespace text"
        case "text" if new_version and role == "user" and block.citations:
            return "citations are not permitted in user text"
        case "text":
            return None
        case "document" if new_version and role == "assistant":
            return "document blocks are not permitted in assistant turns"
        case "image" if not isinstance(block.source, Source):
            return "source: Field required"
        case "image" if isinstance(block.source, Source) and block.source.type == "base64":
            return None if block.source.media_type in _IMAGE_TYPES else "Could not process image"
        case "tool_use" if block.id is None or block.input is None:
            return "tool_use needs an id and an input"
        case "thinking" if (block.thinking, block.signature) != (THINKING["thinking"], THINKING["signature"]):
            return "Invalid `signature` in `thinking` block"
    return (
        f"Input tag '{block.type}' does not match any of the expected tags" if block.type in _FOREIGN_BLOCKS else None
    )


def _tool_schema(tool: Tool) -> Json:
    if tool.input_schema is None or tool.input_schema.get("type") != "object":
        raise ApiError(400, "tools.input_schema: Field required, of type 'object'")
    return _checked_schema(tool.input_schema, "tools.input_schema") if tool.strict else tool.input_schema


def _checked_schema(schema: Json, path: str) -> Json:
    for part in subschemas(schema):
        if is_open_object(part):
            raise ApiError(400, f"{path}: For 'object' type, 'additionalProperties' must be explicitly set to false")
        if bounds := _BOUNDS & part.keys():
            raise ApiError(400, f"{path}: properties {', '.join(sorted(bounds))} are not supported")
    if is_recursive(schema):
        raise ApiError(400, f"{path}: Recursive schemas are not supported")
    return schema


def reply(ask: Ask, answer: Answer, context: Context) -> Json:
    content: list[Json] = [dict(THINKING)] if answer.script.thoughts else []
    if answer.finish == "tool" and ask.tool:
        arguments = msgspec.json.decode(answer.text)
        content.append({"type": "tool_use", "id": f"toolu_{answer.id}", "name": ask.tool[0], "input": arguments})
    elif answer.text:
        content.append({"type": "text", "text": answer.text})
    stop = _STOP[answer.finish]
    body: Json = {
        "model": ask.model,
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": stop,
        "stop_sequence": None,
        "stop_details": None,
    }
    if stop == "refusal":
        body["stop_details"] = {"type": "refusal", "category": answer.script.category, "explanation": None}
    if not answer.script.no_usage:
        body["usage"] = _usage(ask.request, answer, context)
    return body


def _usage(request: Request, answer: Answer, context: Context) -> Json:
    usage, script = answer.usage, answer.script
    counts: Json = {
        "input_tokens": usage.input,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation": {"ephemeral_5m_input_tokens": usage.cache_write, "ephemeral_1h_input_tokens": 0},
        "output_tokens": usage.output,
        "output_tokens_details": {"thinking_tokens": script.thoughts},
        "service_tier": script.tier or ("batch" if context.in_batch else "standard"),
        "inference_geo": request.inference_geo or "global",
    }
    if script.searches:
        counts["server_tool_use"] = {"web_search_requests": script.searches, "web_fetch_requests": 0}
    if request.speed:
        counts["speed"] = request.speed
    return counts


def events(_: Ask, body: Json) -> Iterator[bytes]:
    ending = {key: body[key] for key in ("stop_reason", "stop_sequence", "stop_details")}
    begun: Json = body | dict.fromkeys(ending) | {"content": []}
    closing: Json = {"delta": ending}
    if usage := body.get("usage"):
        totals = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        late = ("output_tokens", "output_tokens_details", "server_tool_use")
        early = {key: value for key, value in usage.items() if key not in late}
        begun["usage"] = early | {"output_tokens": min(1, usage["output_tokens"])}
        closing["usage"] = {key: usage[key] for key in totals + late if key in usage}
    yield named_event("message_start", message=begun)
    yield named_event("ping")
    blanks = {"text": "", "input": {}, "thinking": "", "signature": ""}
    for index, block in enumerate(body["content"]):
        yield named_event(
            "content_block_start", index=index, content_block={k: blanks.get(k, v) for k, v in block.items()}
        )
        yield from (named_event("content_block_delta", index=index, delta=delta) for delta in _deltas(block))
        yield named_event("content_block_stop", index=index)
    yield named_event("message_delta", **closing)
    yield named_event("message_stop")


def _deltas(block: Json) -> list[Json]:
    if block["type"] == "tool_use":
        return [{"type": "input_json_delta", "partial_json": each} for each in pieces(encode(block["input"]).decode())]
    if block["type"] == "thinking":
        return [{"type": f"{field}_delta", field: block[field]} for field in ("thinking", "signature")]
    return [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]


MESSAGES = Endpoint("/v1/messages", read, reply, events)
