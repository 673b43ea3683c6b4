"""Statements that every call or step runs. SQLAlchemy compiles each once, and it then goes straight to the driver.

Building a statement costs some 140 µs and `conn.execute` 40 more, where the database often needs 5.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Dialect, exc, result_tuple

from modelgate.store.sql import Record

Parameters = Sequence[Any] | Mapping[str, Any]


def run_sql(conn: Connection, sql: str, parameters: Parameters = ()) -> tuple[Any, list[Any]]:
    """The driver's description of the columns, and its rows. Its errors leave as SQLAlchemy's."""
    driver: Any = conn.connection.dbapi_connection
    try:
        cursor = driver.execute(sql, parameters)
        columns = cursor.description
        return columns, cursor.fetchall() if columns else []
    except conn.dialect.loaded_dbapi.Error as error:
        raise wrapped(conn, sql, error) from None


def wrapped(conn: Connection, sql: str, error: Exception) -> exc.StatementError:
    return exc.DBAPIError.instance(sql, None, error, conn.dialect.loaded_dbapi.Error)


class Prepared:
    """Called with values for its bound parameters, and for the columns that an insert or an update is to set.

    No value may be a list for `IN`, and an insert gets no defaults from Python.
    """

    def __init__(self, statement: Any = None, *, for_dialect: Callable[[Dialect], Any] | None = None) -> None:
        self._build = for_dialect or (lambda _: statement)
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    def __call__(self, conn: Connection, /, **values: Any) -> list[Record]:
        dialect = conn.dialect
        key = (dialect.name, *values)
        if key not in self._compiled:
            self._compiled[key] = _Compiled(self._build(dialect), dialect, values)
        return self._compiled[key].run(conn, values)

    def first(self, conn: Connection, /, **values: Any) -> Record | None:
        return next(iter(self(conn, **values)), None)

    def one(self, conn: Connection, /, **values: Any) -> Record:
        (row,) = self(conn, **values)
        return row


class _Compiled:
    def __init__(self, statement: Any, dialect: Dialect, values: Mapping[str, Any]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=list(values))
        expanded = compiled.construct_expanded_state(values)
        self._sql, self._order = expanded.statement, expanded.positiontup if dialect.positional else None
        self._constants = {name: value for name, value in expanded.parameters.items() if name not in values}
        types = {name: bind.type.dialect_impl(dialect) for bind, name in compiled.bind_names.items()}
        writers = {name: kind.bind_processor(dialect) for name, kind in types.items()}
        self._writers = [(name, write) for name, write in writers.items() if write and name in expanded.parameters]
        self._dialect, self._columns = dialect, statement.exported_columns
        self._make_row = result_tuple(self._columns.keys())
        self._described: Any = None

    def run(self, conn: Connection, values: Mapping[str, Any]) -> list[Record]:
        named = {**self._constants, **values}
        for name, write in self._writers:
            named[name] = write(named[name])
        parameters = named if self._order is None else [named[name] for name in self._order]
        self._described, rows = run_sql(conn, self._sql, parameters)
        if rows and self._readers:
            rows = list(map(list, rows))
            for index, read in self._readers:
                for row in rows:
                    row[index] = read(row[index])
        return list(map(self._make_row, rows))

    @cached_property
    def _readers(self) -> list[tuple[int, Callable[[Any], Any]]]:
        """For the columns, such as JSON, that the driver does not give in their Python form."""
        readers = (
            column.type.dialect_impl(self._dialect).result_processor(self._dialect, described[1])
            for column, described in zip(self._columns, self._described, strict=True)
        )
        return [(index, read) for index, read in enumerate(readers) if read]
