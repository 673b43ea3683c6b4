"""The few statements that the two databases spell differently, and helpers for all queries."""

from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Row, SQLColumnExpression, Table, cast, func
from sqlalchemy.dialects import postgresql, sqlite

Record = Row[*tuple[Any, ...]]

# Each is set to 0 on PostgreSQL, which then follows indexes as SQLite does. It knows nothing of a new job, keeps a plan
# while one job makes the table a thousand times larger, and with these would read a whole job for each page.
BULK_PLANS = (
    "enable_seqscan",
    "enable_bitmapscan",
    "enable_hashjoin",
    "enable_mergejoin",
    "max_parallel_workers_per_gather",
)


def upsert(conn: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that takes `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return postgresql.insert(table) if conn.dialect.name == "postgresql" else sqlite.insert(table)


def allow_bulk_plans(conn: Connection) -> None:
    """For a transaction that means to read whole tables, and each only once."""
    if conn.dialect.name == "postgresql":
        allowed = "".join(f"SET LOCAL {plan} TO DEFAULT;" for plan in BULK_PLANS)
        conn.exec_driver_sql(f"{allowed} SET LOCAL enable_nestloop = off")


def total(column: SQLColumnExpression[Any]) -> ColumnElement[int]:
    """A sum that is an integer in both databases, and 0 over no rows."""
    return cast(func.coalesce(func.sum(column), 0), BigInteger)
