"""Checks on the shape of a request's JSON. Each returns the value, or raises BadRequest naming the field."""

from collections.abc import Iterator, Mapping
from typing import Any

from modelgate.dialects.types import BadRequest, Body

# Their product stays far inside 32 bits.
MAX_OUTPUT_CAP = 2_000_000
MAX_ANSWERS = 128


def invalid(field: str, expected: str) -> BadRequest:
    return BadRequest("invalid_request", field, f"{field} must be {expected}.")


def too_deep() -> BadRequest:
    return BadRequest("invalid_request", "", "The request is nested too deeply. Flatten its schemas or arguments.")


def as_object(value: Any, field: str) -> Body:
    if type(value) is not dict:
        raise invalid(field, "an object")
    return value


def as_list(value: Any, field: str) -> list[Any]:
    if type(value) is not list:
        raise invalid(field, "a list")
    return value


def as_text(value: Any, field: str) -> str:
    if type(value) is not str:
        raise invalid(field, "a string")
    return value


def as_count(value: Any, field: str, least: int, most: int) -> int:
    if type(value) is float and value.is_integer():  # tables and some JSON writers turn 100 into 100.0
        value = int(value)
    if type(value) is not int or not least <= value <= most:
        raise invalid(field, f"a whole number from {least} to {most:,}")
    return value


def count_in(holder: Body, key: str, least: int, most: int, prefix: str = "") -> int | None:
    """The count under `key`, if there is one. A whole float is replaced with its integer."""
    value = holder.get(key)
    if value is None or (type(value) is int and least <= value <= most):
        return value
    holder[key] = count = as_count(value, prefix + key, least, most)
    return count


def check_numbers(holder: Body, keys: tuple[str, ...], prefix: str = "") -> None:
    for key in keys:
        if key in holder and type(holder[key]) not in (float, int):
            raise invalid(prefix + key, "a number")


def objects(value: Any, field: str) -> Iterator[tuple[Body, str]]:
    """Each object of a list, with its path."""
    for index, item in enumerate(as_list(value, field)):
        path = f"{field}[{index}]"
        yield as_object(item, path), path


def drop_nulls(holder: Body) -> None:
    if None in holder.values():
        for key in [key for key, value in holder.items() if value is None]:
            del holder[key]


def refuse_foreign(body: Body, advice: Mapping[str, str], endpoint: str) -> None:
    """Refuse the fields that belong to another dialect. Any other unknown field may be new, and passes."""
    if not advice.keys().isdisjoint(body):
        field = next(key for key in advice if key in body)
        raise BadRequest("wrong_dialect", field, f"{field} is not a field of {endpoint} requests. {advice[field]}")
