from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, Table, Text, text

from modelgate.store.schema import Amount, Moment, Name, Serial, metadata

# Append-only: a trigger refuses updates and deletes.
ledger = Table(
    "ledger",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("created_at", Moment, nullable=False),
    Column("kind", Text, nullable=False),
    Column("tenant_id", Name, nullable=False),
    Column("key_id", Name),
    Column("group_id", Name),
    Column("project_id", Name),
    Column("customer_id", Name),
    Column("work_id", Name),  # the job or request
    Column("position", BigInteger),  # with attempt: the item
    Column("attempt", Integer),
    Column("day", Integer),  # when the work was submitted, which is the period that its spend belongs to
    Column("amount", Amount, nullable=False),  # what the entry is about, in the tenant's price
    Column("customer_amount", Amount, nullable=False),  # the same in the customer's price
    Column("balance_change", Amount, nullable=False),
    Column("held_change", Amount, nullable=False),
    Column("reference", Text),
    Index(None, "tenant_id", "id"),
    Index(None, "work_id", "id"),
    # The operator's own entries, for statements.
    Index(
        None, "tenant_id", "created_at", sqlite_where=text("work_id IS NULL"), postgresql_where=text("work_id IS NULL")
    ),
)

# What each scope spent, by UTC day, so that any calendar period is a short sum.
spend = Table(
    "spend",
    metadata,
    Column("scope_id", Name, ForeignKey("scopes.id"), primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("amount", Amount, nullable=False),
)
