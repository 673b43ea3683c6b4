"""Server-sent events, with LF or CRLF line ends."""

import re
from collections.abc import Iterator

import msgspec

MAX_EVENT_BYTES = 32 * 1024 * 1024
DONE = b"data: [DONE]\n\n"
BLANK_LINES = (b"\n", b"\r\n")

_plain_event = re.compile(rb"(?:event:[^\n]*+\n)?+data:([^\n]*+)\n\r?\n").fullmatch
_blank_line = re.compile(rb"\n\r?\n").search
_FIELDS = (b":", b"data:", b"event:", b"id:", b"retry:")


def take_events(buffer: bytearray, searched: int) -> Iterator[bytes]:
    """Removes each whole event from the buffer, whose first `searched` bytes are known to hold none."""
    start = max(0, searched - 2)
    while True:
        if buffer.startswith(BLANK_LINES):  # a spare blank line stands alone, wherever the chunks were cut
            end = buffer.index(b"\n") + 1
        elif blank := _blank_line(buffer, start):
            end = blank.end()
        else:
            return
        event = bytes(buffer[:end])
        del buffer[:end]
        start = 0
        yield event


def data_of(event: bytes) -> bytes | None:
    """Empty for a comment. None for text that is no event, which is how some servers send an error."""
    if plain := _plain_event(event):
        return plain[1]
    lines = event.splitlines()
    data = [line[5:] for line in lines if line.startswith(b"data:")]
    return b"\n".join(data) if data or all(line.startswith(_FIELDS) for line in lines if line) else None


def write_event(data: object, name: str | None = None) -> bytes:
    event = b"data: %b\n\n" % msgspec.json.encode(data)
    return b"event: %b\n%b" % (name.encode(), event) if name else event
