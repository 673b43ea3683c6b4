"""What the readers of all dialects share."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from modelgate.dialects.tokens import json_weight, text_weight, tokens
from modelgate.dialects.types import Usage

Count = Annotated[int, Meta(ge=0, le=500_000_000)]
Shape = TypeVar("Shape")

# Where the three dialects put what a model wrote.
_TEXT_KEYS = frozenset({"content", "text", "refusal", "thinking", "arguments", "reasoning_content", "transcript"})
_ARGUMENT_KEYS = frozenset({"input", "args"})


class Wire(Struct, gc=False):
    """A piece of a provider's reply. Fields that are not declared are skipped."""


def decoder(shape: type[Shape], *usage_keys: str) -> Callable[[bytes | Raw], Shape]:
    """Decodes a reply. Usage of an unknown shape is left out, so that the answer can still be delivered."""
    # Not strict: Gemini gives some counts as strings.
    quick = msgspec.json.Decoder(shape, strict=False).decode

    def decode(raw: bytes | Raw) -> Shape:
        try:
            return quick(raw)
        except msgspec.ValidationError:
            fields = msgspec.json.decode(raw, type=dict[str, Raw])
            return quick(msgspec.json.encode({key: value for key, value in fields.items() if key not in usage_keys}))

    return decode


def estimated_usage(raw: bytes | Raw, key: str, web_searches: int = 0, file_searches: int = 0) -> Usage:
    """An estimate of what the model wrote under `key`."""
    output = tokens(_written_weight(msgspec.json.decode(raw).get(key)))
    return Usage(output=output, web_searches=web_searches, file_searches=file_searches)


def _written_weight(value: Any) -> int:
    if type(value) is list:
        return sum(map(_written_weight, value))
    if type(value) is not dict:
        return 0
    weight = 0
    for key, inner in value.items():
        if key in _TEXT_KEYS and type(inner) is str:
            weight += text_weight(inner)
        elif key == "reasoning" and type(inner) is str:
            weight += 0 if value.get("reasoning_content") else text_weight(inner)  # vLLM may send both
        elif key in _ARGUMENT_KEYS:
            weight += json_weight(inner)
        elif key != "groundingMetadata":
            weight += _written_weight(inner)
    return weight
