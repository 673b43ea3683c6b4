from sqlalchemy import Column, Index, Integer, LargeBinary, Table, Text, select, text

from modelgate.store.schema import Amount, Document, Moment, Name, metadata
from modelgate.store.vault import sealed


def _index_where_set(*columns: str) -> Index:
    """Only of the rows whose last column is not null."""
    is_set = text(f"{columns[-1]} IS NOT NULL")
    return Index(None, *columns, sqlite_where=is_set, postgresql_where=is_set)


callbacks = Table(
    "callbacks",
    metadata,
    Column("recipient", Name, primary_key=True),
    Column("tenant_id", Name),  # null: the operator's
    Column("customer_id", Name),
    Column("url", Text, nullable=False),
    Column("events", Document),  # null: all
    Column("balance_threshold", Amount),
    sealed("secrets"),
    Column("created_at", Moment, nullable=False),
)

# The outbox, and afterwards the history.
events = Table(
    "events",
    metadata,
    Column("id", Name, primary_key=True),
    Column("recipient", Name, nullable=False),
    Column("kind", Text, nullable=False),
    Column("work_id", Name),  # the job or request that it reports
    Column("body", LargeBinary, nullable=False),  # with no content in it
    Column("content_until", Moment),  # set while it has a row in `event_contents`
    Column("size", Integer, nullable=False),
    Column("delete_at", Moment, nullable=False),
    Column("status", Text, nullable=False),
    Column("due_at", Moment),  # while pending: the next attempt, or the end of the claim on it
    Column("claimed_at", Moment),  # set while an attempt is under way
    Column("attempts", Integer, nullable=False),  # begun, in all
    Column("tries", Integer, nullable=False),  # begun since it was stored or last replayed
    Index(None, "recipient", "id"),
    Index(None, "delete_at"),
    _index_where_set("recipient", "due_at"),
    _index_where_set("work_id"),
    _index_where_set("content_until"),
)

# The body with its content, sent in the other's place. Kept apart, as SQLite rewrites a whole row at each change.
contents = Table("event_contents", metadata, Column("event_id", Name, primary_key=True), sealed("full_body"))
FULL_BODY = select(contents.c.full_body).where(contents.c.event_id == events.c.id).scalar_subquery().label("full_body")

attempts = Table(
    "event_attempts",
    metadata,
    Column("event_id", Name, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("started_at", Moment, nullable=False),
    Column("duration_ms", Integer),
    Column("response_status", Integer),
    Column("error", Text),
    sealed("response_excerpt", nullable=True),  # a receiver may quote the content that it was sent
    sqlite_with_rowid=False,
)

# A row stands here from when a threshold's alert fires until it is armed again.
fired_thresholds = Table(
    "fired_thresholds",
    metadata,
    Column("recipient", Name, primary_key=True),
    Column("kind", Name, primary_key=True),
    Column("subject", Name, primary_key=True),  # the scope's id and period; empty for an account
)
