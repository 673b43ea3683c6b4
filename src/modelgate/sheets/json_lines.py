"""JSON Lines: an object on each line, whose keys are the columns."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any, BinaryIO

import msgspec

from modelgate.sheets.cells import to_json
from modelgate.sheets.plan import BadTable
from modelgate.sheets.table import MAX_COLUMNS, Added, Answered, Page, Table, in_pages, text_of


def _number(text: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    number = float(text)
    return number if repr(number) == text or Decimal(repr(number)) == Decimal(text) else Decimal(text)


_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode = msgspec.json.Decoder(dict[str, Any], float_hook=_number).decode


class JsonLinesTable(Table):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        # Any line may bring a new key, which an answer's column must not overwrite.
        keys: dict[str, Any] = {}
        for _, _, fields in self._rows(_decode_keys):
            if not fields.keys() <= keys.keys():
                keys |= dict.fromkeys(fields)
                if len(keys) > MAX_COLUMNS:
                    break
        if not keys:
            raise BadTable("The table is empty.")
        super().__init__(list(keys))

    def pages(self) -> Iterator[Page]:
        for page in in_pages(self._rows(_decode), lambda row: len(row[1]) + len(self.header)):
            numbers, lines, rows = zip(*page, strict=True)
            yield Page(numbers, partial(self._column, rows), lines)

    def _column(self, rows: Sequence[dict[str, Any]], index: int) -> list[Any]:
        key = self.header[index]
        return [row.get(key) for row in rows]

    def _rows(self, decode: Callable[[str], dict[str, Any]]) -> Iterator[tuple[int, str, dict[str, Any]]]:
        with text_of(self._file, None) as text:
            for number, line in enumerate(text, 1):
                # Files that were joined end to end carry a byte-order mark at the start of each.
                if line := line.strip("\ufeff \t\n"):
                    try:
                        yield number, line, decode(line)
                    except InvalidOperation:
                        raise BadTable(f"Line {number} has a number whose exponent is out of range.") from None
                    except (msgspec.DecodeError, RecursionError) as error:
                        advice = "JSON Lines has one whole object on each line, with no array around them, and no NaN."
                        raise BadTable(f"Line {number} is not a JSON object ({error}). {advice}") from None


def write_json_lines(table: Table, added: Sequence[Added], answered: Answered, out: BinaryIO) -> None:
    keys, names = table.keys, [column.name for column in added]
    for page, answers in answered:
        if isinstance(table, JsonLinesTable):
            lines = [line.encode() for line in page.source]
        else:
            lines = _objects(keys, table.columns(page))
        # Each line is opened at its closing brace, so that the user's part of it stays as it was written.
        for line, more in zip(lines, _objects(names, answers), strict=True):
            opened = line[:-1].rstrip()
            out.write(b"%b%b%b\n" % (opened, b"" if opened == b"{" else b",", more[1:]))


def _objects(keys: Sequence[str], columns: Sequence[Sequence[Any]]) -> list[bytes]:
    return [to_json(dict(zip(keys, row, strict=True))) for row in zip(*columns, strict=True)]
