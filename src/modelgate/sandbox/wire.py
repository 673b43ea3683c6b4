"""What the three wire formats have in common: refusals, JSON, streams and paging."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from aiohttp import web

Json = dict[str, Any]
Body = bytes | msgspec.Raw
T = TypeVar("T")

encode = msgspec.json.Encoder().encode


class ApiError(Exception):
    """A refusal, which each provider renders in its own shape."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        param: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.retry_after = retry_after


class Strict(msgspec.Struct, forbid_unknown_fields=True):
    """A request object that, like the providers' own, refuses fields that it does not know."""


@dataclass(frozen=True)
class Wording:
    """How one provider words an unknown, a missing and an invalid field."""

    unknown: str
    missing: str
    invalid: str

    def refusal(self, error: msgspec.DecodeError) -> ApiError:
        reason, _, place = str(error).partition(" - at `$")
        path = place.strip(".`")
        if named := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", reason):
            path = f"{path}.{named[2]}".lstrip(".")
            if named[1] == "contains unknown":
                return ApiError(400, self.unknown.format(path=path), "unknown_parameter", path)
            return ApiError(400, self.missing.format(path=path), "missing_required_parameter", path)
        return ApiError(400, self.invalid.format(path=path or "body", reason=reason), "invalid_type", path or None)

    def reader(self, shape: type[T]) -> Callable[[Body], T]:
        decode = msgspec.json.Decoder(shape).decode

        def read(body: Body) -> T:
            try:
                return decode(body)
            except msgspec.DecodeError as error:
                raise self.refusal(error) from None
            except (UnicodeDecodeError, RecursionError):
                raise ApiError(400, "The body is not valid JSON.") from None

        return read


@dataclass
class Stream:
    """A reply sent row by row, so that a fault can break it at any of them."""

    rows: Iterable[bytes]
    content_type: str


def json_reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=encode(body), status=status, headers=headers, content_type="application/json")


def event(data: Json) -> bytes:
    return b"data: %b\n\n" % encode(data)


def named_event(name: str, **data: Any) -> bytes:
    return b"event: %b\n%b" % (name.encode(), event({"type": name, **data}))


def pieces(text: str) -> Iterator[str]:
    """Text as a stream delivers it, a few tokens at a time."""
    return (text[start : start + 12] for start in range(0, len(text), 12))


def rfc3339(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def page_size(request: web.Request, name: str, default: int, most: int) -> int:
    text = request.query.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= most:
        raise ApiError(400, f"{name}: must be an integer from 1 to {most}.", param=name)
    return int(text)


def ids_after(ids: list[str], cursor: str | None) -> list[str]:
    if not cursor:
        return ids
    if cursor not in ids:
        raise ApiError(400, f"Invalid cursor '{cursor}'.")
    return ids[ids.index(cursor) + 1 :]


def list_page(data: list[Json], has_more: bool) -> Json:
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"data": data, "first_id": first, "last_id": last, "has_more": has_more}
