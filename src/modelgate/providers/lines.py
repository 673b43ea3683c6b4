"""What the adapters share in reading result lines and batch objects."""

from typing import Any

import msgspec

from modelgate.providers.faults import NOT_JSON

# A body no longer than `null` is missing, null or empty.
EMPTY_BODY_BYTES = 4


class Labelled(msgspec.Struct, gc=False):
    custom_id: str | None = None


_decode_label = msgspec.json.Decoder(Labelled).decode


def read_custom_id(line: bytes) -> str | None:
    try:
        return _decode_label(line).custom_id
    except NOT_JSON:
        return None


def read_counts(counts: dict[str, Any] | None) -> dict[str, int]:
    """Gemini writes its numbers as strings."""
    return {name: int(count) for name, count in (counts or {}).items() if str(count).isdecimal()}
