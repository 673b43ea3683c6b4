"""Embeddings."""

import base64
import struct
from typing import Annotated, Any, Literal

import msgspec

from modelgate.sandbox.answers import (
    CHARACTERS_PER_TOKEN,
    DEFAULT_DIMENSIONS,
    Answer,
    Ask,
    Context,
    Endpoint,
    embedding_of,
)
from modelgate.sandbox.openai import rules
from modelgate.sandbox.wire import ApiError, Body, Json, Strict

MAX_INPUTS = 2048


class Request(Strict):
    model: str
    input: str | list[str | int | list[int]]
    dimensions: Annotated[int, msgspec.Meta(ge=1, le=3072)] | None = None
    encoding_format: Literal["float", "base64"] | None = None
    user: str | None = None


_read_request = rules.WORDING.reader(Request)


def inputs_of(given: Any) -> list[Any]:
    """One entry for each vector: a text, or a list of token ids."""
    return given if isinstance(given, list) and given and not isinstance(given[0], int) else [given]


def read(body: Body, _: Context) -> Ask:
    request = _read_request(body)
    inputs = inputs_of(request.input)
    if len(inputs) > MAX_INPUTS or not all(each and not isinstance(each, int) for each in inputs):
        raise ApiError(400, f"'$.input' is invalid. Give 1 to {MAX_INPUTS} inputs, none of them empty.", param="input")
    ask = Ask(request.model, request, generates=False)
    for each in inputs:
        if isinstance(each, str):
            ask.add_text(each, from_user=True)
        else:
            ask.characters += len(each) * CHARACTERS_PER_TOKEN
    return ask


def reply(ask: Ask, answer: Answer, _: Context) -> Json:
    data = [
        {"object": "embedding", "embedding": _vector(str(each), ask.request), "index": index}
        for index, each in enumerate(inputs_of(ask.request.input))
    ]
    body: Json = {"object": "list", "data": data, "model": ask.model}
    if not answer.script.no_usage:
        body["usage"] = {"prompt_tokens": answer.usage.prompt, "total_tokens": answer.usage.prompt}
    return body


def _vector(text: str, request: Request) -> list[float] | str:
    values = embedding_of(text, request.dimensions or DEFAULT_DIMENSIONS)
    if request.encoding_format == "base64":
        return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()
    return values


EMBEDDINGS = Endpoint("/v1/embeddings", read, reply)
