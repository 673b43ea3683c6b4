"""Cuts Anthropic's create body, `{"requests": […]}`, into its requests as it arrives, each with its bytes unchanged."""

import json
import re
from collections.abc import AsyncIterable, AsyncIterator

from modelgate.errors import Invalid, Problem, TooLarge
from modelgate.gateway import Gateway
from modelgate.jobs.manifest import CHUNK_BYTES, Chunk, chunks_of_list, too_long

OPENING = re.compile(r'[ \t\r\n]*\{[ \t\r\n]*"requests"[ \t\r\n]*:[ \t\r\n]*\[')
SPACE = re.compile(r"[ \t\r\n]*")
DELIMITER = re.compile(r"[ \t\r\n]*([,\]])")
CLOSING = re.compile(r"[ \t\r\n]*\}[ \t\r\n]*")

# Only where a value ends is wanted of it, so numbers are not converted.
_scan = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode


class Cutter:
    def __init__(self, max_line_bytes: int) -> None:
        self._max_line_bytes = max_line_bytes
        self._has_opened = self._has_closed = False
        self.rest = bytearray()
        self.count = 0

    def cut(self, is_last: bool) -> list[bytes]:
        """The requests that are whole so far."""
        # In Latin-1 a character is a byte. JSON's structure reads the same, and the UTF-8 is checked with the request.
        text, at = self.rest.decode("latin-1"), 0
        if not self._has_opened:
            if not (opening := OPENING.match(text)):
                raise _wrong_shape()
            self._has_opened, at = True, opening.end()
        requests = []
        while not self._has_closed and (found := self._next(text, at, is_last)):
            request, at = found
            requests.append(request)
            self.count += 1
        if self._has_closed and (is_last or len(text) - at > CHUNK_BYTES) and not CLOSING.fullmatch(text, at):
            raise _wrong_shape()
        del self.rest[:at]
        if len(self.rest) > self._max_line_bytes:
            message = f"{too_long(self._max_line_bytes)} This request is larger, or is not valid JSON."
            raise TooLarge("line_too_large", message, problems=[self._problem("line_too_large", message)])
        return requests

    def _next(self, text: str, at: int, is_last: bool) -> tuple[bytes, int] | None:
        """A request, and where the one after it starts. None if more of it may yet come."""
        start = space.end() if (space := SPACE.match(text, at)) else at
        if not self.count and text.startswith("]", start):
            raise Invalid("empty_job", "A batch needs at least one request.", "requests")
        try:
            end = _scan(text, start)[1]
            if delimiter := DELIMITER.match(text, end):
                self._has_closed = delimiter[1] == "]"
                return text[start:end].encode("latin-1"), delimiter.end()
        except RecursionError:
            raise self._refusal("nested_too_deeply", "is nested too deeply") from None
        except json.JSONDecodeError:
            pass
        if is_last:
            raise self._refusal("invalid_json", "is not valid JSON, or the body ends inside it")
        return None

    def _refusal(self, code: str, fault: str) -> Invalid:
        message = f"Request {self.count + 1} {fault}."
        return Invalid(code, message, "requests", problems=[self._problem(code, message)])

    def _problem(self, code: str, message: str) -> Problem:
        return Problem(self.count + 1, None, code, None, message)


async def chunks_of_requests(gate: Gateway, body: AsyncIterable[bytes]) -> AsyncIterator[Chunk]:
    max_line_bytes = gate.config.jobs.max_line_bytes
    cutter = Cutter(max_line_bytes)

    async def chunks(is_last: bool) -> list[Chunk]:
        first = cutter.count + 1
        requests = await gate.off_loop(cutter.cut, is_last)
        return [chunk async for chunk in chunks_of_list(requests, range(first, cutter.count + 1))]

    enough = CHUNK_BYTES
    async for piece in body:
        cutter.rest += piece
        if len(cutter.rest) >= enough:
            for chunk in await chunks(is_last=False):
                yield chunk
            # A large request is scanned from its start at each try, so the tries grow further apart.
            enough = min(2 * len(cutter.rest), max_line_bytes) + CHUNK_BYTES
    for chunk in await chunks(is_last=True):
        yield chunk


def _wrong_shape() -> Invalid:
    return Invalid("invalid_json", 'The body must be {"requests": […]} in UTF-8, with no other field.', "requests")
