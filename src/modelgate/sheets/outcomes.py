"""A job's results by their ids. They come in any order and number, so they are kept on disk."""

import sqlite3
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import msgspec
from msgspec import Struct

from modelgate.sheets.table import PAGE_BYTES


class Outcome(NamedTuple):
    answer: Any  # text, or an embedding as packed doubles
    status: str
    error: str | None
    cost: str | None


CUT_OFF = "The answer was cut off at the output limit."
GONE = "The provider no longer has this answer."


class _Message(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None


class _Choice(Struct, gc=False):
    message: _Message | None = None
    finish_reason: str | None = None


class _Embedding(Struct, gc=False):
    embedding: list[float]


class _Response(Struct, gc=False):
    choices: list[_Choice] | None = None
    data: list[_Embedding] | None = None


class _Error(Struct, gc=False):
    error_class: str = msgspec.field(name="class")
    message: str


class _Result(Struct, gc=False):
    custom_id: str
    status: str
    response: msgspec.Raw
    error: _Error | None
    cost: str


_decode_result = msgspec.json.Decoder(_Result).decode
_decode_response = msgspec.json.Decoder(_Response | None).decode


class Outcomes:
    def __init__(self, results: BinaryIO) -> None:
        # A database with no name lives in a temporary file, behind a small cache.
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE outcomes (id TEXT PRIMARY KEY, answer, status, error, cost)")
        self._db.executemany("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?)", _records(results))

    def close(self) -> None:
        self._db.close()

    def of(self, ids: Sequence[str]) -> list[Outcome | None]:
        query = f"SELECT * FROM outcomes WHERE id IN ({','.join('?' * len(ids))})"
        found = {record[0]: Outcome._make(record[1:]) for record in self._db.execute(query, ids)}
        return list(map(found.get, ids))


def _records(results: BinaryIO) -> Iterator[tuple[Any, ...]]:
    results.seek(0)
    while lines := results.readlines(PAGE_BYTES):
        for result in map(_decode_result, lines):
            answer, remark = _answer(result.response)
            error = f"{result.error.error_class}: {result.error.message}" if result.error else remark
            yield result.custom_id, answer, result.status, error, result.cost


def _answer(raw: msgspec.Raw) -> tuple[Any, str | None]:
    """The answer in a response, and what is wrong with it."""
    try:
        response = _decode_response(raw)
    except (ValueError, RecursionError) as error:
        return None, f"The answer cannot be read ({error}). The job's results have it."
    if response is None:
        return None, GONE
    if response.data:
        return array("d", response.data[0].embedding).tobytes(), None
    if not response.choices or not (message := response.choices[0].message):
        return None, "The response holds no answer."
    text = message.content or message.refusal or ""
    if not isinstance(text, str):
        text = "".join(str(part.get("text") or "") for part in text)
    return text, CUT_OFF if response.choices[0].finish_reason == "length" else None
