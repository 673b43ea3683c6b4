from sqlalchemy import Boolean, CheckConstraint, Column, Double, ForeignKey, Index, Integer, Table, Text

from modelgate.store.schema import Amount, Document, Moment, Name, metadata

tenants = Table(
    "tenants",
    metadata,
    Column("id", Name, primary_key=True),
    Column("balance", Amount, nullable=False, default=0),
    Column("held", Amount, nullable=False, default=0),
    Column("credit_limit", Amount),  # null: no limit
    Column("markup_percent", Text, nullable=False, default="0"),
    Column("overage_policy", Text, nullable=False, default="charge"),
    Column("storage", Text, nullable=False, default="full"),
    Column("retention_days", Double, nullable=False, default=30),
    Column("models", Document),  # null: any
    Column("regions", Document),  # null: any
    Column("suspended", Boolean, nullable=False, default=False),
    Column("created_at", Moment, nullable=False),
    CheckConstraint("held >= 0", "held_is_not_negative"),
)

# Keys, groups, projects and customers. They share a table because they share every rule about limits.
scopes = Table(
    "scopes",
    metadata,
    Column("id", Name, primary_key=True),
    Column("tenant_id", Name, ForeignKey("tenants.id"), nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("spend_limit", Amount),
    Column("spend_period", Text, nullable=False, default="total"),
    Column("threshold_percent", Integer),
    Column("models", Document),
    Column("suspended", Boolean, nullable=False, default=False),
    Column("held", Amount, nullable=False, default=0),
    Column("created_at", Moment, nullable=False),
    # Customers only.
    Column("markup_percent", Text, nullable=False, default="0"),
    # Keys only.
    Column("secret_hash", Name, unique=True),
    Column("secret_hint", Text),
    Column("owner", Boolean, nullable=False, default=False),
    Column("group_id", Name),
    Column("project_id", Name),
    Column("customer_id", Name),
    Column("requests_per_minute", Integer),
    Column("revoked_at", Moment),
    Index(None, "tenant_id", "kind", "id"),
    CheckConstraint("held >= 0", "held_is_not_negative"),
)
