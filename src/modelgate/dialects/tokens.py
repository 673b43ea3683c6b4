"""Token estimates that need no tokenizer. Sizes are added up as weights, of which four make a token."""

from typing import Any

import msgspec

WEIGHT_PER_TOKEN = 4
TURN_WEIGHT = 4 * WEIGHT_PER_TOKEN  # the role and the marks around a message

# For each kind of media: the bytes that make a token, the fewest tokens, and the guess for a file behind a URL.
_MEDIA = {
    "audio": (250, 100, 10_000),
    "video": (400, 1_000, 100_000),
    "documents": (32, 3_000, 30_000),
}
_IMAGE_TOKENS = 1_600  # providers scale an image down, so its size in bytes says nothing


def text_weight(text: str) -> int:
    """A token for 4 ASCII characters; 0.75 for a Cyrillic or Arabic letter, 1.25 for a Chinese or Indic one."""
    if text.isascii():
        return len(text)
    return 2 * len(text.encode("utf-8", "replace")) - len(text)


def json_weight(value: Any) -> int:
    # Punctuation makes JSON denser in tokens than prose.
    return text_weight(msgspec.json.encode(value).decode()) * 4 // 3


def media_weight(kind: str, base64_length: int | None) -> int:
    """`kind` is a feature's name. A remote file has no length."""
    if kind == "images":
        return _IMAGE_TOKENS * WEIGHT_PER_TOKEN
    bytes_per_token, fewest, remote = _MEDIA[kind]
    count = remote if base64_length is None else max(fewest, base64_length * 3 // 4 // bytes_per_token)
    return count * WEIGHT_PER_TOKEN


def tokens(weight: int) -> int:
    return -(-weight // WEIGHT_PER_TOKEN)
