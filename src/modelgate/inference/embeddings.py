"""Several texts in one embeddings call. Gemini takes them as a list of requests, each of which translates alone."""

import msgspec
from msgspec import Raw, Struct

from modelgate.dialects import inspect_request, read_reply, render_request, translate_reply
from modelgate.dialects.shape import invalid, objects
from modelgate.dialects.types import BadRequest, Body, Demand, Endpoint, Reply, UnreadableReply, Usage
from modelgate.providers.faults import NOT_JSON
from modelgate.routing import Target

GEMINI_TEXTS_PER_CALL = 100

_encode = msgspec.json.encode


class _GeminiVectors(Struct, rename="camel"):
    embeddings: list[Raw]
    usage_metadata: Raw = Raw(b"null")


class _Vector(Struct):
    embedding: Raw
    index: int = 0


class _OpenAIVectors(Struct):
    data: list[_Vector]


def inspect_several(body: Body) -> Demand:
    """A `batchEmbedContents` body. The model in its URL serves every request."""
    if body.keys() != {"requests"} or not body["requests"]:
        raise invalid("requests", "a list of at least one request, and the only field")
    whole = Demand(0, 0, inputs=0, features={})
    for request, path in objects(body["requests"], "requests"):
        request.pop("model", None)
        try:
            demand = inspect_request("embed_content", request)
        except BadRequest as error:
            raise BadRequest(error.code, f"{path}.{error.field}", error.message) from None
        whole.input_tokens += demand.input_tokens
        whole.inputs += 1
        whole.features = {**(demand.features or {}), **(whole.features or {})}
    return whole


def render_several(source: Endpoint, body: Body, target: Target) -> list[Body]:
    """The body of each call. Gemini's own callers know its limit, so their list stays whole."""
    singles = body["requests"] if source == "embed_content" else [{**body, "input": text} for text in body["input"]]
    rendered = [render_request(source, target.wire, single, target.profile, 0, batch=False) for single in singles]
    if target.wire == "embed_content":
        model = f"models/{target.route.model.removeprefix('models/')}"
        named = [{"model": model, **single} for single in rendered]
        size = len(named) if source == target.wire else GEMINI_TEXTS_PER_CALL
        return [{"requests": named[start : start + size]} for start in range(0, len(named), size)]
    if len({single.get("dimensions") for single in rendered}) > 1:
        raise invalid("requests[*].outputDimensionality", "the same in every request to this model")
    return [{**rendered[0], "input": [single["input"] for single in rendered]}]


def read_several(
    source: Endpoint, wire: Endpoint, raws: list[bytes], demand: Demand, model: str
) -> tuple[bytes, Reply]:
    """The answer in the caller's dialect, `source`, and what it used. `raws` has the reply to each call."""
    raw = raws[0]
    try:
        if wire == "embeddings":
            vectors = sorted(msgspec.json.decode(raw, type=_OpenAIVectors).data, key=lambda vector: vector.index)
            _require_each(len(vectors), demand)
            reply = read_reply(wire, raw)
            values = [{"values": vector.embedding} for vector in vectors]
            return _encode({"embeddings": values, "usageMetadata": {"promptTokenCount": reply.usage.input}}), reply
        given = [msgspec.json.decode(each, type=_GeminiVectors) for each in raws]
    except NOT_JSON as error:
        raise UnreadableReply(f"The reply is not a list of embeddings: {error}") from None
    embeddings = [vector for each in given for vector in each.embeddings]
    _require_each(len(embeddings), demand)
    replies = [
        read_reply(wire, _encode({"embedding": embeddings[0], "usageMetadata": each.usage_metadata})) for each in given
    ]
    if source == wire:
        return raw, replies[0]
    estimated = any(each.estimated for each in replies)
    tokens = demand.input_tokens if estimated else sum(each.usage.input for each in replies)
    data = []
    for index, vector in enumerate(embeddings):
        single = translate_reply(wire, source, _encode({"embedding": vector}), demand.reply_form, model=model, now=0)
        embedding = msgspec.json.decode(single, type=_OpenAIVectors).data[0].embedding
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return _encode({"object": "list", "data": data, "model": model, "usage": usage}), Reply(Usage(tokens), estimated)


def _require_each(count: int, demand: Demand) -> None:
    if count != demand.inputs:
        raise UnreadableReply(f"The reply has {count} embeddings for {demand.inputs} inputs.")
