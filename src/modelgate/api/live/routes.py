"""Which paths are live routes, and how they appear in the OpenAPI description."""

import re
from typing import Any

import msgspec
from fastapi import FastAPI
from pydantic.alias_generators import to_snake

from modelgate.inference.asks import Form

FIXED = {
    "/v1/chat/completions": Form("chat.completions"),
    "/v1/responses": Form("responses"),
    "/v1/embeddings": Form("embeddings"),
    "/v1/moderations": Form("moderations"),
    "/anthropic/v1/messages": Form("messages"),
}
GEMINI_ACTIONS = {
    "generateContent": Form("generate_content"),
    "streamGenerateContent": Form("generate_content", stream=True),
    "embedContent": Form("embed_content"),
    "batchEmbedContents": Form("embed_content", several=True),
}
GEMINI_TEMPLATE = "/gemini/{version}/models/{model}:"
GEMINI_PATH = re.compile(rf"/gemini/v1(?:beta)?/models/(.{{1,200}}):({'|'.join(GEMINI_ACTIONS)})")

REQUEST_HEADERS = {
    "Prefer": "`respond-async` stores the request and answers 202.",
    "Idempotency-Key": "The same key and body give the same answer, billed once.",
    "X-Model-Gate-Project-ID": "For an owner key: the project to charge.",
    "X-Model-Gate-Customer-ID": "For an owner key: the customer to charge.",
}
REPLY_HEADERS = {
    "X-Model-Gate-Request-ID": "The request's id, as in GET /v1/requests and the ledger.",
    "X-Model-Gate-Cost": "USD, in the caller's own price. Left out of a stream.",
}


def form_of(path: str) -> Form | None:
    """None unless a POST to this path is a live call."""
    if path in FIXED:
        return FIXED[path]
    found = GEMINI_PATH.fullmatch(path)
    return msgspec.structs.replace(GEMINI_ACTIONS[found[2]], model=found[1]) if found else None


def template_of(path: str, form: Form) -> str:
    """A live route's name, with no text of the caller's choosing."""
    return GEMINI_TEMPLATE + path.rpartition(":")[2] if form.model else path


def describe_live_routes(app: FastAPI) -> None:
    """They are served in front of FastAPI, which would otherwise know nothing of them."""
    own_description = app.openapi
    forms = FIXED | {GEMINI_TEMPLATE + name: form for name, form in GEMINI_ACTIONS.items()}

    def description() -> dict[str, Any]:
        described = own_description()
        described["paths"].update({path: {"post": _operation(path, form)} for path, form in forms.items()})
        return described

    app.openapi = description  # type: ignore[method-assign]


def _operation(path: str, form: Form) -> dict[str, Any]:
    text = {"type": "string"}
    json = {"application/json": {"schema": {"type": "object"}}}
    events = {"text/event-stream": {"schema": text}}
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "header", "description": about, "schema": text} for name, about in REQUEST_HEADERS.items()
    ]
    if path not in FIXED:
        parameters += [
            {"name": "version", "in": "path", "required": True, "schema": {**text, "enum": ["v1", "v1beta"]}},
            {"name": "model", "in": "path", "required": True, "schema": text},
        ]
    if form.stream:
        parameters.append({"name": "alt", "in": "query", "required": True, "schema": {**text, "enum": ["sse"]}})
    headers = {name: {"description": about, "schema": text} for name, about in REPLY_HEADERS.items()}
    queued = {
        "type": "object",
        "properties": {"request_id": text, "status": text},
        "required": ["request_id", "status"],
    }
    name = form.endpoint.replace(".", "_") if path in FIXED else to_snake(path.rpartition(":")[2])
    return {
        "tags": ["Live calls"],
        "summary": f"Call {name.replace('_', ' ')}",
        "description": "The body and the answer are those of the provider's own API.",
        "operationId": f"call_{name}",
        "security": [{"HTTPBearer": []}],
        "parameters": parameters,
        "requestBody": {"required": True, "content": json},
        "responses": {
            "200": {"description": "The model's answer.", "headers": headers, "content": json | events},
            "202": {"description": "Queued.", "content": {"application/json": {"schema": queued}}},
        },
    }
