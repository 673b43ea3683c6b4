"""Statements over any number of rows. They take their rows together, so that a page or a shared commit is cheap."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import chain
from typing import Any

import msgspec
from sqlalchemy import ClauseElement, Column, Connection, Dialect, Subquery, Table, column, select, text, true
from sqlalchemy.dialects import postgresql, sqlite

from modelgate.store.prepared import Prepared, run_sql, wrapped
from modelgate.store.sql import Record

Insert = Callable[..., postgresql.Insert | sqlite.Insert]
Rows = Sequence[tuple[Any, ...]]

# Rows travel as one JSON parameter. But SQLite walks a row again for each column, so wider ones are bound as values.
MAX_JSON_COLUMNS = 16
# Python's SQLite driver spends more on starting a statement than on a row, so each statement carries many.
ROWS_PER_STATEMENT = 64
_VALUES = "given_values"
_GATHERED = "gathered_writes"

_encode = msgspec.json.Encoder().encode


class OverRows:
    """`build` gets the rows as a subquery shaped like `columns`, and the database's own `insert`.

    Over rows of more than MAX_JSON_COLUMNS, the statement returns nothing and has no other parameter.
    """

    def __init__(self, columns: Sequence[Column[Any]], build: Callable[[Subquery, Insert], ClauseElement]) -> None:
        self._columns = columns
        self._build = build
        self._over_json = Prepared(for_dialect=self.reading_json)

    def __call__(self, conn: Connection, rows: Rows, /, **values: Any) -> list[Record]:
        if len(self._columns) > MAX_JSON_COLUMNS and conn.dialect.name == "sqlite":
            _run_with_values(conn, self._over_values, (), rows)
            return []
        if (gathered := conn.info.get(_GATHERED)) is not None:
            assert self not in gathered and not values
            gathered[self] = rows
            return []
        return self._over_json(conn, **values, given_rows=_encode(rows).decode())

    def reading_json(self, dialect: Dialect, parameter: str = "given_rows") -> Any:
        if dialect.name == "sqlite":
            values = [f"json_extract(value, '$[{index}]')" for index in range(len(self._columns))]
            return self._build(self._given(values, f"json_each(:{parameter})"), sqlite.insert)
        types = [each.type.compile(dialect).partition(" COLLATE")[0] for each in self._columns]
        values = [f"CAST(value ->> {index} AS {name})" for index, name in enumerate(types)]
        return self._build(self._given(values, f"jsonb_array_elements(CAST(:{parameter} AS jsonb))"), postgresql.insert)

    @cached_property
    def _over_values(self) -> str:
        values = [f"column{index + 1}" for index in range(len(self._columns))]
        statement = self._build(self._given(values, f"(VALUES {_VALUES})"), sqlite.insert)
        return str(statement.compile(dialect=sqlite.dialect()))

    def _given(self, values: Sequence[str], source: str) -> Subquery:
        named = ", ".join(f'{value} AS "{each.name}"' for value, each in zip(values, self._columns, strict=True))
        rows = text(f"SELECT {named} FROM {source}").columns(*(column(each.name, each.type) for each in self._columns))
        return rows.subquery("given")


@contextmanager
def in_one_trip(conn: Connection) -> Iterator[None]:
    """Sends PostgreSQL the block's `OverRows` as one statement, at its end.

    So each must be a write that returns nothing, takes only rows, and has a table to itself. They run in any order.
    """
    if conn.dialect.name == "sqlite":
        yield
        return
    gathered: dict[OverRows, Rows] = {}
    conn.info[_GATHERED] = gathered
    try:
        yield
    finally:
        del conn.info[_GATHERED]
    if gathered:
        values = {f"rows_{index}": _encode(rows).decode() for index, rows in enumerate(gathered.values())}
        _as_one(*gathered)(conn, **values)


@cache
def _as_one(*writes: OverRows) -> Prepared:
    def build(dialect: Dialect) -> ClauseElement:
        parts = (write.reading_json(dialect, f"rows_{index}").cte() for index, write in enumerate(writes))
        return select(true()).add_cte(*parts)

    return Prepared(for_dialect=build)


def adding(table: Table, amounts: Sequence[str]) -> OverRows:
    """Inserts whole rows, or adds these columns to those of the rows that exist."""
    return _upserting(table, lambda new: {name: table.c[name] + new[name] for name in amounts})


def saving(table: Table, changing: Sequence[str]) -> OverRows:
    """Inserts whole rows, or changes these columns of those that exist."""
    return _upserting(table, lambda new: {name: new[name] for name in changing})


def _upserting(table: Table, changes: Callable[[Any], dict[str, Any]]) -> OverRows:
    def build(given: Subquery, insert: Insert) -> ClauseElement:
        # SQLite needs a WHERE to tell the upsert's ON from a join's.
        first = insert(table).from_select(given.c.keys(), select(given).where(true()))
        return first.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes(first.excluded))

    return OverRows(list(table.c), build)


def insert_many(conn: Connection, table: Table, shared: Mapping[str, Any], columns: Sequence[str], rows: Rows) -> None:
    """Insert rows as fast as the database allows. `shared` holds the values that are the same in every row."""
    if not rows:
        return
    names = ", ".join(f'"{name}"' for name in (*shared, *columns))
    constants = tuple(shared.values())
    if conn.dialect.name == "postgresql":
        _copy(conn, f"COPY {table.name} ({names}) FROM STDIN", constants, rows)
    else:
        sql = f"INSERT INTO {table.name} ({names}) SELECT {'?,' * len(constants)} * FROM (VALUES {_VALUES})"
        _run_with_values(conn, sql, constants, rows)


def _run_with_values(conn: Connection, sql: str, constants: tuple[Any, ...], rows: Rows) -> None:
    for part in _parts(rows):
        marks = "(" + ",".join("?" * len(part[0])) + ")"
        run_sql(conn, sql.replace(_VALUES, ",".join([marks] * len(part))), list(chain(constants, *part)))


def _parts(rows: Rows) -> Iterator[Rows]:
    """Each size is a statement for SQLite to compile and keep, so there are few: the powers of two."""
    start, size = 0, ROWS_PER_STATEMENT
    while start < len(rows):
        while start + size > len(rows):
            size //= 2
        yield rows[start : start + size]
        start += size


def _copy(conn: Connection, sql: str, constants: tuple[Any, ...], rows: Rows) -> None:
    driver: Any = conn.connection.dbapi_connection
    try:
        with driver.cursor() as cursor, cursor.copy(sql) as copy:
            for row in rows:
                copy.write_row(constants + row)
    except conn.dialect.loaded_dbapi.Error as error:
        raise wrapped(conn, sql, error) from None
