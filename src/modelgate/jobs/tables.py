"""Items and outcomes are inserted in bulk, and fixed from the submit on. What changes lives on jobs and batches."""

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, ForeignKey, Index, Integer, Table, Text, text

from modelgate.store.schema import Amount, Document, Moment, Name, Serial, metadata, partial_index

jobs = Table(
    "jobs",
    metadata,
    Column("no", Serial, primary_key=True),  # what item rows carry: shorter than the id
    Column("id", Name, nullable=False, unique=True),
    Column("tenant_id", Name, ForeignKey("tenants.id"), nullable=False),
    Column("key_id", Name, nullable=False),
    Column("group_id", Name),
    Column("project_id", Name),
    Column("customer_id", Name),
    Column("endpoint", Text, nullable=False),
    Column("model", Text),
    Column("status", Text, nullable=False),
    Column("metadata", Document, nullable=False),
    Column("max_attempts", Integer, nullable=False),
    Column("max_cost", Amount),
    Column("storage", Text, nullable=False),
    Column("reuse", Boolean, nullable=False, default=False),
    Column("retry_of_job_id", Name, index=True),
    Column("input_file_id", Name, index=True),  # the upload that its manifest came from
    # The manifest. Rows past `last_position` belong to the append in `appending`, and do not count yet.
    Column("last_position", BigInteger, nullable=False, default=0),
    Column("manifest_bytes", BigInteger, nullable=False, default=0),
    Column("appending", Text),
    Column("table_file", Document),  # if its items were made from an uploaded table: where that is stored
    # Counts, by each item's last attempt.
    Column("submitted", Integer, nullable=False, default=0),
    Column("completed", Integer, nullable=False, default=0),
    Column("failed", Integer, nullable=False, default=0),
    Column("expired", Integer, nullable=False, default=0),
    Column("cancelled", Integer, nullable=False, default=0),
    Column("reused", Integer, nullable=False, default=0),  # fixed at submit; each completes
    Column("error_counts", Document, nullable=False, default=dict),
    Column("answered_via", Document, nullable=False, default=dict),  # billed answers, by `batch` and `live`
    Column("has_fault", Boolean, nullable=False, default=False),  # a whole provider batch failed or was lost
    # Money.
    Column("terms", Document),
    Column("routes", Document),
    Column("estimated", Amount, nullable=False, default=0),
    Column("reserved", Amount, nullable=False, default=0),  # the hold at submit
    Column("highest", Amount, nullable=False, default=0),  # the cost if every answer is as long as it can be
    Column("held", Amount, nullable=False, default=0),
    Column("open_shares", Amount, nullable=False, default=0),  # the pending items' part of `reserved`
    Column("billed_shares", Amount, nullable=False, default=0),  # the billed items' part
    Column("settled", Amount, nullable=False, default=0),
    Column("customer_settled", Amount, nullable=False, default=0),
    Column("saved", Amount, nullable=False, default=0),  # against live prices
    Column("customer_saved", Amount, nullable=False, default=0),
    Column("created_at", Moment, nullable=False),
    Column("touched_at", Moment, nullable=False),
    Column("submitted_at", Moment),
    Column("started_at", Moment),
    Column("finalizing_at", Moment),
    Column("completed_at", Moment),
    Column("expires_at", Moment),
    Column("finish_by", Moment),
    Column("live_from", Moment),  # when it turns to live calls, to meet `finish_by`
    Column("give_up_at", Moment),  # when it stops waiting for the batches that it then cancelled
    Column("cancel_requested_at", Moment),
    Column("delete_at", Moment),
    Column("is_erased", Boolean, nullable=False, default=False),  # its content is no longer served
    Column("erased_at", Moment),  # and is gone from the blob store
    Column("indexed_position", BigInteger, nullable=False, server_default="0"),  # items up to here have `indexed_job`
    Index(None, "tenant_id", "id"),
    Index(None, "status"),
    CheckConstraint("held >= open_shares AND open_shares >= 0", "open_items_are_held"),
    CheckConstraint("completed + failed + expired + cancelled <= submitted", "items_end_once"),
    sqlite_autoincrement=True,
)

# One attempt at one request. `position` is its line, counted through all of the job's appends.
items = Table(
    "items",
    metadata,
    Column("job", BigInteger, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("custom_id", Name, nullable=False),
    Column("model", Text, nullable=False),  # the name asked for
    Column("route", Text, nullable=False),  # the name that serves it
    Column("input_tokens", BigInteger, nullable=False),  # estimated
    Column("capped_tokens", BigInteger, nullable=False),  # its output cap times its answers
    Column("uncapped_answers", Integer, nullable=False),
    Column("inputs", Integer, nullable=False),
    Column("verbatim", Integer, nullable=False),  # 1 if the provider is sent the stored bytes as they are
    Column("reply_form", Integer, nullable=False),
    Column("request_hash", Text, nullable=False),
    Column("blob", Text, nullable=False),
    Column("start", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    # For the first attempt in a retry job: the item of the earlier job, at the same position.
    Column("retry_of_job", BigInteger),
    Column("retry_of_attempt", Integer),
    # Its job again, once a later append needs its id. Under a name of its own, so that no other index can be chosen.
    Column("indexed_job", BigInteger),
    partial_index("indexed_job IS NOT NULL", "indexed_job", "custom_id"),
    Index(
        None,
        "retry_of_job",
        "position",
        unique=True,
        sqlite_where=text("retry_of_job IS NOT NULL"),
        postgresql_where=text("retry_of_job IS NOT NULL"),
    ),
    sqlite_with_rowid=False,
)

# How an item ended. The primary key is what makes it end, and be billed, only once.
outcomes = Table(
    "outcomes",
    metadata,
    Column("job", BigInteger, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("batch", BigInteger, nullable=False),
    Column("live", Integer, nullable=False),  # 1 if that batch ran through live calls
    Column("ended_at", Moment, nullable=False),
    Column("status", Text, nullable=False),
    Column("retried", Integer, nullable=False),  # 1 if a later attempt in this job follows
    Column("error_class", Text),
    Column("error_code", Text),
    Column("input", BigInteger, nullable=False),
    Column("cache_read", BigInteger, nullable=False),
    Column("cache_write", BigInteger, nullable=False),
    Column("output", BigInteger, nullable=False),
    Column("reasoning", BigInteger, nullable=False),
    Column("estimated", Integer, nullable=False),  # 1 if the provider's usage could not be read
    Column("provider_cost", Amount, nullable=False),
    Column("cost", Amount, nullable=False),
    Column("customer_cost", Amount, nullable=False),
    Column("saved", Amount, nullable=False),  # against live prices
    Column("customer_saved", Amount, nullable=False),
    Column("released", Amount, nullable=False),  # its share of the hold; 0 if that passes to the next attempt
    Column("response_hash", Text),  # set if an answer was delivered
    # The answer, or else the provider's reason. A reason may quote the prompt, so it stays out of the database.
    Column("blob", Text),
    Column("start", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    # With all that a filter reads, or SQLite prefers the primary key.
    partial_index("error_class IS NOT NULL", "job", "status", "position", "error_class", "retried"),
    sqlite_with_rowid=False,
)

# An earlier answer, copied into the job's own folder. A draft's rows belong to the submit in `appending`.
reused_answers = Table(
    "reused_answers",
    metadata,
    Column("job", BigInteger, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("response_hash", Text, nullable=False),
    Column("blob", Text, nullable=False),
    Column("start", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    sqlite_with_rowid=False,
)

# One try at sending some items: those of one route and attempt whose positions lie in a range.
batches = Table(
    "provider_batches",
    metadata,
    Column("no", Serial, primary_key=True),
    Column("job", BigInteger, ForeignKey("jobs.no"), nullable=False, index=True),
    Column("tenant_id", Name, nullable=False),
    Column("route", Text, nullable=False),
    Column("provider", Name, nullable=False),
    Column("model", Name, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("first_position", BigInteger, nullable=False),
    Column("last_position", BigInteger, nullable=False),
    Column("size", Integer, nullable=False),
    Column("reused", Boolean),  # if its job has reused items: whether it takes only those, or only the others
    Column("state", Text, nullable=False),
    Column("waiting_reason", Text),
    Column("not_before", Moment, nullable=False),
    Column("exposure", Amount, nullable=False, default=0),  # how far its uncapped items could cost past their hold
    # One that runs through live calls has no tag, and nothing at the provider.
    Column("live", Boolean, nullable=False),
    Column("called_position", BigInteger, nullable=False, default=0),  # its calls go on after this
    Column("calls_out", Integer, nullable=False, default=0),  # about how many a crash would lose
    Column("tag", Text),
    Column("file_id", Text),
    Column("native_id", Name),
    Column("proved", Boolean, nullable=False, default=True),  # false for an adopted batch, until its results show it
    Column("progress", Document),
    Column("verdict", Document),  # why its items end with no results
    Column("unmatched", Integer, nullable=False, default=0),  # result lines that belong to none of its items
    Column("error", Text),
    Column("cleanup_tries", Integer, nullable=False, default=0),
    Column("sent_at", Moment),
    Column("doubt_since", Moment),  # since when its create has had no answer, or the provider has denied knowing it
    Column("failing_since", Moment),  # since when every call about it has failed
    Column("polled_at", Moment),
    Column("cancel_sent_at", Moment),
    Column("ended_at", Moment),
    Index(None, "provider", "native_id"),
    Index(None, "state", "provider", "model"),
    Index(None, "tenant_id", "state"),
    sqlite_autoincrement=True,
)

# A row stands here while a provider takes no more batches for a model.
lanes = Table(
    "lanes",
    metadata,
    Column("id", Name, primary_key=True),
    Column("provider", Name, nullable=False),
    Column("model", Name, nullable=False),
    Column("reason", Text, nullable=False),
    Column("strikes", Integer, nullable=False),
    Column("open_at", Moment, nullable=False),
    Column("max_items", Integer),
    Column("turn", BigInteger),  # the batch that may go next
    Column("served", Document, nullable=False),  # when each tenant last got a batch through
)

job_actions = Table(
    "job_actions",
    metadata,
    Column("no", Serial, primary_key=True),
    Column("job", BigInteger, ForeignKey("jobs.no"), nullable=False, index=True),
    Column("batch", BigInteger),
    Column("action", Text, nullable=False),
    Column("detail", Text),
    Column("reason", Text),
    Column("created_at", Moment, nullable=False),
)
