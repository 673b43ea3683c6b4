"""The Responses API."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from modelgate.sandbox.answers import Answer, Ask, Context, Endpoint
from modelgate.sandbox.openai import rules
from modelgate.sandbox.wire import ApiError, Body, Json, Strict, named_event, pieces


class Part(msgspec.Struct):
    type: Literal["input_text", "input_image", "input_audio", "input_file", "output_text", "refusal", "reasoning_text"]
    text: str | None = None
    image_url: str | None = None


class InputItem(msgspec.Struct):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[Part] | None = None
    call_id: str | None = None
    arguments: Any = None
    output: Any = None


class Format(Strict, omit_defaults=True):
    type: Literal["text", "json_object", "json_schema"]
    name: rules.Name | None = None
    description: str | None = None
    schema: Json | None = None
    strict: bool | None = None


class Text(Strict):
    format: Format | None = None
    verbosity: str | None = "medium"


class Request(Strict):
    model: str
    input: str | list[InputItem]
    instructions: str | None = None
    max_output_tokens: Annotated[int, msgspec.Meta(ge=16)] | None = None
    tools: list[Json] | None = None
    tool_choice: Literal["auto", "none", "required"] | Json | None = None
    text: Text | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    service_tier: str | None = None
    temperature: rules.Temperature | None = 1.0
    top_p: rules.Fraction | None = 1.0
    metadata: rules.Metadata | None = None
    reasoning: Json | None = None
    parallel_tool_calls: bool | None = None
    store: bool | None = None
    previous_response_id: str | None = None
    access_programs: Any = None
    background: Any = None
    background_options: Any = None
    context_management: Any = None
    conversation: Any = None
    image: Any = None
    include: Any = None
    max_tool_calls: Any = None
    moderation: Any = None
    prompt: Any = None
    prompt_cache_key: Any = None
    prompt_cache_options: Any = None
    prompt_cache_retention: Any = None
    safety_identifier: Any = None
    storage_routing: Any = None
    top_logprobs: Any = None
    truncation: Any = None
    user: Any = None


_read_request = rules.WORDING.reader(Request)
_NO_IMAGES = {
    "input_tokens": 0,
    "input_tokens_details": {"image_tokens": 0, "text_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"image_tokens": 0, "text_tokens": 0},
    "total_tokens": 0,
}
_INCOMPLETE = {"length": {"reason": "max_output_tokens"}, "blocked": {"reason": "content_filter"}}


def read(body: Body, context: Context) -> Ask:
    request = _read_request(body)
    ask = Ask(request.model, request, cap=request.max_output_tokens, stream=bool(request.stream))
    rules.check_streaming(ask, request.stream_options, context)
    ask.add_text(request.instructions or "")
    items = [InputItem(role="user", content=request.input)] if isinstance(request.input, str) else request.input
    _read_input(ask, request, items)
    if request.tools:
        functions = {
            str(rules.required(tool.get("name"), "tools.name")): rules.checked_schema(
                tool.get("parameters"), tool.get("strict"), "tools"
            )
            for tool in request.tools
            if tool.get("type") == "function"
        }
        choice = request.tool_choice
        answered = bool(items) and items[-1].type == "function_call_output"
        chosen = choice.get("name") if isinstance(choice, dict) else None
        ask.offer_tools(functions, chosen, may_call=choice != "none" and not answered)
    wanted = request.text.format if request.text else None
    if wanted and wanted.type == "json_schema":
        rules.required(wanted.name, "text.format.name")
        schema = rules.required(wanted.schema, "text.format.schema")
        ask.want_json(rules.checked_schema(schema, wanted.strict, "text.format"))
    elif wanted and wanted.type == "json_object":
        ask.want_json(None)
    return ask


def _read_input(ask: Ask, request: Request, items: list[InputItem]) -> None:
    calls = {item.call_id for item in items if item.type == "function_call"}
    for item in items:
        if item.type == "function_call_output" and item.call_id not in calls and not request.previous_response_id:
            message = f"No tool call found for function call output with call_id {item.call_id}."
            raise ApiError(400, message, param="input")
        if item.type != "message":
            ask.add_json(item.arguments or item.output)
            continue
        from_user = rules.required(item.role, "input.role") == "user"
        content = rules.required(item.content, "input.content")
        for part in [Part("input_text", content)] if isinstance(content, str) else content:
            if part.text is not None:
                ask.add_text(part.text, from_user)
            elif part.type != "refusal":
                ask.images += 1


def reply(ask: Ask, answer: Answer, context: Context) -> Json:
    request, usage = ask.request, answer.usage
    incomplete = _INCOMPLETE.get(answer.finish)
    status = "incomplete" if incomplete else "completed"
    counts = {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cache_write_tokens": usage.cache_write, "cached_tokens": usage.cache_read},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": answer.script.thoughts},
        "total_tokens": usage.prompt + usage.output,
    }
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": answer.created,
        "status": status,
        "background": False,
        "billing": {"payer": "developer"},
        "completed_at": None if incomplete else answer.created,
        "error": None,
        "frequency_penalty": 0.0,
        "incomplete_details": incomplete,
        "instructions": request.instructions,
        "max_output_tokens": request.max_output_tokens,
        "max_tool_calls": request.max_tool_calls,
        "model": ask.model,
        "output": _output(ask, answer, status),
        "parallel_tool_calls": request.parallel_tool_calls is not False,
        "presence_penalty": 0.0,
        "previous_response_id": request.previous_response_id,
        "prompt_cache_key": request.prompt_cache_key,
        "prompt_cache_retention": request.prompt_cache_retention,
        "reasoning": {"effort": None, "summary": None} | (request.reasoning or {}),
        "safety_identifier": request.safety_identifier,
        "service_tier": rules.tier_of(ask, answer, context),
        "store": request.store is not False,
        "temperature": request.temperature,
        "text": request.text or Text(Format("text")),
        "tool_choice": request.tool_choice or "auto",
        "tool_usage": {"image_gen": _NO_IMAGES, "web_search": {"num_requests": answer.script.searches}},
        "tools": request.tools or [],
        "top_logprobs": request.top_logprobs or 0,
        "top_p": request.top_p,
        "truncation": request.truncation or "disabled",
        "usage": None if answer.script.no_usage else counts,
        "user": request.user,
        "metadata": request.metadata or {},
    }


def _output(ask: Ask, answer: Answer, status: str) -> list[Json]:
    output: list[Json] = []
    if answer.script.thoughts:
        output.append({"id": f"rs_{answer.id}", "type": "reasoning", "summary": []})
    for index in range(answer.script.searches):
        action = {"type": "search", "query": "simulated"}
        output.append({"id": f"ws_{answer.id}{index}", "type": "web_search_call", "status": status, "action": action})
    if answer.finish == "tool" and ask.tool:
        call = {"arguments": answer.text, "call_id": f"call_{answer.id}", "name": ask.tool[0]}
        output.append({"id": f"fc_{answer.id}", "type": "function_call", "status": status, **call})
    elif answer.text:
        part: Json = {"type": "output_text", "annotations": [], "logprobs": [], "text": answer.text}
        if answer.finish == "refusal":
            part = {"type": "refusal", "refusal": answer.text}
        output.append(
            {"id": f"msg_{answer.id}", "type": "message", "status": status, "content": [part], "role": "assistant"}
        )
    return output


def events(_: Ask, body: Json) -> Iterator[bytes]:
    for number, (name, data) in enumerate(_steps(body)):
        yield named_event(f"response.{name}", sequence_number=number, **data)


def _steps(body: Json) -> Iterator[tuple[str, Json]]:
    begun = (
        body | {"status": "in_progress", "output": []} | dict.fromkeys(("usage", "completed_at", "incomplete_details"))
    )
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(body["output"]):
        blanks: Json = {"content": [], "arguments": "", "status": "in_progress"}
        yield "output_item.added", {"output_index": index, "item": {k: blanks.get(k, v) for k, v in item.items()}}
        place = {"item_id": item["id"], "output_index": index}
        if item["type"] == "function_call":
            yield from _deltas("function_call_arguments", "arguments", item["arguments"], place)
        for part in item.get("content", ()):
            field = "refusal" if part["type"] == "refusal" else "text"
            place |= {"content_index": 0}
            yield "content_part.added", place | {"part": part | {field: ""}}
            yield from _deltas(part["type"], field, part[field], place | {"logprobs": []})
            yield "content_part.done", place | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}
    yield body["status"], {"response": body}


def _deltas(name: str, field: str, text: str, place: Json) -> Iterator[tuple[str, Json]]:
    for piece in pieces(text):
        yield f"{name}.delta", place | {"delta": piece}
    yield f"{name}.done", place | {field: text}


RESPONSES = Endpoint("/v1/responses", read, reply, events)
