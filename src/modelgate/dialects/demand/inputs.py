"""OpenAI's endpoints that take an `input` and write nothing: embeddings and moderations."""

from typing import Any

from modelgate.dialects.demand.tally import Tally
from modelgate.dialects.shape import as_object, count_in, invalid, refuse_foreign
from modelgate.dialects.tokens import WEIGHT_PER_TOKEN
from modelgate.dialects.types import BASE64_VECTORS, Body, Demand

MAX_DIMENSIONS = 100_000
_MAX_INPUTS = 2048
_FOREIGN = {
    "messages": "Use input, or the chat.completions endpoint.",
    "contents": "Use input, or the generate_content endpoint.",
    "content": "Use input.",
}


def inspect_embeddings(body: Body) -> Demand:
    refuse_foreign(body, _FOREIGN, "embeddings")
    given = body.get("input")
    inputs: list[Any] = given if type(given) is list and not _is_tokens(given) else [given]
    if not 1 <= len(inputs) <= _MAX_INPUTS:
        raise invalid("input", f"a list of 1 to {_MAX_INPUTS:,} inputs")
    tally = Tally()
    tally.stream(body)
    for index, item in enumerate(inputs):
        if type(item) is str and item:
            tally.text(item, "input")
        elif _is_tokens(item):
            tally.weight += len(item) * WEIGHT_PER_TOKEN
        else:
            raise invalid(f"input[{index}]" if inputs is given else "input", "text that is not empty, or token ids")
    count_in(body, "dimensions", 1, MAX_DIMENSIONS)
    encoding = body.get("encoding_format", "float")
    if encoding not in ("float", "base64"):
        raise invalid("encoding_format", "float or base64")
    demand = tally.demand(0)
    demand.inputs = len(inputs)
    demand.reply_form = BASE64_VECTORS if encoding == "base64" else 0
    return demand


def inspect_moderations(body: Body) -> Demand:
    refuse_foreign(body, _FOREIGN, "moderations")
    given = body.get("input")
    inputs = [given] if type(given) is str else given
    if type(inputs) is not list or not inputs:
        raise invalid("input", "a string, or a list of strings or parts")
    tally = Tally()
    tally.stream(body)
    for index, item in enumerate(inputs):
        path = f"input[{index}]"
        if type(item) is not dict:
            tally.text(item, path)
        elif item.get("type") == "image_url":
            image = as_object(item.get("image_url"), f"{path}.image_url")
            tally.linked("images", image.get("url"), f"{path}.image_url.url")
        else:
            tally.text(item.get("text"), f"{path}.text")
    return tally.demand(0)


def _is_tokens(value: Any) -> bool:
    return type(value) is list and bool(value) and all(type(token) is int for token in value)
