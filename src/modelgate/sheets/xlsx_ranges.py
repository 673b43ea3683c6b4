"""The ranges of a workbook that bear on the answers' columns: merged cells, filters and Excel's own tables.

Sorting by a filter or a table moves only the cells in its range, so answers outside it would end up beside other rows.
"""

import re
from collections.abc import Iterator, Sequence
from typing import IO
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries

from modelgate.sheets.table import MAX_COLUMNS
from modelgate.sheets.workbook import PIECE_BYTES, escaped
from modelgate.sheets.xlsx import XlsxTable

MERGE = re.compile(rb'mergeCell\s+ref="[A-Z]+\d+:([A-Z]{1,3})(\d+)"')
# In these, the groups are what leads up to a range's last column, and that column.
FILTER = rb'(<(?:\w+:)?(?:autoFilter|table)\s[^<>]*?\bref="[A-Z]+\d+:)([A-Z]{1,3})'
FILTER_NAME = rb'(<(?:\w+:)?definedName(?=[^<>]*_FilterDatabase")(?=[^<>]*localSheetId="%d")[^<]*:\$)([A-Z]{1,3})'
TABLE_COLUMNS = re.compile(rb"<((?:\w+:)?)tableColumns\b[^<>]*>(.*)(?=</\1tableColumns>)", re.DOTALL)


class Ranges:
    def __init__(self, table: XlsxTable, added: Sequence[str]) -> None:
        self._table, self._added = table, added
        self._book, self._sheet = table.book, table.book.sheets[table.sheet]
        self._excel_tables = {path for kind, path in self._book.parts(self._sheet).values() if kind == "table"}
        # Under a merged cell, an answer would not show, and other programs would drop it.
        self.columns_before = max([len(table.header), *self._merged_columns()])

    def widened(self, path: str, part: IO[bytes]) -> Iterator[bytes]:
        """The rest of a part of the workbook, with the answers inside the ranges that sort the table."""
        if path == self._book.main:
            yield re.sub(FILTER_NAME % self._book.names.index(self._table.sheet), self._to_last_column, part.read())
        elif path in self._excel_tables:
            yield self._excel_table(part.read())
        elif path == self._sheet:
            yield from (re.sub(FILTER, self._to_last_column, xml) for xml in _whole_tags(part))
        else:
            yield from iter(lambda: part.read(PIECE_BYTES), b"")

    def _merged_columns(self) -> set[int]:
        """Where the merged cells from the header down end, if that leaves room."""
        with self._book.archive.open(self._sheet) as part:
            ends = (end for xml in _whole_tags(part) for end in MERGE.findall(xml))
            letters = {column for column, row in ends if int(row) >= self._table.header_number}
        columns = (column_index_from_string(column.decode()) for column in letters)
        return {column for column in columns if column + len(self._added) <= MAX_COLUMNS}

    def _to_last_column(self, found: re.Match[bytes]) -> bytes:
        """A range that leaves out some of the user's own columns is meant to."""
        last = self.columns_before + len(self._added)
        reaches_edge = len(self._table.header) <= column_index_from_string(found[2].decode()) < last
        return found[1] + get_column_letter(last).encode() if reaches_edge else found[0]

    def _excel_table(self, xml: bytes) -> bytes:
        """It lists its columns, by the names in its header cells. One that a query fills is the query's to shape."""
        root = ElementTree.fromstring(xml)
        _, top, right, _ = range_boundaries(root.attrib["ref"])
        is_plain = root.get("tableType", "worksheet") == "worksheet" and root.get("headerRowCount") != "0"
        columns = TABLE_COLUMNS.search(xml)
        if not (columns and is_plain and (top, right) == (self._table.header_number, self.columns_before)):
            return xml
        ids = [int(column.attrib["id"]) for column in root.iterfind("{*}tableColumns/*")]
        prefix = columns[1].decode()
        opening = f'<{prefix}tableColumns count="{len(ids) + len(self._added)}">'
        more = "".join(
            f'<{prefix}tableColumn id="{number}" name={quoteattr(escaped(name))}/>'
            for number, name in enumerate(self._added, max(ids) + 1)
        )
        listed = xml[: columns.start()] + opening.encode() + columns[2] + more.encode() + xml[columns.end() :]
        return re.sub(FILTER, self._to_last_column, listed)


def _whole_tags(part: IO[bytes]) -> Iterator[bytes]:
    """Its XML, in pieces that cut no tag."""
    unended: list[bytes] = []
    while piece := part.read(PIECE_BYTES):
        whole, bracket, rest = piece.rpartition(b"<")
        if bracket:
            yield b"".join((*unended, whole))
            unended.clear()
        unended += bracket, rest
    yield b"".join(unended)
