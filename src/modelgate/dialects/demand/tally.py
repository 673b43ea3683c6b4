"""The running total of a request's size and features."""

import re
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from modelgate.dialects.media import TEXT_TYPES
from modelgate.dialects.shape import as_text, invalid
from modelgate.dialects.tokens import json_weight, media_weight, text_weight, tokens
from modelgate.dialects.types import Body, Demand

STORED = "stored_objects"
UNBILLABLE = "unbillable_work"
_TEXT_FILES = tuple(f"data:{media_type}" for media_type in TEXT_TYPES)

# Gemini opens its own file URIs with the operator's key, also behind another base URL.
_PROVIDER_FILE = re.compile(r"generativelanguage\.googleapis\.com|/v1(alpha|beta)?\d?/files/[\w-]+(:\w+)?/?([?#]|$)")


class Tally(Struct, gc=False):
    weight: int = 0
    features: dict[str, str] | None = None

    def use(self, feature: str, field: str) -> None:
        if self.features is None:
            self.features = {}
        self.features.setdefault(feature, field)

    def use_fields(self, holder: Body, features: dict[str, str], prefix: str = "") -> None:
        """Note the feature of each of these fields that is set."""
        for key, feature in features.items():
            if holder.get(key):
                self.use(feature, prefix + key)

    def stream(self, body: Body) -> None:
        wanted = body.get("stream", False)
        if wanted is True:
            self.use("stream", "stream")
        elif wanted is not False:
            raise invalid("stream", "true or false")

    def text(self, value: Any, field: str) -> None:
        self.weight += text_weight(as_text(value, field))

    def json(self, value: Any) -> None:
        self.weight += json_weight(value)

    def inline(self, kind: str, data: Any, field: str) -> None:
        """Media given as base64."""
        self.use(kind, field)
        length = len(as_text(data, field))
        self.weight += length if kind == "documents" and data.startswith(_TEXT_FILES) else media_weight(kind, length)

    def linked(self, kind: str, url: Any, field: str) -> None:
        """Media given as a URL, which may be a data URI."""
        if as_text(url, field).startswith("data:"):
            self.inline(kind, url, field)
            return
        address = unquote(url).strip().lower()
        if _PROVIDER_FILE.search(address) or address.startswith(("files/", "gs:", "file:")):
            self.use(STORED, field)
        elif not address.startswith(("https://", "http://")):
            raise invalid(field, "an http(s) URL or a data URI such as data:image/png;base64,…")
        self.use(kind, field)
        self.weight += media_weight(kind, None)

    def demand(self, output_cap: int | None, cap_field: str = "", answers: int = 1, tier: str | None = None) -> Demand:
        return Demand(tokens(self.weight), output_cap, answers, 1, self.features, 0, tier, cap_field)
