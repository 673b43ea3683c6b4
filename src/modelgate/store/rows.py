"""Statements over any number of rows. Each is built once and takes its rows together, so a shared commit is cheap."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import msgspec
from sqlalchemy import ClauseElement, Column, Connection, CursorResult, Subquery, Table, column, exc, select, text, true
from sqlalchemy.dialects import postgresql, sqlite

Insert = Callable[..., postgresql.Insert | sqlite.Insert]

# Rows travel as one JSON parameter. But SQLite walks a row again for each column, so wider ones are bound as values.
MAX_JSON_COLUMNS = 16
ROWS_PER_VALUES = 32
_VALUES = "given_values"

_encode = msgspec.json.Encoder().encode


class _OverRows:
    """`build` gets the rows as a subquery shaped like `columns`, and the database's own `insert`."""

    def __init__(self, columns: Sequence[Column[Any]], build: Callable[[Subquery, Insert], ClauseElement]) -> None:
        self._columns = columns
        self._build = build
        self._built: dict[str, Any] = {}

    def _statement(self, conn: Connection, as_values: bool = False) -> ClauseElement:
        insert: Insert = sqlite.insert
        indexes = range(len(self._columns))
        if conn.dialect.name == "postgresql":
            types = [each.type.compile(conn.dialect).partition(" COLLATE")[0] for each in self._columns]
            values = [f"CAST(value ->> {index} AS {types[index]})" for index in indexes]
            source, insert = "jsonb_array_elements(CAST(:given_rows AS jsonb))", postgresql.insert
        elif as_values:
            values, source = [f"column{index + 1}" for index in indexes], f"(VALUES {_VALUES})"
        else:
            values, source = [f"json_extract(value, '$[{index}]')" for index in indexes], "json_each(:given_rows)"
        named = ", ".join(f'{value} AS "{each.name}"' for value, each in zip(values, self._columns, strict=True))
        rows = text(f"SELECT {named} FROM {source}").columns(*(column(each.name, each.type) for each in self._columns))
        return self._build(rows.subquery("given"), insert)


class RowsQuery(_OverRows):
    def __call__(self, conn: Connection, rows: Sequence[tuple[Any, ...]]) -> CursorResult[*tuple[Any, ...]]:
        if conn.dialect.name not in self._built:
            self._built[conn.dialect.name] = self._statement(conn)
        return conn.execute(self._built[conn.dialect.name], {"given_rows": _encode(rows).decode()})


class RowsChange(_OverRows):
    """It goes straight to the driver, so it can have no parameter but its rows."""

    def __call__(self, conn: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
        dialect, width = conn.dialect, len(self._columns)
        as_values = dialect.name == "sqlite" and width > MAX_JSON_COLUMNS
        if dialect.name not in self._built:
            self._built[dialect.name] = str(self._statement(conn, as_values).compile(dialect=dialect))
        sql = self._built[dialect.name]
        driver: Any = conn.connection.driver_connection
        try:
            if as_values:
                marks = "(" + ",".join("?" * width) + ")"
                for start in range(0, len(rows), ROWS_PER_VALUES):
                    part = rows[start : start + ROWS_PER_VALUES]
                    driver.execute(sql.replace(_VALUES, ",".join([marks] * len(part))), list(chain(*part)))
            else:
                given = _encode(rows).decode()
                driver.execute(sql, (given,) if dialect.positional else {"given_rows": given})
        except dialect.loaded_dbapi.Error as error:
            raise exc.DBAPIError.instance(sql, None, error, dialect.loaded_dbapi.Error) from None


def adding(table: Table, amounts: Sequence[str]) -> RowsChange:
    """Inserts whole rows, or adds these columns to those of the rows that exist."""

    def build(given: Subquery, insert: Insert) -> ClauseElement:
        # SQLite needs a WHERE to tell the upsert's ON from a join's.
        first = insert(table).from_select(given.c.keys(), select(given).where(true()))
        more = {name: table.c[name] + first.excluded[name] for name in amounts}
        return first.on_conflict_do_update(index_elements=list(table.primary_key), set_=more)

    return RowsChange(list(table.c), build)
