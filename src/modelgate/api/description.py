"""Finishes the OpenAPI description with what FastAPI cannot learn from the endpoints' signatures."""

import re
from functools import cache
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.routing import APIRoute
from pydantic import BaseModel

from modelgate.api.sdk_errors import Face, face_of

Json = dict[str, Any]

SCHEMAS = "#/components/schemas/"
TEXT, NUMBER, OBJECT = {"type": "string"}, {"type": "integer"}, {"type": "object"}
BYTES = {"type": "string", "format": "binary"}
INTRODUCTION = (
    "Send a key as `Authorization: Bearer KEY`, `x-api-key` or `x-goog-api-key`. "
    "Amounts are exact decimal strings, in USD. Times are RFC 3339. "
    "A list's `next` is the `after` of its next page, or null."
)
KEY_SCHEMES = {
    "BearerKey": {"type": "http", "scheme": "bearer"},
    "ApiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"},
    "GoogleApiKey": {"type": "apiKey", "in": "header", "name": "x-goog-api-key"},
}
ADMIN_SCHEME = {"AdminToken": {"type": "http", "scheme": "bearer", "description": "The operator's admin token."}}
OPERATOR_PATHS = ("/v1/admin/", "/metrics")
PLAIN_NAMES = {
    r"Page_(\w+)_": r"\1Page",
    "modelgate__jobs__states__Status": "JobStatus",
    "modelgate__inference__records__Status": "RequestStatus",
    "modelgate__callbacks__outbox__Status": "EventStatus",
}
ERROR_NAMES = {None: "Error", "openai": "OpenAIError", "anthropic": "AnthropicError", "gemini": "GeminiError"}
ERRORS = {"4XX": "Refused.", "5XX": "The gateway, or something that it needs, failed."}


def _object(**fields: Json) -> Json:
    return {**OBJECT, "properties": fields, "required": list(fields)}


_TEXT_OR_NULL = {"type": ["string", "null"]}
SDK_ERRORS: dict[Face, Json] = {
    "openai": _object(error=_object(message=TEXT, type=TEXT, param=_TEXT_OR_NULL, code=TEXT)),
    "anthropic": _object(type=TEXT, error=_object(type=TEXT, message=TEXT, details=OBJECT)),
    "gemini": _object(
        error=_object(code=NUMBER, message=TEXT, status=TEXT, details={"type": "array", "items": OBJECT})
    ),
}


def operation_id(route: APIRoute) -> str:
    return f"admin_{route.name}" if route.path.startswith("/v1/admin/") else route.name


def schema_of(shape: type[BaseModel] | type[msgspec.Struct]) -> Json:
    """For a body that an endpoint reads or writes for itself. Its `$defs` become components."""
    if issubclass(shape, msgspec.Struct):
        [reference], named = msgspec.json.schema_components([shape], ref_template=SCHEMAS + "{name}")
        return {**reference, "$defs": named}
    schema = shape.model_json_schema(ref_template=SCHEMAS + "{model}")
    inner = schema.pop("$defs", {})
    return {"$ref": SCHEMAS + shape.__name__, "$defs": {**inner, shape.__name__: schema}}


def finish_description(app: FastAPI) -> None:
    unfinished = app.openapi

    @cache
    def description() -> Json:
        described = _with_plain_names(unfinished())
        described["info"]["description"] = INTRODUCTION
        components = described["components"]
        components["securitySchemes"] = KEY_SCHEMES | ADMIN_SCHEME
        components["schemas"] |= {ERROR_NAMES[face]: schema for face, schema in SDK_ERRORS.items()}
        for path, operations in described["paths"].items():
            for method, operation in operations.items():
                _finish(path, method, operation, components["schemas"])
        for name, schema in components["schemas"].items():
            schema["title"] = name
        return described

    app.openapi = description  # type: ignore[method-assign]


def _with_plain_names(described: Json) -> Json:
    """A copy. A generated client's classes are named after the schemas."""
    text = msgspec.json.encode(described).decode()
    for name, plain_name in PLAIN_NAMES.items():
        text = re.sub(name, plain_name, text)
    return msgspec.json.decode(text, type=Json)


def _finish(path: str, method: str, operation: Json, schemas: Json) -> None:
    operation["summary"] = operation["summary"].capitalize().replace("openai", "OpenAI").replace("gemini", "Gemini")
    if "security" in operation:
        operation["security"] = [
            {name: []} for name in (ADMIN_SCHEME if path.startswith(OPERATOR_PATHS) else KEY_SCHEMES)
        ]
    for parameter in operation.get("parameters", ()):
        # A parameter is left out, and never null.
        if choices := parameter["schema"].pop("anyOf", None):
            kept = [choice for choice in choices if choice != {"type": "null"}]
            parameter["schema"] |= kept[0] if len(kept) == 1 else {"anyOf": kept}

    error = {"application/json": {"schema": {"$ref": SCHEMAS + ERROR_NAMES[face_of(path)]}}}
    operation["responses"] |= {status: {"description": about, "content": error} for status, about in ERRORS.items()}
    for body in operation.get("requestBody", {}), *operation["responses"].values():
        for media in body.get("content", {}).values():
            for schema in media.setdefault("schema", BYTES), media.get("x-line-schema", {}):
                schemas |= schema.pop("$defs", {})

    # Here a field that is left out stays as it was. A generated client would send its default instead.
    if method == "patch" or path.endswith("/retry"):
        name = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].removeprefix(SCHEMAS)
        for field in schemas[name]["properties"].values():
            field.pop("default", None)
