"""JSON schemas, as each provider wants them."""

import json
import re
from collections.abc import Callable
from typing import Any

from modelgate.dialects.demand.gemini import camel_case
from modelgate.dialects.shape import as_object, too_deep
from modelgate.dialects.translate.carry import cannot_carry
from modelgate.dialects.types import Body

# These two bound the work that one schema can ask for.
_MAX_PATH_LENGTH = 2000
_MAX_REFERENCES = 10_000
_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
_INNER_SCHEMAS = ("items", "prefixItems", "anyOf", "allOf", "oneOf", "not")
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems", "minProperties", "maxProperties"),
)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?").fullmatch
_INT64_KEYWORDS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


def _rewrite(schema: Any, path: str, change: Callable[[Body, str], Body]) -> Any:
    """A copy in which `change` has seen each schema. A property's name, a default or an enum is never taken for one."""
    if len(path) > _MAX_PATH_LENGTH:
        raise too_deep()
    if type(schema) is list:
        return [_rewrite(inner, f"{path}[{index}]", change) for index, inner in enumerate(schema)]
    if type(schema) is not dict:
        return schema
    copy = change(dict(schema), path)
    for key, value in copy.items():
        if key in _NAMED_SCHEMAS and type(value) is dict:
            copy[key] = {name: _rewrite(inner, f"{path}.{key}.{name}", change) for name, inner in value.items()}
        elif key in _INNER_SCHEMAS or key == "additionalProperties":
            copy[key] = _rewrite(value, f"{path}.{key}", change)
    return copy


def _is_object(schema: Body) -> bool:
    kind = schema.get("type")
    return kind == "object" or "properties" in schema or (type(kind) is list and "object" in kind)


def for_anthropic(schema: Body, field: str) -> Body:
    """Anthropic enforces only closed objects. Closing one keeps every answer valid under the caller's schema."""
    references: list[tuple[str, str]] = []

    def close(node: Body, path: str) -> Body:
        for key, value in node.items():
            if key in _BOUNDS or (key == "minItems" and value not in (0, 1)):
                raise cannot_carry(f"{path}.{key}", "It enforces no such bounds. Say it in a description.")
        if _is_object(node) and node.get("additionalProperties") is not False:
            if "additionalProperties" in node or "properties" not in node:
                raise cannot_carry(f"{path}.additionalProperties", "List the object's properties and set it to false.")
            node["additionalProperties"] = False
        if type(node.get("$ref")) is str:
            if len(references) == _MAX_REFERENCES:
                raise cannot_carry(field, f"It may hold at most {_MAX_REFERENCES:,} references.")
            references.append((path, field + node["$ref"].removeprefix("#").replace("/", ".")))
        return node

    closed: Body = _rewrite(schema, field, close)
    if references:
        _refuse_recursion(references)
    return closed


def _refuse_recursion(references: list[tuple[str, str]]) -> None:
    """Each reference is where it stands and where it points."""
    # A target leads to the targets right inside it, and to those of its own references, which come with their place.
    leads: dict[str, list[tuple[str, str]]] = {_prefix(target): [] for _, target in references}
    steps = [(target, "", target) for target in leads]
    steps += [(_prefix(place), place, _prefix(target)) for place, target in references]
    around: list[str] = []
    for at, place, target in sorted(steps):  # all that is inside a target comes right after it
        while around and not at.startswith(around[-1]):
            around.pop()
        if around:
            leads[around[-1]].append((place, target))
        if not place:
            around.append(target)
    finished: dict[str, bool] = {}

    def follow(place: str, target: str) -> None:
        if target not in finished:
            finished[target] = False
            for inner_place, inner in leads[target]:
                follow(inner_place or place, inner)
            finished[target] = True
        elif not finished[target]:
            raise cannot_carry(f"{place}.$ref", "It takes no recursive schemas. Write out a fixed depth.")

    for place, target in references:
        follow(place, _prefix(target))


def _prefix(path: str) -> str:
    """What every path inside this one starts with, once it is written this way too."""
    return path.replace("[", ".[") + "."


def fits_openai_strict_mode(schema: Body) -> bool:
    """OpenAI enforces a schema only if it is an object, and all of its objects are closed with nothing optional."""
    faults = []

    def check(node: Body, path: str) -> Body:
        names, required = node.get("properties", {}), node.get("required", [])
        listed = {name for name in required if type(name) is str} if type(required) is list else None
        complete = type(names) is dict and listed is not None and listed.issuperset(names)
        closed = not _is_object(node) or (complete and node.get("additionalProperties") is False)
        if not closed or "allOf" in node or "oneOf" in node or "not" in node:
            faults.append(path)
        return node

    _rewrite(schema, "", check)
    return schema.get("type") == "object" and not faults


def from_gemini(schema: Any, field: str) -> Body:
    """Gemini's own Schema, a subset of OpenAPI with types in capitals, as a JSON schema."""
    converted: Body = _rewrite(as_object(schema, field), field, _plain_node)
    return converted


def _plain_node(given: Body, _path: str) -> Body:
    names = {"defs": "$defs", "ref": "$ref"}
    node = {names.get(key) or camel_case(key): value for key, value in given.items() if value is not None}
    if type(node.get("type")) is str:
        node["type"] = node["type"].lower()
    if type(node.get("$ref")) is str:
        node["$ref"] = node["$ref"].replace("#/defs/", "#/$defs/")
    if node.get("format") == "enum":
        del node["format"]
    if node.get("type") in ("integer", "number") and type(node.get("enum")) is list:  # Gemini lists them as strings
        node["enum"] = [json.loads(each) if type(each) is str and _NUMBER(each) else each for each in node["enum"]]
    if "example" in node:
        node["examples"] = [node.pop("example")]
    for key in _INT64_KEYWORDS:
        if type(node.get(key)) is str and node[key].isdecimal() and len(node[key]) < 20:
            node[key] = int(node[key])
    order, properties = node.pop("propertyOrdering", None), node.get("properties")
    if type(order) is list and type(properties) is dict:
        first = {name: properties[name] for name in order if type(name) is str and name in properties}
        node["properties"] = first | properties
    if node.pop("nullable", False):
        return {"anyOf": [node, {"type": "null"}]}
    return node
