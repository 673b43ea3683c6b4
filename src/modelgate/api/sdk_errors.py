"""Errors in the shape that each provider's SDK understands."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from starlette.types import Scope

Face = Literal["openai", "anthropic", "gemini"]

OPENAI_PATHS = (
    "/v1/chat/",
    "/v1/responses",
    "/v1/embeddings",
    "/v1/moderations",
    "/v1/files",
    "/v1/batches",
    "/v1/models",
)
BATCH_CREATE_PATHS = ("/v1/batches", "/anthropic/v1/messages/batches")

# By HTTP status: OpenAI's type, Anthropic's type and Google's status.
ERROR_TYPES = {
    400: ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    401: ("authentication_error", "authentication_error", "UNAUTHENTICATED"),
    402: ("insufficient_quota", "billing_error", "FAILED_PRECONDITION"),
    403: ("permission_error", "permission_error", "PERMISSION_DENIED"),
    404: ("invalid_request_error", "not_found_error", "NOT_FOUND"),
    409: ("invalid_request_error", "conflict_error", "FAILED_PRECONDITION"),
    413: ("invalid_request_error", "request_too_large", "INVALID_ARGUMENT"),
    429: ("rate_limit_error", "rate_limit_error", "RESOURCE_EXHAUSTED"),
    500: ("server_error", "api_error", "INTERNAL"),
    503: ("server_error", "api_error", "UNAVAILABLE"),
    504: ("server_error", "timeout_error", "DEADLINE_EXCEEDED"),
}


def face_of(path: str) -> Face | None:
    """Which SDK calls this path; None for a native route."""
    if path.startswith("/anthropic/"):
        return "anthropic"
    if path.startswith("/gemini/"):
        return "gemini"
    return "openai" if path.startswith(OPENAI_PATHS) else None


def forbids_resend(scope: Scope, status: int) -> bool:
    """OpenAI's and Anthropic's SDKs resend any call after a 409 or a 5xx, unless they are told not to."""
    if status == 409:
        return face_of(scope["path"]) is not None
    # The job may have been committed before the failure.
    is_create = status >= 500 and scope["method"] == "POST" and scope["path"] in BATCH_CREATE_PATHS
    return is_create and not dict(scope["headers"]).get(b"idempotency-key")


def sdk_error(face: Face, status: int, code: str, message: str, field: str | None, details: Mapping[str, Any]) -> bytes:
    openai, anthropic, google = ERROR_TYPES.get(status) or ERROR_TYPES[500 if status >= 500 else 400]
    body: dict[str, Any]
    if face == "openai":
        body = {"error": {"message": message, "type": openai, "param": field, "code": code, **details}}
    else:
        # These two have no place for the field but the message.
        message = f"{field}: {message}" if field else message
        more = {"error_code": code, **details}
        if face == "anthropic":
            body = {"type": "error", "error": {"type": anthropic, "message": message, "details": more}}
        else:
            body = {"error": {"code": status, "message": message, "status": google, "details": [more]}}
    return msgspec.json.encode(body)
