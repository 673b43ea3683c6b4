"""The few statements that the two databases spell differently, and helpers for all queries."""

from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Row, SQLColumnExpression, Table, cast, func
from sqlalchemy.dialects import postgresql, sqlite

Record = Row[*tuple[Any, ...]]

# Off on PostgreSQL, which then follows indexes as SQLite does. It knows nothing of a new job, keeps a plan while one
# job makes the table a thousand times larger, and with these would read a whole job for each page.
BULK_PLANS = ("seqscan", "bitmapscan", "hashjoin", "mergejoin")


def upsert(conn: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that takes `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return postgresql.insert(table) if conn.dialect.name == "postgresql" else sqlite.insert(table)


def allow_bulk_plans(conn: Connection) -> None:
    """For a transaction that means to read whole tables."""
    if conn.dialect.name == "postgresql":
        conn.exec_driver_sql("".join(f"SET LOCAL enable_{plan} = on;" for plan in BULK_PLANS))


def total(column: SQLColumnExpression[Any]) -> ColumnElement[int]:
    """A sum that is an integer in both databases, and 0 over no rows."""
    return cast(func.coalesce(func.sum(column), 0), BigInteger)
