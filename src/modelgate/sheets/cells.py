"""A cell's value as text, which is the same whichever format held it."""

import base64
from collections.abc import Iterable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import msgspec

EXACT_FLOATS = 2**53

to_json = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


class Formula(str):
    """An xlsx formula that was saved without its value."""


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if type(value) is int:
        return str(value)
    if isinstance(value, float):
        return str(_plain(value))
    if isinstance(value, Decimal):
        return f"{value:f}" if abs(value.adjusted()) < 100 else str(value)
    if isinstance(value, datetime):
        # A spreadsheet has no dates, only midnights.
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, bool | list | dict | tuple):
        return to_json(_plain(value)).decode()
    return str(value)


def as_texts(values: Iterable[Any]) -> list[str]:
    return [value if type(value) is str else as_text(value) for value in values]


def _plain(value: Any) -> Any:
    """With whole numbers as integers."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) <= EXACT_FLOATS else value
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return [_plain(inner) for inner in value] if isinstance(value, list | tuple) else value
