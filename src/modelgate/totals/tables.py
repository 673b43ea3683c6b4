"""A primary key cannot hold null, so here the empty text stands for no group, no project and so on."""

from sqlalchemy import BigInteger, Column, Double, Integer, PrimaryKeyConstraint, Table
from sqlalchemy.schema import SchemaItem

from modelgate.store.schema import Name, metadata
from modelgate.totals.tally import Place, Tally

OWNER = ("tenant_id", "key_id", "group_id", "project_id", "customer_id")
PLACE = Place.__struct_fields__
MEASURES = Tally.__struct_fields__


def _totals(name: str, *more: SchemaItem) -> Table:
    types = Place.__annotations__ | Tally.__annotations__
    columns = [
        Column(column, Name if kind is str else Double if kind is float else BigInteger, nullable=False)
        for column, kind in types.items()
    ]
    return Table(name, metadata, *columns, *more, sqlite_with_rowid=False)


# All work. Its size follows the days, owners and models, and not the number of jobs or calls.
daily_totals = _totals("daily_totals", PrimaryKeyConstraint(*PLACE))

# The batch work of `daily_totals` again, job by job.
job_totals = _totals(
    "job_totals",
    Column("job_id", Name, nullable=False),
    PrimaryKeyConstraint("tenant_id", "job_id", "model", "charge_day"),
)

error_totals = Table(
    "error_totals",
    metadata,
    Column("tenant_id", Name, primary_key=True),
    Column("day", Integer, primary_key=True),
    *(Column(name, Name, primary_key=True) for name in OWNER[1:]),
    *(Column(name, Name, primary_key=True) for name in ("kind", "endpoint", "stage", "model", "code", "field")),
    Column("times", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
