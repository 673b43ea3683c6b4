"""Refusals that a caller can act on. Each knows its HTTP status; each API face renders them in its own shape."""

from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Problem:
    """What is wrong with one line of a manifest."""

    line: int
    custom_id: str | None
    error: str
    field: str | None
    message: str


class Refusal(Exception):
    status: ClassVar[int]

    def __init__(self, code: str, message: str, field: str | None = None, **details: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.field = field
        self.details = details


class Invalid(Refusal):
    status = 400


class Unauthorized(Refusal):
    status = 401


class TooLittleMoney(Refusal):
    status = 402


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404

    def __init__(self, noun: str) -> None:
        # The id is left out, so that another tenant's id gets the very same answer as an unknown one.
        super().__init__("not_found", f"There is no such {noun}.")


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class TooManyRequests(Refusal):
    status = 429


class Outage(Refusal):
    """The database, the blob store or a provider cannot be reached. Nothing was lost; the call can be repeated."""

    status = 503
