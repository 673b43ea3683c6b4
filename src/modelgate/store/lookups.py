"""Joins whose order no query planner can change.

PostgreSQL takes a job that is newer than its statistics to have one row. Given the choice, it may then read all of
the job's rows in one table for each row of another.
"""

from typing import Any

from sqlalchemy import ColumnElement, Join, literal_column, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

_ONE: ColumnElement[int] = literal_column("1")


class Lookup(Join):
    """Goes through the left side, and finds each row's partners in the table on the right, by an index."""

    inherit_cache = True


def any_row(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """EXISTS, asked anew for each row of the enclosing query. A plain one may be turned into a join."""
    return select(_ONE).where(*conditions).limit(_ONE).scalar_subquery().is_not(None)


@compiles(Lookup)
def _spell(join: Lookup, compiler: SQLCompiler, **options: Any) -> str:
    options |= {"asfrom": True, "from_linter": None}
    left, table = (compiler.process(side, **options) for side in (join.left, join.right))
    assert join.onclause is not None
    on = compiler.process(join.onclause, **options | {"asfrom": False})
    if compiler.dialect.name == "sqlite":
        return f"{left} {'LEFT' if join.isouter else 'CROSS'} JOIN {table} ON {on}"
    # The offset keeps the subquery from being merged into the query.
    found = f"LATERAL (SELECT * FROM {table} WHERE {on} OFFSET 0) AS {table}"
    return f"{left} {'LEFT' if join.isouter else 'INNER'} JOIN {found} ON true"
