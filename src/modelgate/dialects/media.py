"""Media types and data URIs."""

from functools import cache
from mimetypes import MimeTypes

from modelgate.dialects.shape import invalid

TEXT_TYPES = ("text/", "application/json", "application/xml")  # a model reads such a file as text


@cache
def _types_by_suffix() -> dict[str, str]:
    # A new MimeTypes holds Python's own table, so every node gives the same answer.
    return MimeTypes().types_map[True] | {".webp": "image/webp"}


def guess_media_type(url: str) -> str | None:
    path = url.partition("#")[0].partition("?")[0]
    return _types_by_suffix().get("." + path.rpartition(".")[2].lower())


def split_data_uri(uri: str, field: str) -> tuple[str, str]:
    """The media type and the base64 text."""
    head, _, data = uri.partition(",")
    media_type = head.removeprefix("data:").partition(";")[0].lower()
    if not (head.startswith("data:") and head.endswith(";base64") and media_type and data):
        raise invalid(field, "a data URI such as data:image/png;base64,…")
    return ("image/jpeg" if media_type == "image/jpg" else media_type), data


def data_uri(media_type: str, data: str) -> str:
    return f"data:{media_type};base64,{data}"
