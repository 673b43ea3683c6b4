"""Finds the table in a grid of cells as people save it: under a title, among empty rows, with ragged ends."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from modelgate.sheets.cells import as_text, as_texts
from modelgate.sheets.plan import BadTable
from modelgate.sheets.table import loose

HEAD_ROWS = 50

Row = tuple[int, list[Any]]  # its number, and its cells


@dataclass(frozen=True)
class Header:
    row: int
    names: list[str]
    matches: int  # how many of the wanted names it has
    notes: list[str]

    def fit(self, number: int, cells: list[Any], empty: str | None, advice: str = "") -> list[Any]:
        """The row, as wide as the header."""
        width = len(self.names)
        if extent(cells) > width:
            raise BadTable(
                f"Row {number} has a value in column {extent(cells)}, but the header in row {self.row} ends at "
                f"column {width}. Give that column a name{advice}."
            )
        return cells[:width] + [empty] * (width - len(cells))


def extent(cells: Sequence[Any]) -> int:
    """How far its values reach. 0 for an empty row."""
    for index in range(len(cells), 0, -1):
        if as_text(cells[index - 1]).strip():
            return index
    return 0


def head_of(rows: Iterable[Row]) -> list[Row]:
    return list(islice((row for row in rows if extent(row[1])), HEAD_ROWS))


def find_header(head: Sequence[Row], wanted: Collection[str]) -> Header:
    """Of the rows that have only titles above them, the first with the most wanted names."""
    if not head:
        raise BadTable("The table is empty.")
    asked = set(map(loose, wanted))
    names = [[loose(text) for text in as_texts(cells) if text.strip()] for _, cells in head]
    extents = [extent(cells) for _, cells in head]
    is_wide = sum(reach > 1 for reach in extents) * 2 > len(head)

    def could_be_header(index: int) -> bool:
        """A title is narrower than the header, or is set apart by an empty row."""
        return index == 0 or max(extents[:index]) < extents[index] or head[index][0] > head[index - 1][0] + 1

    def merit(index: int) -> tuple[int, bool]:
        return len(asked.intersection(names[index])), is_wide and extents[index] > 1

    best = max(filter(could_be_header, range(len(head))), key=merit)
    number, cells = head[best]
    header = as_texts(cells[: max(extents[best:])])
    notes = [f"Row {number} is read as the header, and what is above it as a title."] if best else []
    return Header(number, header, merit(best)[0], notes)
