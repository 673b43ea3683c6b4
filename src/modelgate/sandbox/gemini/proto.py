"""Google's JSON habits: either key casing on the way in, and no zeros on the way out."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from modelgate.sandbox.wire import ApiError, Body, Json, Strict, Wording, encode

T = TypeVar("T")

WORDING = Wording(
    unknown='Invalid JSON payload received. Unknown name "{path}": Cannot find field.',
    missing="{path} is not specified.",
    invalid="Invalid value at '{path}': {reason}.",
)
# The keys inside these fields are the caller's own.
_FREE_FORM = {"args", "response", "metadata", "labels", "parametersJsonSchema", "responseJsonSchema", "userMetadata"}
_read_any = WORDING.reader(dict[str, Any])


class Message(Strict, rename="camel"):
    pass


def _camel(key: str) -> str:
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), key)


def camel_cased(value: Any) -> Any:
    """The same message with camelCase keys, and without its nulls, which mean "not set"."""
    if isinstance(value, list):
        return [camel_cased(member) for member in value]
    if not isinstance(value, dict):
        return value
    renamed = {_camel(key): member for key, member in value.items() if member is not None}
    for key, member in renamed.items():
        if key == "properties" and isinstance(member, dict):
            renamed[key] = {name: camel_cased(schema) for name, schema in member.items()}
        elif key not in _FREE_FORM:
            renamed[key] = camel_cased(member)
    return renamed


def reader(shape: type[T]) -> Callable[[Body], T]:
    read = WORDING.reader(shape)

    def read_either_casing(body: Body) -> T:
        try:
            return read(body)
        except ApiError:
            return read(encode(camel_cased(_read_any(body))))

    return read_either_casing


def without_zeros(message: Json) -> Json:
    return {key: value for key, value in message.items() if value}


def one_or_many(value: T | list[T]) -> list[T]:
    """A repeated field may be given as its only member."""
    return value if isinstance(value, list) else [value]


EMPTY = msgspec.Raw(b"{}")
