"""generateContent and the embedding calls."""

import base64
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from modelgate.sandbox.answers import DEFAULT_DIMENSIONS, Answer, Ask, Context, Endpoint, embedding_of
from modelgate.sandbox.gemini.proto import WORDING, Message, camel_cased, one_or_many, reader, without_zeros
from modelgate.sandbox.schemas import subschemas
from modelgate.sandbox.wire import ApiError, Body, Json, event, pieces

SIGNATURE = base64.b64encode(b"sandbox thought").decode()
_SKIP = "skip_thought_signature_validator"
_GOOD_SIGNATURES = (SIGNATURE, _SKIP, base64.b64encode(_SKIP.encode()).decode())
_UNSIGNED_MODEL = re.compile(r"gemini-[12]\b")
_FINISH = {"stop": "STOP", "length": "MAX_TOKENS", "tool": "STOP", "refusal": "SAFETY"}
# `responseSchema` and `parameters` take this subset of OpenAPI, and not JSON Schema.
_SCHEMA_FIELDS = {
    *("type", "format", "title", "description", "nullable", "enum", "default", "example", "anyOf", "pattern"),
    *("items", "minItems", "maxItems", "minimum", "maximum", "minLength", "maxLength"),
    *("properties", "required", "propertyOrdering", "minProperties", "maxProperties"),
}


class Blob(Message):
    mime_type: str
    data: str


class FileData(Message):
    file_uri: str
    mime_type: str | None = None


class FunctionCall(Message):
    name: str
    id: str | None = None
    args: Json | None = None


class FunctionResponse(Message):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    response: Json
    id: str | None = None
    parts: Any = None


class Part(Message):
    text: str | None = None
    inline_data: Blob | None = None
    file_data: FileData | None = None
    function_call: FunctionCall | None = None
    function_response: FunctionResponse | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    code_execution_result: Any = None
    executable_code: Any = None
    media_resolution: Any = None
    part_metadata: Any = None
    tool_call: Any = None
    tool_response: Any = None
    video_metadata: Any = None


class Content(Message):
    parts: Part | Annotated[list[Part], msgspec.Meta(min_length=1)]
    role: str = "user"


class Declaration(Message):
    name: str
    description: str | None = None
    parameters: Json | None = None
    parameters_json_schema: Json | None = None
    behavior: Any = None
    response: Any = None
    response_json_schema: Any = None


class Tool(Message):
    function_declarations: tuple[Declaration, ...] = ()
    code_execution: Any = None
    computer_use: Any = None
    file_search: Any = None
    google_maps: Any = None
    google_search: Any = None
    google_search_retrieval: Any = None
    mcp_servers: Any = None
    url_context: Any = None


class Calling(Message):
    mode: str = "AUTO"
    allowed_function_names: tuple[str, ...] = ()


class ToolConfig(Message):
    function_calling_config: Calling | None = None
    include_server_side_tool_invocations: Any = None
    retrieval_config: Any = None


class Thinking(Message):
    include_thoughts: bool = False
    thinking_budget: int | None = None
    thinking_level: str | None = None


class Config(Message):
    max_output_tokens: Annotated[int, msgspec.Meta(ge=1)] | None = None
    candidate_count: Annotated[int, msgspec.Meta(ge=1, le=8)] = 1
    response_mime_type: Literal["text/plain", "application/json", "text/x.enum"] = "text/plain"
    response_schema: Json | None = None
    response_json_schema: Json | None = None
    thinking_config: Thinking | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None
    stop_sequences: Annotated[list[str], msgspec.Meta(max_length=5)] | None = None
    audio_transcription_config: Any = None
    enable_enhanced_civic_answers: Any = None
    frequency_penalty: Any = None
    image_config: Any = None
    logprobs: Any = None
    media_resolution: Any = None
    presence_penalty: Any = None
    response_logprobs: Any = None
    response_modalities: Any = None
    seed: Any = None
    speech_config: Any = None
    top_k: Any = None
    top_p: Any = None


class Request(Message):
    contents: Content | Annotated[list[Content], msgspec.Meta(min_length=1)]
    model: str | None = None
    system_instruction: Content | None = None
    generation_config: Config | None = None
    tools: list[Tool] | None = None
    tool_config: ToolConfig | None = None
    service_tier: str | None = None
    cache_control: Any = None
    cached_content: Any = None
    continuation_token: Any = None
    labels: Any = None
    safety_settings: Any = None
    store: Any = None


class EmbedRequest(Message):
    content: Content
    model: str | None = None
    output_dimensionality: Annotated[int, msgspec.Meta(ge=1, le=3072)] = DEFAULT_DIMENSIONS
    task_type: str | None = None
    title: str | None = None


class EmbedRequests(Message):
    requests: Annotated[list[EmbedRequest], msgspec.Meta(min_length=1, max_length=100)]


_read_request = reader(Request)
_read_embed_request = reader(EmbedRequest)
_read_embed_requests = reader(EmbedRequests)


def read(body: Body, context: Context) -> Ask:
    request = _read_request(body)
    _check_model(request.model, context)
    if context.in_batch and request.service_tier:
        raise ApiError(400, "serviceTier is not supported in a batch.")
    ask = Ask(context.model, request, stream=context.stream)
    if request.system_instruction:
        for part in one_or_many(request.system_instruction.parts):
            ask.add_text(part.text or "")
    contents = one_or_many(request.contents)
    for content in contents:
        _read_content(ask, content)
    if request.tools:
        calling = (request.tool_config and request.tool_config.function_calling_config) or Calling()
        answered = any(part.function_response for part in one_or_many(contents[-1].parts))
        declared = (each for tool in request.tools for each in tool.function_declarations)
        ask.offer_tools(
            {each.name: _schema(each.parameters, each.parameters_json_schema) or {} for each in declared},
            chosen=next(iter(calling.allowed_function_names), None),
            may_call=calling.mode.upper() != "NONE" and not answered,
        )
    if config := request.generation_config:
        ask.cap, ask.choices = config.max_output_tokens, config.candidate_count
        schema = _schema(config.response_schema, config.response_json_schema)
        if config.response_mime_type == "application/json":
            ask.want_json(schema)
        elif schema is not None and config.response_mime_type == "text/plain":
            raise ApiError(400, "A response schema with a response mime type of 'text/plain' is unsupported.")
    return ask


def _check_model(named: str | None, context: Context) -> None:
    if named and named.removeprefix("models/") != context.model:
        raise ApiError(400, f"The request's model, {named}, is not the model in the URL.")


def _read_content(ask: Ask, content: Content) -> None:
    if content.role not in ("user", "model"):
        raise ApiError(400, "Please use a valid role: user, model.")
    # Of several calls in one turn, only the first carries a signature.
    needs_signature = True
    for part in one_or_many(content.parts):
        if part.text is not None:
            ask.add_text(part.text, content.role == "user")
        elif part.inline_data or part.file_data:
            ask.images += 1
        elif part.function_call:
            if (
                needs_signature
                and part.thought_signature not in _GOOD_SIGNATURES
                and not _UNSIGNED_MODEL.match(ask.model)
            ):
                raise ApiError(400, "Function call is missing a valid thought_signature in functionCall parts.")
            needs_signature = False
            ask.add_json(part.function_call.args)
        elif part.function_response:
            ask.add_json(part.function_response.response)
        elif part == Part():
            raise ApiError(400, "contents.parts: required oneof field 'data' must have one initialized field.")


def _schema(open_api: Json | None, json_schema: Json | None) -> Json | None:
    if open_api is None:
        return json_schema
    if json_schema is not None:
        raise ApiError(400, "A schema and a JSON schema must not both be set.")
    schema: Json = camel_cased(open_api)
    for part in subschemas(schema):
        if unknown := part.keys() - _SCHEMA_FIELDS:
            raise ApiError(400, WORDING.unknown.format(path=min(unknown)))
    return schema


def reply(ask: Ask, answer: Answer, context: Context) -> Json:
    body: Json
    if answer.finish == "blocked":
        body = {"promptFeedback": {"blockReason": "SAFETY"}}
    else:
        body = {"candidates": [_candidate(ask, answer, index) for index in range(ask.choices)]}
    usage, script = answer.usage, answer.script
    if not script.no_usage:
        prompt = usage.prompt
        body["usageMetadata"] = without_zeros(
            {
                "promptTokenCount": prompt,
                "candidatesTokenCount": usage.output - script.thoughts,
                "totalTokenCount": prompt + usage.output,
                "cachedContentTokenCount": usage.cache_read,
                "promptTokensDetails": [{"modality": "TEXT", "tokenCount": prompt}] if prompt else None,
                "thoughtsTokenCount": script.thoughts,
                "serviceTier": script.tier or ask.request.service_tier or "standard",
            }
        )
    body["modelVersion"] = ask.model
    body["responseId"] = answer.id
    return body


def _candidate(ask: Ask, answer: Answer, index: int) -> Json:
    content: Json = {"role": "model"}
    candidate: Json = {"content": content, "finishReason": _FINISH[answer.finish], "index": index}
    if answer.finish == "refusal":
        del candidate["content"]
    elif answer.finish == "tool" and ask.tool:
        call = {"name": ask.tool[0], "args": msgspec.json.decode(answer.text)}
        content["parts"] = [{"functionCall": call, "thoughtSignature": SIGNATURE}]
    elif answer.text:
        content["parts"] = [{"text": answer.text}]
    if answer.script.thoughts and "parts" in content and _shows_thoughts(ask.request.generation_config):
        content["parts"].insert(0, {"text": "Simulated thinking.", "thought": True})
    if answer.script.searches:
        queries = [f"simulated {number}" for number in range(answer.script.searches)]
        candidate["groundingMetadata"] = {"webSearchQueries": queries}
    return candidate


def _shows_thoughts(config: Config | None) -> bool:
    return bool(config and config.thinking_config and config.thinking_config.include_thoughts)


def events(_: Ask, body: Json) -> Iterator[bytes]:
    """Every event is a whole response. The last has the final part, the finish reason and the full usage."""
    head = {"modelVersion": body["modelVersion"], "responseId": body["responseId"]}
    if prompt := body.get("usageMetadata", {}).get("promptTokenCount"):
        head["usageMetadata"] = {"promptTokenCount": prompt, "totalTokenCount": prompt}
    for candidate in body.get("candidates", ()):
        if parts := candidate.get("content", {}).get("parts"):
            *early, last = (piece for part in parts for piece in _pieces_of(part))
            for piece in early:
                step = {"content": {"role": "model", "parts": [piece]}, "index": candidate["index"]}
                yield event({"candidates": [step], **head})
            candidate["content"]["parts"] = [last]
    yield event(body)


def _pieces_of(part: Json) -> list[Json]:
    return [part | {"text": piece} for piece in pieces(part["text"])] if "text" in part else [part]


def _ask_for_vectors(requests: list[EmbedRequest], context: Context) -> Ask:
    ask = Ask(context.model, [], generates=False)
    for request in requests:
        _check_model(request.model, context)
        _read_content(ask, request.content)
        text = "".join(part.text or "" for part in one_or_many(request.content.parts))
        ask.request.append({"values": embedding_of(text, request.output_dimensionality)})
    return ask


def _read_embed(body: Body, context: Context) -> Ask:
    return _ask_for_vectors([_read_embed_request(body)], context)


def _read_embed_many(body: Body, context: Context) -> Ask:
    requests = _read_embed_requests(body).requests
    if not all(request.model for request in requests):
        raise ApiError(400, WORDING.missing.format(path="BatchEmbedContentsRequest.requests.model"))
    return _ask_for_vectors(requests, context)


def _embed_reply(ask: Ask, answer: Answer, context: Context) -> Json:
    if context.in_batch and not answer.script.no_usage:
        return {"tokenCount": str(answer.usage.prompt), "embedding": ask.request[0]}
    return {"embedding": ask.request[0]} | _embed_usage(answer)


def _embed_many_reply(ask: Ask, answer: Answer, _: Context) -> Json:
    return {"embeddings": ask.request} | _embed_usage(answer)


def _embed_usage(answer: Answer) -> Json:
    return {} if answer.script.no_usage else {"usageMetadata": {"promptTokenCount": answer.usage.prompt}}


GENERATE = Endpoint("GenerateContent", read, reply, events)
EMBED = Endpoint("EmbedContent", _read_embed, _embed_reply)
EMBED_MANY = Endpoint("BatchEmbedContents", _read_embed_many, _embed_many_reply)
