"""Parquet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from itertools import accumulate
from types import NoneType
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from modelgate.sheets.cells import EXACT_FLOATS, as_text
from modelgate.sheets.plan import BadTable
from modelgate.sheets.table import PAGE_BYTES, PAGE_ROWS, Added, Answered, Page, Table

READ_BUFFER_BYTES = 1 << 16
ROW_GROUP_BYTES = 8_000_000
TEXT = pa.string()
ADDED_TYPES = {
    "string": TEXT,
    "any": TEXT,
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "money": pa.decimal128(20, 10),
    "vector": pa.list_(pa.float64()),
}
# Objects whose keys differ from row to row would give every row a field for each key.
MAX_NESTED_FIELDS = 1000
MAX_NESTING = 32  # readers refuse a schema that is much deeper
LONG_INTEGER = "long integer"
UNREADABLE = (pa.ArrowException, OSError)


class ParquetTable(Table):
    def __init__(self, file: BinaryIO) -> None:
        try:
            # Without a buffer of its own, the reader takes in a whole row group, which may be the whole file.
            self._reader = pq.ParquetFile(file, buffer_size=READ_BUFFER_BYTES, pre_buffer=False)
            self.schema = self._reader.schema_arrow
        except UNREADABLE as error:
            raise _unreadable(error) from None
        super().__init__(self.schema.names)

    def pages(self) -> Iterator[Page]:
        metadata, first = self._reader.metadata, 1
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            rows = min(PAGE_ROWS, PAGE_BYTES * group.num_rows // (group.total_byte_size + 1) + 1)
            try:
                for batch in self._reader.iter_batches(rows, [index], use_threads=False):
                    yield Page(range(first, first + len(batch)), partial(_values, batch), batch)
                    first += len(batch)
            except UNREADABLE as error:
                raise _unreadable(error) from None


def _unreadable(error: Exception) -> Exception:
    if isinstance(error, MemoryError):
        return error
    return BadTable(f"The table cannot be read as Parquet: {str(error).strip()[:200]}")


def _values(batch: Any, index: int) -> list[Any]:
    column = batch.column(index)
    try:
        if pa.types.is_float32(column.type):
            column = column.cast(TEXT).cast(pa.float64())  # 0.1, not 0.10000000149
        with suppress(ValueError, OverflowError):
            return list(column.to_pylist())
        # Python has no nanoseconds, and no years past 9999.
        return list(column.cast(TEXT).to_pylist())
    except (pa.ArrowException, ValueError) as error:
        raise _unreadable(error) from None


def write_parquet(
    table: Table, pages: Iterable[Page], added: Sequence[Added], answered: Answered, out: BinaryIO, is_all_text: bool
) -> None:
    """`pages` are those that `answered` will bring, for a first look at their types."""
    if isinstance(table, ParquetTable):
        own = table.schema
    else:
        types = [TEXT] * len(table.header) if is_all_text else _column_types(table, pages)
        own = pa.schema(zip(table.keys, types, strict=True))
    schema = pa.schema([*own, *(pa.field(column.name, ADDED_TYPES[column.kind]) for column in added)], own.metadata)
    with pq.ParquetWriter(out, schema) as writer:
        group, size = [], 0
        for page, answers in answered:
            arrays = (
                page.source.columns if isinstance(table, ParquetTable) else map(_array, table.columns(page), own.types)
            )
            group.append(pa.record_batch([*arrays, *map(_added_array, answers, added)], schema=schema))
            size += group[-1].nbytes
            if size >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _array(values: Sequence[Any], kind: Any) -> Any:
    if kind == TEXT:
        values = [value if type(value) is str or value is None else as_text(value) for value in values]
    elif pa.types.is_timestamp(kind):
        values = [datetime.fromisoformat(str(value)) if type(value) is date else value for value in values]
    return pa.array(values, kind)


def _added_array(values: Sequence[Any], column: Added) -> Any:
    if column.kind == "money":
        return pa.array(values, TEXT).cast(ADDED_TYPES["money"])
    if column.kind != "vector":
        return _array(values, ADDED_TYPES[column.kind])
    ends = list(accumulate((len(packed or b"") // 8 for packed in values), initial=0))
    numbers = pa.Array.from_buffers(pa.float64(), ends[-1], [None, pa.py_buffer(b"".join(filter(None, values)))])
    return pa.ListArray.from_arrays(ends, numbers, mask=pa.array([packed is None for packed in values]))


def _column_types(table: Table, pages: Iterable[Page]) -> list[Any]:
    """For each column, the type that holds all of its values; text where there is none."""
    types = [pa.null()] * len(table.header)
    shapes = [_Shape() for _ in types]
    for page in pages:
        for index, so_far in enumerate(types):
            if so_far != TEXT:
                values = page.column(index)
                types[index] = _widened(so_far, values) if shapes[index].takes(values) else TEXT
    # Parquet has no empty objects.
    return [TEXT if kind == pa.null() or "struct<>" in str(kind) else kind for kind in types]


class _Shape:
    """The kinds of value that a column has had, at each place in its lists and objects."""

    def __init__(self) -> None:
        self._kinds: defaultdict[tuple[str | None, ...], set[Any]] = defaultdict(set)

    def takes(self, values: Iterable[Any], place: tuple[str | None, ...] = ()) -> bool:
        """False where Arrow would change a value, or make a type too big to use."""
        kinds = self._kinds[place]
        if len(self._kinds) > MAX_NESTED_FIELDS or len(place) > MAX_NESTING:
            return False
        for value in values:
            kinds.add(LONG_INTEGER if type(value) is int and abs(value) > EXACT_FLOATS else type(value))
            if isinstance(value, list) and not self.takes(value, (*place, None)):
                return False
            if isinstance(value, dict) and not all(self.takes([inner], (*place, key)) for key, inner in value.items()):
                return False
        # Among floats, Arrow rounds a long integer, and turns true into 1.0.
        return Decimal not in kinds and (float not in kinds or kinds.isdisjoint((LONG_INTEGER, bool)))


def _widened(so_far: Any, values: list[Any]) -> Any:
    kinds = set(map(type, values)) - {NoneType}
    if datetime in kinds and kinds <= {date, datetime}:
        own = pa.timestamp("us")
    elif len(kinds) > 1 and kinds != {int, float}:
        return TEXT
    else:
        try:
            own = pa.array(values).type
        except (pa.ArrowException, OverflowError):
            return TEXT
    if {so_far, own} == {pa.date32(), pa.timestamp("us")}:
        return pa.timestamp("us")
    try:
        both = [pa.schema([("", so_far)]), pa.schema([("", own)])]
        return pa.unify_schemas(both, promote_options="permissive").types[0]
    except pa.ArrowException:
        return TEXT
