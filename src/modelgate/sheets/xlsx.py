"""The table on one sheet of an xlsx workbook."""

import pickle
import tempfile
from collections.abc import Collection, Iterator
from typing import BinaryIO

from modelgate.sheets.grid import Header, extent, find_header, head_of
from modelgate.sheets.plan import BadTable
from modelgate.sheets.table import Page, Table, in_pages, page_of
from modelgate.sheets.workbook import SheetRow, Workbook


class XlsxTable(Table):
    def __init__(self, file: BinaryIO, sheet: str | None, wanted: Collection[str]) -> None:
        self.book = Workbook(file)
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._spooled_pages: int | None = None
        headers = {name: header for name in self._candidates(sheet) if (header := self._header_of(name, wanted))}
        if not headers:
            raise BadTable("The table is empty.")
        self.sheet = max(headers, key=lambda name: headers[name].matches)
        self._header = headers[self.sheet]
        self.header_number = self._header.row
        super().__init__(self._header.names, self._header.notes)
        if len(headers) > 1:
            self.notes.append(f"Of the sheets {', '.join(map(repr, headers))}, {self.sheet!r} is read.")

    def close(self) -> None:
        self.book.close()
        self._spool.close()

    def header_row(self) -> SheetRow:
        return next(row for row in self.book.rows(self.sheet, len(self.header)) if row.number == self._header.row)

    def pages(self) -> Iterator[Page]:
        header, width = self._header, len(self.header)
        for page in self._parse() if self._spooled_pages is None else self._replay(self._spooled_pages):
            cells = [row.cells if len(row.cells) == width else header.fit(row.number, row.cells, None) for row in page]
            yield page_of([row.number for row in page], cells, page)

    def _parse(self) -> Iterator[list[SheetRow]]:
        """A run reads its table twice, and a copy of the rows is far quicker to read than the XML."""
        width, count = len(self.header), 0
        rows = (row for row in self.book.rows(self.sheet, width) if row.number > self._header.row and extent(row.cells))
        self._spool.seek(0)
        for page in in_pages(rows, lambda row: width + sum([len(cell) for cell in row.cells if type(cell) is str])):
            pickle.dump(list(map(tuple, page)), self._spool)
            count += 1
            yield page
        self._spooled_pages = count

    def _replay(self, count: int) -> Iterator[list[SheetRow]]:
        self._spool.seek(0)
        for _ in range(count):
            yield list(map(SheetRow._make, pickle.load(self._spool)))

    def _candidates(self, sheet: str | None) -> list[str]:
        if sheet is None:
            return [name for name in self.book.sheets if name not in self.book.hidden]
        if named := [name for name in self.book.sheets if name.casefold() == sheet.casefold()]:
            return named
        raise BadTable(
            f"There is no sheet {sheet!r}. The sheets are {', '.join(map(repr, self.book.sheets))}.", "sheet"
        )

    def _header_of(self, sheet: str, wanted: Collection[str]) -> Header | None:
        head = head_of((row.number, row.cells) for row in self.book.rows(sheet))
        # A sheet stores no empty cells, so a header whose last names are empty would look short.
        width = max((len(cells) for _, cells in head), default=0)
        padded = [(number, cells + [None] * (width - len(cells))) for number, cells in head]
        return find_header(padded, wanted) if head else None
