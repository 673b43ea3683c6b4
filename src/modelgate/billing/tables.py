from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, Table, Text

from modelgate.store.schema import Amount, Moment, Name, Serial, metadata, partial_index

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
    # So that a key, a project or a customer does not read through all of its tenant's entries to find its own.
    *(partial_index(f"{name} IS NOT NULL", name, "id") for name in ("key_id", "project_id", "customer_id")),
    Index(None, "tenant_id", "kind", "id"),
)

# What each scope spent, by UTC day, so that any calendar period is a short sum.
spend = Table(
    "spend",
    metadata,
    Column("scope_id", Name, ForeignKey("scopes.id"), primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("amount", Amount, nullable=False),
)
