"""The few statements that the two databases spell differently, and helpers for all queries."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Row, SQLColumnExpression, Table, cast, exc, func
from sqlalchemy.dialects import postgresql, sqlite

Record = Row[*tuple[Any, ...]]

# Python's SQLite driver spends more on starting a statement than on a row, so each statement carries many.
ROWS_PER_STATEMENT = 50


def insert_many(
    conn: Connection, table: Table, shared: Mapping[str, Any], columns: Sequence[str], rows: Sequence[tuple[Any, ...]]
) -> None:
    """Insert rows as fast as the database allows. `shared` holds the values that are the same in every row."""
    if not rows:
        return
    names = ", ".join(f'"{name}"' for name in (*shared, *columns))
    constants = tuple(shared.values())
    if conn.dialect.name == "postgresql":
        _copy(conn, f"COPY {table.name} ({names}) FROM STDIN", constants, rows)
        return
    row_marks = "(" + ",".join("?" * len(columns)) + ")"
    whole = len(rows) - len(rows) % ROWS_PER_STATEMENT
    for size, part in (ROWS_PER_STATEMENT, rows[:whole]), (1, rows[whole:]):
        if part:
            values = ",".join([row_marks] * size)
            conn.exec_driver_sql(
                f"INSERT INTO {table.name} ({names}) SELECT {'?,' * len(constants)} * FROM (VALUES {values})",
                [tuple(chain(constants, *part[start : start + size])) for start in range(0, len(part), size)],
            )


def _copy(conn: Connection, statement: str, constants: tuple[Any, ...], rows: Sequence[tuple[Any, ...]]) -> None:
    driver: Any = conn.connection.driver_connection
    driver_error = conn.dialect.loaded_dbapi.Error
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(constants + row)
    except driver_error as error:
        raise exc.DBAPIError.instance(statement, None, error, driver_error) from None


def upsert(conn: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that takes `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return inserting(conn.dialect.name, table)


def inserting(dialect: str, table: Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)


def total(column: SQLColumnExpression[Any]) -> ColumnElement[int]:
    """A sum that is an integer in both databases, and 0 over no rows."""
    return cast(func.coalesce(func.sum(column), 0), BigInteger)
