"""What is asked of a table, and the formats that it can have."""

import codecs
from importlib.util import find_spec
from pathlib import PurePath
from typing import Any, Literal

import msgspec
from msgspec import Struct

from modelgate.errors import Invalid

Format = Literal["csv", "tsv", "jsonl", "parquet", "xlsx"]

FORMAT_BY_SUFFIX: dict[str, Format] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
LIBRARIES = {"parquet": "pyarrow", "xlsx": "openpyxl"}


class BadTable(Invalid):
    def __init__(self, message: str, field: str = "file") -> None:
        super().__init__("invalid_table", message, field)


class Plan(Struct, frozen=True, omit_defaults=True):
    """All that decides a table's requests, but for the model."""

    format: Format
    prompt: str
    system: str | None = None
    schema: dict[str, Any] | None = None
    id_column: str | None = None
    limit: int | None = None
    max_tokens: int | None = None
    sheet: str | None = None

    def check_endpoint(self, endpoint: str) -> None:
        if endpoint not in ("chat.completions", "embeddings"):
            raise BadTable(f"A table runs as chat.completions, on any provider, or as embeddings; not as {endpoint}.")
        for field in "system", "schema", "max_tokens":
            if endpoint == "embeddings" and getattr(self, field):
                raise BadTable(f"Embeddings take no {field.replace('_', ' ')}. Leave it out.", field)


def parse_schema(text: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text.removeprefix(codecs.BOM_UTF8), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadTable(f"The schema is not a JSON object: {error}", "schema") from None


def format_of(name: str) -> Format:
    if found := FORMAT_BY_SUFFIX.get(PurePath(name).suffix.lower()):
        return found
    raise BadTable(f"The name {name[:200]!r} must end in .csv, .tsv, .jsonl, .parquet or .xlsx, to say its format.")


def output_format(asked: Format | None, plan: Plan, endpoint: str) -> Format:
    if endpoint == "embeddings" and asked not in (None, "parquet"):
        raise BadTable(f"Embeddings go to Parquet, not {asked}. Ask for a .parquet file.", "format")
    return require_library("parquet" if endpoint == "embeddings" else asked or plan.format)


def require_library(form: Format) -> Format:
    if form in LIBRARIES and not find_spec(LIBRARIES[form]):
        raise BadTable(
            f"A .{form} file needs {LIBRARIES[form]}. Install Model Gate with its extra `tables` (or `all`)."
        )
    return form
