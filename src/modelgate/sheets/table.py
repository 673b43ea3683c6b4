"""A table in any format: named columns, and rows that are read a page at a time, as often as needed."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, BinaryIO, Literal, TypeVar

from modelgate.sheets.plan import BadTable

T = TypeVar("T")

PAGE_ROWS = 500
PAGE_BYTES = 2_000_000
MAX_COLUMNS = 16_384
MAX_LISTED_COLUMNS = 100


@dataclass(frozen=True)
class Page:
    numbers: Sequence[int]  # of its rows, as a spreadsheet or an editor counts them
    column: Callable[[int], list[Any]]
    source: Any = None  # what lets the same format write these rows again as they were

    def first(self, count: int) -> "Page":
        source = None if self.source is None else self.source[:count]
        return Page(self.numbers[:count], lambda index: self.column(index)[:count], source)


@dataclass(frozen=True)
class Added:
    """A column that the answers bring."""

    name: str
    kind: Literal["string", "integer", "number", "boolean", "any", "money", "vector"]


# Each page, with the values of the added columns.
Answered = Iterable[tuple[Page, Sequence[Sequence[Any]]]]


class Table:
    def __init__(self, header: Sequence[str], notes: Sequence[str] = ()) -> None:
        if len(header) > MAX_COLUMNS:
            raise BadTable(f"A table may have at most {MAX_COLUMNS:,} columns.")
        self.header = header
        self.notes = list(notes)

    def pages(self) -> Iterator[Page]:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def columns(self, page: Page) -> list[list[Any]]:
        return [page.column(index) for index in range(len(self.header))]

    @property
    def keys(self) -> list[str]:
        """The header, for where each name must be there and be unique."""
        taken, seen, keys = {name.casefold() for name in self.header}, set(), []
        for place, name in enumerate(self.header, 1):
            keys.append(name if name and name not in seen else free_name(name or f"column_{place}", taken))
            seen.add(name)
        return keys

    def find(self, name: str, field: str) -> int:
        """The column of this very name, or else the only one that differs just in letter case or spacing."""
        found = [index for index, own in enumerate(self.header) if own == name]
        found = found or [index for index, key in enumerate(self.keys) if key == name]
        found = found or [index for index, own in enumerate(self.header) if loose(own) == loose(name)]
        if len(found) == 1:
            return found[0]
        asked = f"The {field.replace('_', ' ')} names {name!r}"
        if found:
            twins = " and ".join(f"column {index + 1} ({self.header[index]!r})" for index in found[:10])
            raise BadTable(f"{asked}, which could be {twins}. Give each column a name of its own.", field)
        listed = ", ".join(repr(key[:100]) for key in self.keys[:MAX_LISTED_COLUMNS])
        more = " and more" if len(self.header) > MAX_LISTED_COLUMNS else ""
        raise BadTable(" ".join([f"{asked}, which is no column. The columns are {listed}{more}.", *self.notes]), field)


def loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def free_name(name: str, taken: set[str]) -> str:
    """The name, numbered if it must be. `taken` holds names with their case folded, and gains this one."""
    free, number = name, 1
    while free.casefold() in taken:
        number += 1
        free = f"{name}_{number}"
    taken.add(free.casefold())
    return free


def page_of(numbers: Sequence[int], rows: Sequence[Sequence[Any]], source: Any = None) -> Page:
    return Page(numbers, lambda index: list(map(itemgetter(index), rows)), source)


def in_pages(rows: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    page: list[T] = []
    size = 0
    for row in rows:
        page.append(row)
        size += size_of(row)
        if size >= PAGE_BYTES or len(page) == PAGE_ROWS:
            yield page
            page, size = [], 0
    if page:
        yield page


@contextmanager
def text_of(file: BinaryIO, newline: str | None) -> Iterator[io.TextIOWrapper]:
    """From its start, leaving the file open."""
    file.seek(0)
    try:
        with open(file.fileno(), encoding="utf-8-sig", newline=newline, closefd=False) as text:
            text.seek(0)
            yield text
    except UnicodeDecodeError:
        raise BadTable("The table is not text in the UTF-8 encoding. Save it as UTF-8.") from None
