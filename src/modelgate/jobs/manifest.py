"""Reads a manifest: cuts a stream into lines, and a line into its id and request."""

import codecs
import io
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import msgspec

from modelgate.dialects.types import Body
from modelgate.errors import Invalid, Problem, TooLarge

JobEndpoint = Literal[
    "chat.completions", "responses", "embeddings", "moderations", "messages", "generate_content", "embed_content"
]
JOB_ENDPOINTS: tuple[JobEndpoint, ...] = get_args(JobEndpoint)

CHUNK_BYTES = 1_000_000
CHUNK_LINES = 2000
MAX_CUSTOM_ID_CHARACTERS = 512

ID_FIELDS = ("custom_id", "key", "customId")
REQUEST_FIELDS = ("request", "body", "params")
LINE_FIELDS = frozenset((*ID_FIELDS, *REQUEST_FIELDS, "url", "method", "metadata"))
ENDPOINT_BY_PATH: dict[str, JobEndpoint] = {
    "chat/completions": "chat.completions",
    "responses": "responses",
    "embeddings": "embeddings",
    "moderations": "moderations",
    "messages": "messages",
}
ENDPOINT_BY_URL = {f"/v1/{path}": endpoint for path, endpoint in ENDPOINT_BY_PATH.items()}

_decode = msgspec.json.Decoder().decode


@dataclass(frozen=True)
class Chunk:
    """Some lines of a manifest, and the number of each."""

    numbers: Sequence[int]
    lines: list[bytes | msgspec.Raw]

    def take(self) -> Iterator[tuple[int, bytes | msgspec.Raw]]:
        """Each line with its number. The chunk lets go of it, as it may have tens of megabytes."""
        self.lines.reverse()
        for number in self.numbers:
            yield number, self.lines.pop()


class BadLine(Exception):
    def __init__(self, code: str, field: str | None, message: str, custom_id: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.field = field
        self.message = message
        self.custom_id = custom_id


async def chunks_of_stream(stream: AsyncIterable[bytes], max_line_bytes: int) -> AsyncIterator[Chunk]:
    """Whole lines, wherever the stream's own pieces are cut. An endless line is refused before it fills memory."""
    number = 1
    pieces: list[bytes] = []
    size = unended = 0
    async for piece in stream:
        pieces.append(piece)
        size += len(piece)
        last_end = piece.rfind(b"\n")
        unended = unended + len(piece) if last_end < 0 else len(piece) - last_end - 1
        if unended > max_line_bytes + len(codecs.BOM_UTF8) + 1:
            line = number + sum(piece.count(b"\n") for piece in pieces)
            problem = Problem(line, None, "line_too_large", None, too_long(max_line_bytes))
            raise TooLarge(problem.error, problem.message, problems=[problem])
        if size >= CHUNK_BYTES and last_end >= 0:
            pieces[-1] = piece[: last_end + 1]
            for chunk in _split(pieces, number):
                number += len(chunk.lines)
                yield chunk
            pieces, size = [piece[last_end + 1 :]], unended
    for chunk in _split(pieces, number):
        yield chunk


async def chunks_of_list(lines: Sequence[bytes | msgspec.Raw], numbers: Sequence[int]) -> AsyncIterator[Chunk]:
    first = size = 0
    for end, line in enumerate(lines, 1):
        size += len(line)
        if size >= CHUNK_BYTES or end - first == CHUNK_LINES or end == len(lines):
            yield Chunk(numbers[first:end], list(lines[first:end]))
            first, size = end, 0


def too_long(max_line_bytes: int) -> str:
    return f"A line may have at most {max_line_bytes:,} bytes."


def _split(pieces: list[bytes], number: int) -> list[Chunk]:
    block = b"".join(pieces)
    pieces.clear()
    if number == 1:
        require_utf8(block)
    lines: list[bytes | msgspec.Raw] = [*io.BytesIO(block)]
    numbers = range(number, number + len(lines))
    return [
        Chunk(numbers[at : at + CHUNK_LINES], lines[at : at + CHUNK_LINES]) for at in range(0, len(lines), CHUNK_LINES)
    ]


def require_utf8(start: bytes) -> None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:4]:
        message = "This looks like UTF-16 or a binary file. Save the manifest as JSON Lines in the UTF-8 encoding."
        raise Invalid(
            "unsupported_encoding", message, problems=[Problem(1, None, "unsupported_encoding", None, message)]
        )


def read_line(line: bytes | msgspec.Raw, endpoint: str) -> tuple[str, Body] | None:
    """The id and request of a line in our form or a provider's own. None for a blank line."""
    fields = parse_line(line)
    if fields is None:
        return None
    custom_id = fields.get("custom_id")
    if type(custom_id) is not str or not 0 < len(custom_id) <= MAX_CUSTOM_ID_CHARACTERS or "\0" in custom_id:
        custom_id = _other_id(fields)
    request = fields.get("request") or fields.get("body")
    # The two commonest forms need no closer look: ours, and OpenAI's in full.
    is_plain = len(fields) == 2 or (
        len(fields) == 4 and fields.get("method") == "POST" and _url_endpoint(fields.get("url")) == endpoint
    )
    if not (is_plain and type(request) is dict and "metadata" not in fields):
        request = _unwrap(fields, endpoint, custom_id)
    return custom_id, request


def parse_line(line: bytes | msgspec.Raw) -> dict[str, Any] | None:
    try:
        fields = _decode(line)
    except RecursionError:
        raise BadLine("nested_too_deeply", None, "This line is nested too deeply.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # Files that were joined end to end carry a byte-order mark at the start of each.
        text = bytes(line).strip()
        if text.startswith(codecs.BOM_UTF8):
            return parse_line(text.lstrip(codecs.BOM_UTF8))
        if not text:
            return None
        raise _not_json(text, error) from None
    if type(fields) is not dict:
        what = "a JSON array" if type(fields) is list else "not a JSON object"
        raise BadLine("not_an_object", None, f"This line is {what}. A manifest has one JSON object on each line.")
    return fields


def guess_endpoint(fields: dict[str, Any]) -> JobEndpoint:
    """The dialect that a line appears to be written in."""
    if named := _url_endpoint(fields.get("url")):
        return named
    request = fields.get("request") or fields.get("body")
    keys = request.keys() if isinstance(request, dict) else set()
    if "params" in fields or {"messages", "system"} <= keys:
        return "messages"
    if "contents" in keys:
        return "generate_content"
    if "content" in keys:
        return "embed_content"
    return "responses" if "input" in keys else "chat.completions"


def _not_json(text: bytes, error: Exception) -> BadLine:
    try:
        text.decode()
    except UnicodeDecodeError:
        return BadLine("unsupported_encoding", None, "This line is not in the UTF-8 encoding. Save the file as UTF-8.")
    if text.startswith(b"["):
        hint = "A manifest is not a JSON array: write one object on each line."
    elif b"}\r{" in text:
        hint = "Its lines end in CR alone. Save the file with LF or CRLF line ends."
    else:
        hint = "Each line must be one whole JSON object, not cut short or printed over several lines."
    return BadLine("invalid_json", None, f"This line is not valid JSON ({error}). {hint}")


def _other_id(fields: dict[str, Any]) -> str:
    # Gemini's inline form keeps the id in `metadata`.
    metadata = fields.get("metadata")
    sources = (fields, metadata) if isinstance(metadata, dict) else (fields,)
    found = next((source[name] for source in sources for name in ID_FIELDS if source.get(name) is not None), None)
    if found is None or found == "":
        raise BadLine("missing_custom_id", "custom_id", "This line has no custom_id (or key). Each line needs its own.")
    if type(found) is int:
        found = str(found)
    if type(found) is not str or "\0" in found:
        raise BadLine("invalid_custom_id", "custom_id", "custom_id must be text, with no NUL character.")
    if len(found) > MAX_CUSTOM_ID_CHARACTERS:
        raise BadLine(
            "invalid_custom_id", "custom_id", f"custom_id may have at most {MAX_CUSTOM_ID_CHARACTERS} characters."
        )
    return found


def _unwrap(fields: dict[str, Any], endpoint: str, custom_id: str) -> Body:
    given = {name: value for name, value in fields.items() if value is not None}
    wrappers = [name for name in REQUEST_FIELDS if name in given]
    if len(wrappers) != 1 or type(given[wrappers[0]]) is not dict:
        raise BadLine(
            "missing_request", "request", "A line needs one object under request (or body, or params).", custom_id
        )
    metadata = given.get("metadata", {})
    unknown = sorted(given.keys() - LINE_FIELDS)
    if not isinstance(metadata, dict) or metadata.keys() - ID_FIELDS:
        unknown.append("metadata")
    if unknown:
        message = f"{unknown[0][:100]!r} has no meaning beside the request. Move it into the request, or remove it."
        raise BadLine("unknown_field", unknown[0][:100], message, custom_id)
    if str(given.get("method", "POST")).upper() != "POST":
        raise BadLine("invalid_method", "method", "method must be POST.", custom_id)
    if "url" in given and _url_endpoint(given["url"]) != endpoint:
        message = f"This line's url is {str(given['url'])[:100]!r}, but the job's endpoint is {endpoint}."
        raise BadLine("endpoint_mismatch", "url", message, custom_id)
    if wrappers == ["params"] and endpoint != "messages":
        message = f"This is a line for Anthropic's messages, but the job's endpoint is {endpoint}."
        raise BadLine("endpoint_mismatch", "params", message, custom_id)
    request: Body = given[wrappers[0]]
    return request


def _url_endpoint(url: object) -> JobEndpoint | None:
    if type(url) is not str:
        return None
    return ENDPOINT_BY_URL.get(url) or ENDPOINT_BY_PATH.get(url.strip(" /").lower().rpartition("v1/")[2])
