from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from modelgate.store.schema import Amount, Moment, Name, metadata, partial_index
from modelgate.store.vault import sealed


def _where_set(*columns: str) -> Index:
    """Most rows have no value here, and so cost this index nothing."""
    return partial_index(f"{columns[0]} IS NOT NULL", *columns)


# One row for each live call and async request that was accepted.
requests = Table(
    "requests",
    metadata,
    Column("id", Name, primary_key=True),
    Column("tenant_id", Name, nullable=False),
    Column("key_id", Name, nullable=False),
    Column("group_id", Name),
    Column("project_id", Name),
    Column("customer_id", Name),
    Column("endpoint", Text, nullable=False),
    Column("model", Text, nullable=False),  # as the caller named it
    Column("is_async", Boolean, nullable=False),
    Column("storage", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("day", Integer, nullable=False),  # of created_at: the period that its spend belongs to
    Column("request_hash", Text),  # only with an idempotency key
    Column("idempotency_key", Name),  # a hash of the calling key, the route and the header
    Column("status", Text, nullable=False),
    Column("route", Text, nullable=False),  # the model that answered, or was tried last
    Column("provider", Text, nullable=False),
    Column("node", Name),  # while running
    Column("due_at", Moment),  # while queued
    Column("attempts", Integer, nullable=False),
    Column("faults", Integer, nullable=False),  # the attempts that may have run at the provider, and failed
    Column("estimated_provider_cost", Amount, nullable=False),
    Column("estimated_cost", Amount, nullable=False),
    Column("customer_estimated_cost", Amount, nullable=False),
    Column("reserved", Amount, nullable=False),  # held until ended_at
    Column("customer_reserved", Amount, nullable=False),
    Column("provider_cost", Amount, nullable=False),  # with the attempts that were lost
    Column("cost", Amount, nullable=False),
    Column("customer_cost", Amount, nullable=False),
    Column("input", BigInteger, nullable=False),
    Column("cache_read", BigInteger, nullable=False),
    Column("cache_write", BigInteger, nullable=False),
    Column("output", BigInteger, nullable=False),
    Column("reasoning", BigInteger, nullable=False),
    Column("estimated", Boolean, nullable=False),  # the tokens are our estimate
    Column("tier", Text),
    Column("response_status", Integer),  # null if no provider answered
    Column("error_class", Text),
    Column("error_code", Text),
    Column("started_at", Moment),
    Column("cancel_requested_at", Moment),
    Column("ended_at", Moment),
    Column("delete_at", Moment),  # set while an ended request has content
    Index(None, "tenant_id", "id"),
    _where_set("node"),
    _where_set("due_at", "tenant_id"),
    _where_set("idempotency_key"),
    _where_set("delete_at"),
)

# Always encrypted, so that erased content cannot be read from a journal or a free page.
contents = Table(
    "request_contents",
    metadata,
    Column("request_id", Name, primary_key=True),
    Column("part", Name, primary_key=True),
    Column("piece", Integer, primary_key=True),
    sealed("content"),
)

# What providers keep of a tenant's responses, and so which ids that tenant may point at.
provider_objects = Table(
    "provider_objects",
    metadata,
    Column("id", Name, nullable=False),
    Column("provider", Text, nullable=False),
    Column("tenant_id", Name, nullable=False),
    Column("key_id", Name, nullable=False),
    Column("project_id", Name),
    Column("customer_id", Name),
    Column("tokens", BigInteger, nullable=False),  # what pointing at it adds to a request's input
    Column("created_at", Moment, nullable=False),
    Index(None, "id"),
    Index(None, "created_at"),
)

# For each key with `requests_per_minute`: its current minute.
request_rates = Table(
    "request_rates",
    metadata,
    Column("key_id", Name, primary_key=True),
    Column("ends_at", Moment, nullable=False),
    Column("used", Integer, nullable=False),
)
