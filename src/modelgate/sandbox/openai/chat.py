"""Chat completions."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from modelgate.sandbox.answers import Answer, Ask, Context, Endpoint
from modelgate.sandbox.openai import rules
from modelgate.sandbox.wire import ApiError, Body, Json, Strict, event, pieces


class ImageUrl(msgspec.Struct):
    url: str


class Part(msgspec.Struct):
    type: Literal["text", "image_url", "input_audio", "file", "refusal"]
    text: str | None = None
    image_url: ImageUrl | None = None


class FunctionCall(msgspec.Struct):
    name: str
    arguments: str


class ToolCall(msgspec.Struct):
    id: str
    type: str
    function: FunctionCall | None = None


class Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class Function(msgspec.Struct):
    name: rules.Name
    parameters: Json | None = None
    strict: bool | None = None


class Tool(msgspec.Struct):
    type: Literal["function", "custom"]
    function: Function | None = None


class ToolChoice(msgspec.Struct):
    type: str
    function: Function | None = None


class JsonSchema(Strict):
    name: rules.Name
    description: str | None = None
    schema: Json | None = None
    strict: bool | None = None


class Format(Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class Request(Strict):
    model: str
    messages: Annotated[list[Message], msgspec.Meta(min_length=1)]
    max_tokens: rules.Positive | None = None
    max_completion_tokens: rules.Positive | None = None
    n: Annotated[int, msgspec.Meta(ge=1, le=128)] | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    response_format: Format | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    service_tier: str | None = None
    temperature: rules.Temperature | None = None
    top_p: rules.Fraction | None = None
    stop: str | Annotated[list[str], msgspec.Meta(max_length=4)] | None = None
    metadata: rules.Metadata | None = None
    audio: Any = None
    frequency_penalty: Any = None
    function_call: Any = None
    functions: Any = None
    logit_bias: Any = None
    logprobs: Any = None
    modalities: Any = None
    moderation: Any = None
    parallel_tool_calls: Any = None
    prediction: Any = None
    presence_penalty: Any = None
    prompt_cache_key: Any = None
    prompt_cache_options: Any = None
    prompt_cache_retention: Any = None
    reasoning_effort: Any = None
    safety_identifier: Any = None
    seed: Any = None
    store: Any = None
    top_logprobs: Any = None
    user: Any = None
    verbosity: Any = None
    web_search_options: Any = None


_read_request = rules.WORDING.reader(Request)
_FINISH = {"stop": "stop", "length": "length", "tool": "tool_calls", "refusal": "stop", "blocked": "content_filter"}


def read(body: Body, context: Context) -> Ask:
    request = _read_request(body)
    if request.max_tokens and rules.REASONING_MODEL.match(request.model):
        message = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
        raise ApiError(400, message, "unsupported_parameter", "max_tokens")
    cap = request.max_completion_tokens or request.max_tokens
    ask = Ask(request.model, request, cap=cap, choices=request.n or 1, stream=bool(request.stream))
    rules.check_streaming(ask, request.stream_options, context)
    _read_messages(ask, request.messages)
    if request.tools:
        _read_tools(ask, request, request.tools)
    elif request.tool_choice:
        raise ApiError(400, "'tool_choice' is only allowed when 'tools' are specified.", param="tool_choice")
    if request.response_format and request.response_format.type == "json_schema":
        named = rules.required(request.response_format.json_schema, "response_format.json_schema")
        ask.want_json(rules.checked_schema(named.schema, named.strict, "response_format"))
    elif request.response_format and request.response_format.type == "json_object":
        ask.want_json(None)
    return ask


def _read_messages(ask: Ask, messages: list[Message]) -> None:
    unanswered: list[str] = []
    for message in messages:
        if message.role == "tool":
            if message.tool_call_id not in unanswered:
                text = "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'."
                raise ApiError(400, text, param="messages")
            unanswered.remove(message.tool_call_id)
        elif unanswered:
            break
        if message.tool_calls:
            unanswered = [call.id for call in message.tool_calls]
            ask.add_json(message.tool_calls)
        if isinstance(message.content, str):
            ask.add_text(message.content, message.role == "user")
        elif message.content is not None:
            for part in message.content:
                if part.type == "text":
                    ask.add_text(rules.required(part.text, "messages.content.text"), message.role == "user")
                elif part.type != "refusal":
                    ask.images += 1
        elif message.role != "assistant":
            rules.required(message.content, "messages.content")
    if unanswered:
        text = f"An assistant message with 'tool_calls' must be followed by tool messages for: {', '.join(unanswered)}"
        raise ApiError(400, text, param="messages")


def _read_tools(ask: Ask, request: Request, tools: list[Tool]) -> None:
    functions = [rules.required(tool.function, "tools.function") for tool in tools if tool.type == "function"]
    choice = request.tool_choice
    ask.offer_tools(
        {each.name: rules.checked_schema(each.parameters, each.strict, "tools") for each in functions},
        chosen=choice.function.name if isinstance(choice, ToolChoice) and choice.function else None,
        may_call=choice != "none" and request.messages[-1].role != "tool",
    )


def reply(ask: Ask, answer: Answer, context: Context) -> Json:
    body: Json = {
        "id": f"chatcmpl-{answer.id}",
        "object": "chat.completion",
        "created": answer.created,
        "model": ask.model,
        "choices": [_choice(ask, answer, index) for index in range(ask.choices)],
        "usage": _usage(answer),
        "service_tier": rules.tier_of(ask, answer, context),
        "system_fingerprint": "fp_sandbox",
    }
    if answer.script.no_usage:
        del body["usage"]
    return body


def _choice(ask: Ask, answer: Answer, index: int) -> Json:
    message: Json = {"role": "assistant", "content": answer.text, "refusal": None, "annotations": []}
    if answer.finish == "refusal":
        message.update(content=None, refusal=answer.text)
    elif answer.finish == "tool" and ask.tool:
        function = {"name": ask.tool[0], "arguments": answer.text}
        call = {"id": f"call_{answer.id}{index}", "type": "function", "function": function}
        message.update(content=None, tool_calls=[call])
    return {"index": index, "message": message, "logprobs": None, "finish_reason": _FINISH[answer.finish]}


def _usage(answer: Answer) -> Json:
    usage = answer.usage
    prompt = usage.prompt
    details = {"cached_tokens": usage.cache_read, "audio_tokens": 0}
    if usage.cache_write:
        details["cache_write_tokens"] = usage.cache_write
    return {
        "prompt_tokens": prompt,
        "completion_tokens": usage.output,
        "total_tokens": prompt + usage.output,
        "prompt_tokens_details": details,
        "completion_tokens_details": {
            "reasoning_tokens": answer.script.thoughts,
            "audio_tokens": 0,
            "accepted_prediction_tokens": 0,
            "rejected_prediction_tokens": 0,
        },
    }


def events(ask: Ask, body: Json) -> Iterator[bytes]:
    with_usage = (ask.request.stream_options or {}).get("include_usage")
    head = {key: value for key, value in body.items() if key != "usage"} | {"object": "chat.completion.chunk"}
    if with_usage:
        head["usage"] = None
    for choice in body["choices"]:
        steps: list[tuple[Json, str | None]] = [(delta, None) for delta in _deltas(choice["message"])]
        for delta, finish in (*steps, ({}, choice["finish_reason"])):
            step = {"index": choice["index"], "delta": delta, "logprobs": None, "finish_reason": finish}
            yield event(head | {"choices": [step]})
    if with_usage and "usage" in body:
        yield event(head | {"choices": [], "usage": body["usage"]})
    yield b"data: [DONE]\n\n"


def _deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": None if message["content"] is None else "", "refusal": None}
    for field in ("content", "refusal"):
        yield from ({field: piece} for piece in pieces(message[field] or ""))
    for call in message.get("tool_calls", ()):
        yield {"tool_calls": [call | {"index": 0, "function": call["function"] | {"arguments": ""}}]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}


CHAT = Endpoint("/v1/chat/completions", read, reply, events)
