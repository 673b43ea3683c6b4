"""A request less its prose and media. Requests with the same outline fit the same models, but for their size."""

from typing import Any

from modelgate.dialects.media import guess_media_type

# Of the text under these, a model's fit depends only on whether there is any.
PROSE = frozenset(
    ("content", "text", "input", "system", "instructions", "data", "user", "safety_identifier", "prompt_cache_key")
)
ADDRESSES = frozenset(("url", "image_url", "file_data"))


def outline(value: Any, name: str = "") -> Any:
    kind = type(value)
    if kind is dict:
        return {key: outline(inner, key) for key, inner in value.items()}
    if kind is list:
        return [outline(inner, name) for inner in value]
    if kind is str and name in PROSE:
        return "text" if value else ""
    if kind is str and name in ADDRESSES:
        head, _, data = value.partition(",")
        return (head, bool(data)) if head.startswith("data:") else (value.partition(":")[0], guess_media_type(value))
    return value
