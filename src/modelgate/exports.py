"""Writes records as CSV or JSON Lines."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

Format = Literal["csv", "jsonl"]

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_cell(text: str) -> str:
    """Users' text for a CSV cell. A spreadsheet would run text that starts like a formula; an apostrophe stops that."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def header(form: Format, columns: Sequence[str]) -> bytes:
    return encode_records(form, columns, [columns]) if form == "csv" else b""


def encode_records(form: Format, columns: Sequence[str], records: Iterable[Sequence[Any]]) -> bytes:
    if form == "jsonl":
        return msgspec.json.Encoder().encode_lines(dict(zip(columns, record, strict=True)) for record in records)
    text = io.StringIO()
    csv.writer(text).writerows(records)
    return text.getvalue().encode()
