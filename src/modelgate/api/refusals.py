"""Renders every failure in the error shape of the route that was called."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import msgspec
import structlog
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ConfigDict
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from modelgate.api.fields import Output
from modelgate.api.sdk_errors import face_of, sdk_error
from modelgate.errors import Invalid, Outage, Problem, Refusal

log = structlog.get_logger()


class Error(Output):
    """A 402 also names the `limit`, with its `spent`, `held` and `needed` amounts."""

    model_config = ConfigDict(extra="allow")

    error: str
    message: str
    field: str | None
    problems: list[Problem]


def as_refusal(problems: Sequence[Any]) -> Invalid:
    """From pydantic's list of errors. What the caller sent is not echoed."""

    def field(problem: Any) -> str:
        return ".".join(str(part) for part in problem["loc"] if part not in ("body", "query", "path", "header"))[:200]

    def reason(problem: Any) -> str:
        return "Unknown field" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")

    message = " ".join(f"{field(problem) or 'body'}: {reason(problem)}." for problem in problems[:10])
    return Invalid("invalid_request", message, field(problems[0]) or None)


def error_response(
    path: str, status: int, code: str, message: str, field: str | None = None, **details: Any
) -> Response:
    if face := face_of(path):
        body = sdk_error(face, status, code, message, field, details)
    else:
        body = msgspec.json.encode({"error": code, "message": message, "field": field, "problems": [], **details})
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(status)
    return Response(body, status, headers, "application/json")


async def _render(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, HTTPException):
        response = error_response(path, error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        error = as_refusal(error.errors())
    elif isinstance(error, ClientDisconnect):
        error = Invalid("body_cut_short", "The connection closed before the body ended.")
    elif not isinstance(error, Refusal):
        log.error("disk_unavailable", reason=str(error))
        error = Outage("disk_unavailable", "The gateway's disk is unavailable or full. Try again soon.")
    return error_response(path, error.status, error.code, error.message, error.field, **error.details)


def render_refusals(app: FastAPI) -> None:
    for kind in Refusal, RequestValidationError, HTTPException, ClientDisconnect, OSError:
        app.add_exception_handler(kind, _render)
