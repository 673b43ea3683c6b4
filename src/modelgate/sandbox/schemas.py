"""Walks JSON schemas, and makes a value that conforms to one."""

import math
from collections.abc import Iterator
from typing import Any

from modelgate.sandbox.wire import ApiError, Json

# Past this depth only what the schema demands is filled in, which ends a recursive one.
_FULL_DEPTH = 6
_MAX_DEPTH = 40
_MAX_ITEMS = 1000
_FORMATS = {
    "date-time": "2027-01-01T00:00:00Z",
    "date": "2027-01-01",
    "time": "00:00:00Z",
    "duration": "P1D",
    "email": "simulated@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def subschemas(schema: object) -> Iterator[Json]:
    """The schema and every schema written inside it."""
    if isinstance(schema, list):
        for member in schema:
            yield from subschemas(member)
    elif isinstance(schema, dict):
        yield schema
        for keyword in ("properties", "$defs", "definitions"):
            if isinstance(named := schema.get(keyword), dict):
                yield from subschemas(list(named.values()))
        for keyword in ("items", "prefixItems", "anyOf", "oneOf", "allOf"):
            yield from subschemas(schema.get(keyword))


def is_open_object(schema: Json) -> bool:
    is_object = "properties" in schema or schema.get("type") == "object"
    return is_object and schema.get("additionalProperties") is not False


def is_recursive(root: Json) -> bool:
    def loops(schema: Any, trail: frozenset[str]) -> bool:
        own = {key: value for key, value in schema.items() if key not in ("$defs", "definitions")}
        references = {part["$ref"] for part in subschemas(own) if isinstance(part.get("$ref"), str)}
        return any(ref in trail or loops(_resolve(root, ref), trail | {ref}) for ref in references)

    return loops(root, frozenset())


def example_of(schema: Json, text: str) -> Any:
    """A conforming value whose free strings are `text`. Patterns are not followed."""
    try:
        return _example(schema, schema, text, 0)
    except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as error:
        raise ApiError(400, f"Invalid schema: {error}") from None


def _resolve(root: Json, reference: str) -> Json:
    found: Any = root
    for step in reference.split("/")[1:]:
        found = found.get(step) if isinstance(found, dict) else None
    if not isinstance(found, dict):
        raise ApiError(400, f"Invalid schema: reference '{reference}' leads nowhere.")
    return found


def _example(schema: Any, root: Json, text: str, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise ValueError("it nests too deeply")
    if schema is True:
        return text
    if "$ref" in schema:
        return _example(_resolve(root, schema["$ref"]), root, text, depth + 1)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return schema["enum"][0]
    sparing = depth > _FULL_DEPTH
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        nests = [bool({"$ref", "properties"} & option.keys()) for option in options]
        return _example(options[nests.index(False) if sparing and False in nests else 0], root, text, depth + 1)
    kind = schema.get("type", "object" if "properties" in schema else "string")
    if isinstance(kind, list):
        kind = "null" if sparing and "null" in kind else kind[0]
    match kind.lower():
        case "object":
            wanted = schema.get("required", ())
            fields = schema.get("properties", {}).items()
            return {key: _example(part, root, text, depth + 1) for key, part in fields if key in wanted or not sparing}
        case "array":
            count = min(max(int(schema.get("minItems", 0)), not sparing), int(schema.get("maxItems", _MAX_ITEMS)))
            members = schema.get("prefixItems") or [schema.get("items", True)] * min(count, _MAX_ITEMS)
            return [_example(member, root, text, depth + 1) for member in members]
        case "string":
            fitted = text[: int(schema.get("maxLength", len(text)))].ljust(int(schema.get("minLength", 0)), ".")
            return _FORMATS.get(schema.get("format"), fitted)
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return True
        case "null":
            return None
    raise ValueError(f"'{kind}' is not a type")


def _number(schema: dict[str, float]) -> float:
    step = schema.get("multipleOf", 1)
    low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    near = round(min(max(step, low), high) / step) * step
    excluded = (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
    fitting = (value for value in (near, near + step, near - step) if low <= value <= high and value not in excluded)
    return next(fitting, (low + high) / 2)
