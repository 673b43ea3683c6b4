"""CSV and TSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

from modelgate.exports import as_cell
from modelgate.sheets.cells import as_texts
from modelgate.sheets.grid import Header, Row, extent, find_header, head_of
from modelgate.sheets.plan import BadTable
from modelgate.sheets.table import Added, Answered, Page, Table, in_pages, page_of, text_of

DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;"}
MAX_CELL_CHARACTERS = 32_000_000
SEP_LINE = re.compile(r'"?sep=([^\r\n"])"?[,;\t]*\s*', re.IGNORECASE)
PLAIN_NUMBER = re.compile(r"[+-]\d+(\.\d+)?([eE][+-]?\d+)?")

csv.field_size_limit(MAX_CELL_CHARACTERS)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    has_quotes: bool = True
    is_padded: bool = False  # a space follows each delimiter


class DelimitedTable(Table):
    def __init__(self, file: BinaryIO, form: str, wanted: Collection[str]) -> None:
        self._file = file
        with text_of(file, "") as text:
            self._sep_line = SEP_LINE.fullmatch(text.readline(100))
        delimiters = self._sep_line[1] if self._sep_line else DELIMITERS[form]
        self._dialect = Dialect(max(delimiters, key=lambda delimiter: self._merit(Dialect(delimiter), wanted)))
        if self._dialect.delimiter == "\t" and self._is_plain_tsv():
            self._dialect = Dialect("\t", has_quotes=False)
        self._header = self._find_header(wanted)
        later_names = self._header.names[1:]
        if later_names and all(name.startswith(" ") for name in later_names):
            self._dialect = replace(self._dialect, is_padded=True)
            self._header = self._find_header(wanted)
        super().__init__(self._header.names, self._header.notes)

    def pages(self) -> Iterator[Page]:
        for page in in_pages(self._data_rows(), lambda row: row[2]):
            numbers, rows, _ = zip(*page, strict=True)
            yield page_of(numbers, rows)

    def _data_rows(self) -> Iterator[tuple[int, list[str], int]]:
        header, width = self._header, len(self.header)
        advice = f", or put quotes around a cell that holds {self._dialect.delimiter!r}"
        for number, cells in self._rows(self._dialect):
            if number > header.row and (size := len("".join(cells).strip())):
                yield number, cells if len(cells) == width else header.fit(number, cells, "", advice), size + width

    def _rows(self, dialect: Dialect, strict: bool = True) -> Generator[Row]:
        with text_of(self._file, "") as text:
            if self._sep_line:
                text.readline()
            reader = csv.reader(
                text,
                delimiter=dialect.delimiter,
                quoting=csv.QUOTE_MINIMAL if dialect.has_quotes else csv.QUOTE_NONE,
                skipinitialspace=dialect.is_padded,
                strict=strict,
            )
            number = 0
            try:
                for number, cells in enumerate(reader, 1):
                    yield number, cells
            except csv.Error as error:
                advice = 'A cell that opens with " must close with one, and each " inside it must be doubled.'
                raise BadTable(f"Row {number + 1} cannot be read ({error}). {advice}") from None

    def _head(self, dialect: Dialect) -> list[Row]:
        with closing(self._rows(dialect, strict=False)) as rows:
            return head_of(rows)

    def _find_header(self, wanted: Collection[str]) -> Header:
        return find_header(self._head(self._dialect), wanted)

    def _merit(self, dialect: Dialect, wanted: Collection[str]) -> tuple[int, bool, int]:
        """The right delimiter shows the wanted columns, splits the header, and gives rows that fit under it."""
        head = self._head(dialect)
        if not head:
            return 0, False, 0
        header = find_header(head, wanted)
        width = len(header.names)
        fitting = sum(extent(cells) <= width <= len(cells) for number, cells in head if number >= header.row)
        return header.matches, width > 1, fitting

    def _is_plain_tsv(self) -> bool:
        """Many programs write TSV with no quoting. It shows where quotes do not pair up, yet every line is whole."""
        widths = Counter(len(cells) for _, cells in self._rows(Dialect("\t", has_quotes=False)) if cells)
        if len(widths) != 1:
            return False
        try:
            rows = sum(1 for _, cells in self._rows(self._dialect) if cells)
        except BadTable:
            return True
        if rows < widths.total() and 1 not in widths:
            raise BadTable(
                f"This table has {rows:,} rows if its quotes enclose cells of several lines, and {widths.total():,} if"
                " they are part of the text. Save it as CSV, xlsx or JSON Lines, which leave no doubt."
            )
        return False


def write_delimited(table: Table, added: Sequence[Added], answered: Answered, out: BinaryIO, delimiter: str) -> None:
    def write(rows: Any) -> None:
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows(rows)
        out.write(text.getvalue().encode())

    # Other formats know text from formulas. A delimited file's cells mean here what they meant there.
    own_cells = as_texts if isinstance(table, DelimitedTable) else _never_formulas
    write([[*own_cells(table.header), *(column.name for column in added)]])
    for page, answers in answered:
        write(zip(*map(own_cells, table.columns(page)), *map(_never_formulas, answers), strict=True))


def _never_formulas(values: Sequence[Any]) -> list[str]:
    texts = as_texts(values)
    guarded = map(as_cell, texts)
    return [
        text if safe is text or PLAIN_NUMBER.fullmatch(text) else safe
        for text, safe in zip(texts, guarded, strict=True)
    ]
