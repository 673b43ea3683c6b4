"""Why a stream broke, as an event on which the caller's SDK raises."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from modelgate.dialects.replies import UNREADABLE
from modelgate.dialects.streams.sse import MAX_EVENT_BYTES, write_event
from modelgate.dialects.types import Body, Endpoint

mentions_error = re.compile(rb'^event: ?error|"error"(?!\s*:\s*null)', re.MULTILINE).search


@dataclass(frozen=True)
class Failure:
    message: str
    code: str | None = None
    kind: str | None = None  # OpenAI's and Anthropic's type, or Google's status
    http_status: int = 502


CUT = Failure("The provider's stream ended before the answer was complete.", "stream_interrupted")
TOO_LARGE = Failure(f"The provider sent an event of more than {MAX_EVENT_BYTES >> 20} MB.", "stream_interrupted")
GARBLED = Failure("The provider's stream broke off with an event that could not be read.", "stream_interrupted")


def read_failure(text: bytes, clean: Callable[[str], str]) -> Failure:
    """A provider's error in any dialect. Only its message and labels are kept, each of them cleaned."""
    try:
        body = msgspec.json.decode(text[max(0, text.find(b"{")) :], type=Body)
    except UNREADABLE:
        return GARBLED
    error = body.get("error") or body
    if type(error) is not dict:
        error = {"message": error}
    message, code, kind = (
        clean(value) if type(value) is str and value != "error" else None
        for value in (error.get("message"), error.get("code"), error.get("type") or error.get("status"))
    )
    status = error.get("code")
    http_status = status if type(status) is int and 400 <= status < 600 else 502
    return Failure(message or "The provider failed during the stream.", code, kind, http_status)


def error_event(caller: Endpoint, failure: Failure, sequence_number: int) -> bytes:
    message, kind = failure.message, failure.kind
    if caller == "messages":
        return write_event({"type": "error", "error": {"type": kind or "api_error", "message": message}}, "error")
    if caller == "generate_content":
        return write_event(
            {"error": {"code": failure.http_status, "message": message, "status": kind or "UNAVAILABLE"}}
        )
    error = {"message": message, "type": kind or "server_error", "param": None, "code": failure.code}
    if caller == "responses":  # the documented event is flat, but the SDK raises only on an `error` key
        return write_event(error | {"type": "error", "sequence_number": sequence_number, "error": error}, "error")
    return write_event({"error": error})
