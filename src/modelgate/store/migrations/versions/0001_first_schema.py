"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("kind", Name, nullable=False),
        sa.Column("subject", Name, nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("first_at", sa.Double(), nullable=False),
        sa.Column("last_at", sa.Double(), nullable=False),
        sa.Column("reported_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("kind", "subject", name="alerts_pkey"),
    )
    op.create_table(
        "callbacks",
        sa.Column("recipient", Name, nullable=False),
        sa.Column("tenant_id", Name, nullable=True),
        sa.Column("customer_id", Name, nullable=True),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("events", sa.JSON(), nullable=True),
        sa.Column("balance_threshold", sa.BigInteger(), nullable=True),
        sa.Column("secrets", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("recipient", name="callbacks_pkey"),
    )
    op.create_table(
        "event_attempts",
        sa.Column("event_id", Name, nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("duration_ms", sa.Integer(), nullable=True),
        sa.Column("response_status", sa.Integer(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("response_excerpt", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("event_id", "attempt", name="event_attempts_pkey"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "event_contents",
        sa.Column("event_id", Name, nullable=False),
        sa.Column("full_body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("event_id", name="event_contents_pkey"),
    )
    op.create_table(
        "events",
        sa.Column("id", Name, nullable=False),
        sa.Column("recipient", Name, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("work_id", Name, nullable=True),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.Column("content_until", sa.Double(), nullable=True),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("delete_at", sa.Double(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("claimed_at", sa.Double(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="events_pkey"),
    )
    op.create_index(
        "events_by_content_until",
        "events",
        ["content_until"],
        sqlite_where=sa.text("content_until IS NOT NULL"),
        postgresql_where=sa.text("content_until IS NOT NULL"),
    )
    op.create_index("events_by_delete_at", "events", ["delete_at"])
    op.create_index(
        "events_by_recipient_due_at",
        "events",
        ["recipient", "due_at"],
        sqlite_where=sa.text("due_at IS NOT NULL"),
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index("events_by_recipient_id", "events", ["recipient", "id"])
    op.create_index(
        "events_by_work_id",
        "events",
        ["work_id"],
        sqlite_where=sa.text("work_id IS NOT NULL"),
        postgresql_where=sa.text("work_id IS NOT NULL"),
    )
    op.create_table(
        "fired_thresholds",
        sa.Column("recipient", Name, nullable=False),
        sa.Column("kind", Name, nullable=False),
        sa.Column("subject", Name, nullable=False),
        sa.PrimaryKeyConstraint("recipient", "kind", "subject", name="fired_thresholds_pkey"),
    )
    op.create_table(
        "gateway_secrets",
        sa.Column("name", Name, nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="gateway_secrets_pkey"),
    )
    op.create_table(
        "items",
        sa.Column("job", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("custom_id", Name, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("capped_tokens", sa.BigInteger(), nullable=False),
        sa.Column("uncapped_answers", sa.Integer(), nullable=False),
        sa.Column("inputs", sa.Integer(), nullable=False),
        sa.Column("verbatim", sa.Integer(), nullable=False),
        sa.Column("reply_form", sa.Integer(), nullable=False),
        sa.Column("request_hash", sa.Text(), nullable=False),
        sa.Column("blob", sa.Text(), nullable=False),
        sa.Column("start", sa.Integer(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.Column("retry_of_job", sa.BigInteger(), nullable=True),
        sa.Column("retry_of_attempt", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("job", "position", "attempt", name="items_pkey"),
        sqlite_with_rowid=False,
    )
    op.create_index("items_by_job_custom_id_attempt", "items", ["job", "custom_id", "attempt"], unique=True)
    op.create_index(
        "items_by_retry_of_job_position",
        "items",
        ["retry_of_job", "position"],
        unique=True,
        sqlite_where=sa.text("retry_of_job IS NOT NULL"),
        postgresql_where=sa.text("retry_of_job IS NOT NULL"),
    )
    op.create_table(
        "lanes",
        sa.Column("id", Name, nullable=False),
        sa.Column("provider", Name, nullable=False),
        sa.Column("model", Name, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("strikes", sa.Integer(), nullable=False),
        sa.Column("open_at", sa.Double(), nullable=False),
        sa.Column("max_items", sa.Integer(), nullable=True),
        sa.Column("turn", sa.BigInteger(), nullable=True),
        sa.Column("served", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="lanes_pkey"),
    )
    op.create_table(
        "ledger",
        sa.Column("id", Serial, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("key_id", Name, nullable=True),
        sa.Column("group_id", Name, nullable=True),
        sa.Column("project_id", Name, nullable=True),
        sa.Column("customer_id", Name, nullable=True),
        sa.Column("work_id", Name, nullable=True),
        sa.Column("position", sa.BigInteger(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=True),
        sa.Column("day", sa.Integer(), nullable=True),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("customer_amount", sa.BigInteger(), nullable=False),
        sa.Column("balance_change", sa.BigInteger(), nullable=False),
        sa.Column("held_change", sa.BigInteger(), nullable=False),
        sa.Column("reference", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="ledger_pkey"),
    )
    op.create_index("ledger_by_tenant_id_id", "ledger", ["tenant_id", "id"])
    op.create_index("ledger_by_work_id_id", "ledger", ["work_id", "id"])
    op.create_table(
        "outcomes",
        sa.Column("job", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("retried", sa.Integer(), nullable=False),
        sa.Column("error_class", sa.Text(), nullable=True),
        sa.Column("error_code", sa.Text(), nullable=True),
        sa.Column("input", sa.BigInteger(), nullable=False),
        sa.Column("cache_read", sa.BigInteger(), nullable=False),
        sa.Column("cache_write", sa.BigInteger(), nullable=False),
        sa.Column("output", sa.BigInteger(), nullable=False),
        sa.Column("reasoning", sa.BigInteger(), nullable=False),
        sa.Column("estimated", sa.Integer(), nullable=False),
        sa.Column("provider_cost", sa.BigInteger(), nullable=False),
        sa.Column("cost", sa.BigInteger(), nullable=False),
        sa.Column("customer_cost", sa.BigInteger(), nullable=False),
        sa.Column("released", sa.BigInteger(), nullable=False),
        sa.Column("response_hash", sa.Text(), nullable=True),
        sa.Column("blob", sa.Text(), nullable=True),
        sa.Column("start", sa.Integer(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("job", "position", "attempt", name="outcomes_pkey"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "provider_objects",
        sa.Column("id", Name, nullable=False),
        sa.Column("provider", sa.Text(), nullable=False),
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("key_id", Name, nullable=False),
        sa.Column("project_id", Name, nullable=True),
        sa.Column("customer_id", Name, nullable=True),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
    )
    op.create_index("provider_objects_by_created_at", "provider_objects", ["created_at"])
    op.create_index("provider_objects_by_id", "provider_objects", ["id"])
    op.create_table(
        "receipts",
        sa.Column("key", Name, nullable=False),
        sa.Column("request_hash", sa.Text(), nullable=True),
        sa.Column("reply", sa.LargeBinary(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="receipts_pkey"),
    )
    op.create_index("receipts_by_expires_at", "receipts", ["expires_at"])
    op.create_table(
        "request_contents",
        sa.Column("request_id", Name, nullable=False),
        sa.Column("part", Name, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("request_id", "part", name="request_contents_pkey"),
    )
    op.create_table(
        "request_rates",
        sa.Column("key_id", Name, nullable=False),
        sa.Column("ends_at", sa.Double(), nullable=False),
        sa.Column("used", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("key_id", name="request_rates_pkey"),
    )
    op.create_table(
        "requests",
        sa.Column("id", Name, nullable=False),
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("key_id", Name, nullable=False),
        sa.Column("group_id", Name, nullable=True),
        sa.Column("project_id", Name, nullable=True),
        sa.Column("customer_id", Name, nullable=True),
        sa.Column("endpoint", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("is_async", sa.Boolean(), nullable=False),
        sa.Column("storage", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("day", sa.Integer(), nullable=False),
        sa.Column("request_hash", sa.Text(), nullable=True),
        sa.Column("idempotency_key", Name, nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("provider", sa.Text(), nullable=False),
        sa.Column("node", Name, nullable=True),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("faults", sa.Integer(), nullable=False),
        sa.Column("estimated_provider_cost", sa.BigInteger(), nullable=False),
        sa.Column("estimated_cost", sa.BigInteger(), nullable=False),
        sa.Column("reserved", sa.BigInteger(), nullable=False),
        sa.Column("customer_reserved", sa.BigInteger(), nullable=False),
        sa.Column("provider_cost", sa.BigInteger(), nullable=False),
        sa.Column("cost", sa.BigInteger(), nullable=False),
        sa.Column("customer_cost", sa.BigInteger(), nullable=False),
        sa.Column("input", sa.BigInteger(), nullable=False),
        sa.Column("cache_read", sa.BigInteger(), nullable=False),
        sa.Column("cache_write", sa.BigInteger(), nullable=False),
        sa.Column("output", sa.BigInteger(), nullable=False),
        sa.Column("reasoning", sa.BigInteger(), nullable=False),
        sa.Column("estimated", sa.Boolean(), nullable=False),
        sa.Column("tier", sa.Text(), nullable=True),
        sa.Column("response_status", sa.Integer(), nullable=True),
        sa.Column("error_class", sa.Text(), nullable=True),
        sa.Column("error_code", sa.Text(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("cancel_requested_at", sa.Double(), nullable=True),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.Column("delete_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="requests_pkey"),
    )
    op.create_index(
        "requests_by_delete_at",
        "requests",
        ["delete_at"],
        sqlite_where=sa.text("delete_at IS NOT NULL"),
        postgresql_where=sa.text("delete_at IS NOT NULL"),
    )
    op.create_index(
        "requests_by_due_at_tenant_id",
        "requests",
        ["due_at", "tenant_id"],
        sqlite_where=sa.text("due_at IS NOT NULL"),
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "requests_by_idempotency_key",
        "requests",
        ["idempotency_key"],
        sqlite_where=sa.text("idempotency_key IS NOT NULL"),
        postgresql_where=sa.text("idempotency_key IS NOT NULL"),
    )
    op.create_index(
        "requests_by_node",
        "requests",
        ["node"],
        sqlite_where=sa.text("node IS NOT NULL"),
        postgresql_where=sa.text("node IS NOT NULL"),
    )
    op.create_index("requests_by_tenant_id_id", "requests", ["tenant_id", "id"])
    op.create_table(
        "tasks",
        sa.Column("kind", Name, nullable=False),
        sa.Column("ref", Name, nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("fence", Name, nullable=True),
        sa.Column("wanted_at", sa.Double(), nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "ref", name="tasks_pkey"),
    )
    op.create_index("tasks_by_kind_due_at", "tasks", ["kind", "due_at"])
    op.create_table(
        "tenants",
        sa.Column("id", Name, nullable=False),
        sa.Column("balance", sa.BigInteger(), nullable=False),
        sa.Column("held", sa.BigInteger(), nullable=False),
        sa.Column("credit_limit", sa.BigInteger(), nullable=True),
        sa.Column("markup_percent", sa.Text(), nullable=False),
        sa.Column("overage_policy", sa.Text(), nullable=False),
        sa.Column("storage", sa.Text(), nullable=False),
        sa.Column("retention_days", sa.Double(), nullable=False),
        sa.Column("models", sa.JSON(), nullable=True),
        sa.Column("regions", sa.JSON(), nullable=True),
        sa.Column("suspended", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.CheckConstraint("held >= 0", name="tenants_held_is_not_negative"),
        sa.PrimaryKeyConstraint("id", name="tenants_pkey"),
    )
    op.create_table(
        "jobs",
        sa.Column("no", Serial, nullable=False),
        sa.Column("id", Name, nullable=False),
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("key_id", Name, nullable=False),
        sa.Column("group_id", Name, nullable=True),
        sa.Column("project_id", Name, nullable=True),
        sa.Column("customer_id", Name, nullable=True),
        sa.Column("endpoint", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("metadata", sa.JSON(), nullable=False),
        sa.Column("max_attempts", sa.Integer(), nullable=False),
        sa.Column("max_cost", sa.BigInteger(), nullable=True),
        sa.Column("storage", sa.Text(), nullable=False),
        sa.Column("retry_of_job_id", Name, nullable=True),
        sa.Column("input_file_id", Name, nullable=True),
        sa.Column("last_position", sa.BigInteger(), nullable=False),
        sa.Column("manifest_bytes", sa.BigInteger(), nullable=False),
        sa.Column("appending", sa.Text(), nullable=True),
        sa.Column("submitted", sa.Integer(), nullable=False),
        sa.Column("completed", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("expired", sa.Integer(), nullable=False),
        sa.Column("cancelled", sa.Integer(), nullable=False),
        sa.Column("error_counts", sa.JSON(), nullable=False),
        sa.Column("has_fault", sa.Boolean(), nullable=False),
        sa.Column("terms", sa.JSON(), nullable=True),
        sa.Column("routes", sa.JSON(), nullable=True),
        sa.Column("estimated", sa.BigInteger(), nullable=False),
        sa.Column("reserved", sa.BigInteger(), nullable=False),
        sa.Column("highest", sa.BigInteger(), nullable=False),
        sa.Column("held", sa.BigInteger(), nullable=False),
        sa.Column("open_shares", sa.BigInteger(), nullable=False),
        sa.Column("billed_shares", sa.BigInteger(), nullable=False),
        sa.Column("settled", sa.BigInteger(), nullable=False),
        sa.Column("customer_settled", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("touched_at", sa.Double(), nullable=False),
        sa.Column("submitted_at", sa.Double(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("finalizing_at", sa.Double(), nullable=True),
        sa.Column("completed_at", sa.Double(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("cancel_requested_at", sa.Double(), nullable=True),
        sa.Column("delete_at", sa.Double(), nullable=True),
        sa.Column("is_erased", sa.Boolean(), nullable=False),
        sa.Column("erased_at", sa.Double(), nullable=True),
        sa.CheckConstraint("completed + failed + expired + cancelled <= submitted", name="jobs_items_end_once"),
        sa.CheckConstraint("held >= open_shares AND open_shares >= 0", name="jobs_open_items_are_held"),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"], name="jobs_tenant_id_fkey"),
        sa.PrimaryKeyConstraint("no", name="jobs_pkey"),
        sa.UniqueConstraint("id", name="jobs_unique_id"),
        sqlite_autoincrement=True,
    )
    op.create_index("jobs_by_input_file_id", "jobs", ["input_file_id"])
    op.create_index("jobs_by_retry_of_job_id", "jobs", ["retry_of_job_id"])
    op.create_index("jobs_by_status", "jobs", ["status"])
    op.create_index("jobs_by_tenant_id_id", "jobs", ["tenant_id", "id"])
    op.create_table(
        "scopes",
        sa.Column("id", Name, nullable=False),
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("spend_limit", sa.BigInteger(), nullable=True),
        sa.Column("spend_period", sa.Text(), nullable=False),
        sa.Column("threshold_percent", sa.Integer(), nullable=True),
        sa.Column("models", sa.JSON(), nullable=True),
        sa.Column("suspended", sa.Boolean(), nullable=False),
        sa.Column("held", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("markup_percent", sa.Text(), nullable=False),
        sa.Column("secret_hash", Name, nullable=True),
        sa.Column("secret_hint", sa.Text(), nullable=True),
        sa.Column("owner", sa.Boolean(), nullable=False),
        sa.Column("group_id", Name, nullable=True),
        sa.Column("project_id", Name, nullable=True),
        sa.Column("customer_id", Name, nullable=True),
        sa.Column("requests_per_minute", sa.Integer(), nullable=True),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.CheckConstraint("held >= 0", name="scopes_held_is_not_negative"),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"], name="scopes_tenant_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="scopes_pkey"),
        sa.UniqueConstraint("secret_hash", name="scopes_unique_secret_hash"),
    )
    op.create_index("scopes_by_tenant_id_kind_id", "scopes", ["tenant_id", "kind", "id"])
    op.create_table(
        "files",
        sa.Column("id", Name, nullable=False),
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("key_id", Name, nullable=False),
        sa.Column("group_id", Name, nullable=True),
        sa.Column("project_id", Name, nullable=True),
        sa.Column("customer_id", Name, nullable=True),
        sa.Column("face", sa.Text(), nullable=False),
        sa.Column("holds", sa.Text(), nullable=False),
        sa.Column("job_id", Name, nullable=True),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("mime_type", sa.Text(), nullable=True),
        sa.Column("size", sa.BigInteger(), nullable=True),
        sa.Column("life_seconds", sa.Integer(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("is_whole", sa.Boolean(), nullable=False),
        sa.Column("declared_size", sa.BigInteger(), nullable=True),
        sa.Column("secret_hash", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="files_job_id_fkey"),
        sa.ForeignKeyConstraint(["tenant_id"], ["tenants.id"], name="files_tenant_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="files_pkey"),
    )
    op.create_index("files_by_job_id", "files", ["job_id"])
    op.create_index("files_by_tenant_id_face_id", "files", ["tenant_id", "face", "id"])
    op.create_table(
        "job_actions",
        sa.Column("no", Serial, nullable=False),
        sa.Column("job", sa.BigInteger(), nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=True),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["job"], ["jobs.no"], name="job_actions_job_fkey"),
        sa.PrimaryKeyConstraint("no", name="job_actions_pkey"),
    )
    op.create_index("job_actions_by_job", "job_actions", ["job"])
    op.create_table(
        "provider_batches",
        sa.Column("no", Serial, nullable=False),
        sa.Column("job", sa.BigInteger(), nullable=False),
        sa.Column("tenant_id", Name, nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("provider", Name, nullable=False),
        sa.Column("model", Name, nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("first_position", sa.BigInteger(), nullable=False),
        sa.Column("last_position", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("waiting_reason", sa.Text(), nullable=True),
        sa.Column("not_before", sa.Double(), nullable=False),
        sa.Column("exposure", sa.BigInteger(), nullable=False),
        sa.Column("tag", sa.Text(), nullable=True),
        sa.Column("file_id", sa.Text(), nullable=True),
        sa.Column("native_id", Name, nullable=True),
        sa.Column("proved", sa.Boolean(), nullable=False),
        sa.Column("progress", sa.JSON(), nullable=True),
        sa.Column("verdict", sa.JSON(), nullable=True),
        sa.Column("unmatched", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("cleanup_tries", sa.Integer(), nullable=False),
        sa.Column("sent_at", sa.Double(), nullable=True),
        sa.Column("doubt_since", sa.Double(), nullable=True),
        sa.Column("failing_since", sa.Double(), nullable=True),
        sa.Column("polled_at", sa.Double(), nullable=True),
        sa.Column("cancel_sent_at", sa.Double(), nullable=True),
        sa.Column("ended_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["job"], ["jobs.no"], name="provider_batches_job_fkey"),
        sa.PrimaryKeyConstraint("no", name="provider_batches_pkey"),
        sqlite_autoincrement=True,
    )
    op.create_index("provider_batches_by_job", "provider_batches", ["job"])
    op.create_index("provider_batches_by_provider_native_id", "provider_batches", ["provider", "native_id"])
    op.create_index("provider_batches_by_state_provider_model", "provider_batches", ["state", "provider", "model"])
    op.create_index("provider_batches_by_tenant_id_state", "provider_batches", ["tenant_id", "state"])
    op.create_table(
        "sdk_batches",
        sa.Column("job_id", Name, nullable=False),
        sa.Column("face", sa.Text(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("problems", sa.JSON(), nullable=True),
        sa.Column("totals", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="sdk_batches_job_id_fkey"),
        sa.PrimaryKeyConstraint("job_id", name="sdk_batches_pkey"),
    )
    op.create_table(
        "spend",
        sa.Column("scope_id", Name, nullable=False),
        sa.Column("day", sa.Integer(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["scope_id"], ["scopes.id"], name="spend_scope_id_fkey"),
        sa.PrimaryKeyConstraint("scope_id", "day", name="spend_pkey"),
    )
    op.create_table(
        "file_parts",
        sa.Column("file_id", Name, nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("length", sa.Integer(), nullable=False),
        sa.Column("blob", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["file_id"], ["files.id"], name="file_parts_file_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("file_id", "start", name="file_parts_pkey"),
    )
    _make_ledger_append_only()


def _make_ledger_append_only() -> None:
    refusal = "'the ledger is append-only'"
    if op.get_bind().dialect.name == "sqlite":
        for change in "update", "delete":
            op.execute(
                f"CREATE TRIGGER ledger_no_{change} BEFORE {change} ON ledger BEGIN SELECT RAISE(ABORT, {refusal}); END"
            )
    else:
        op.execute(
            f"CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE {refusal}; END$$"
        )
        changes = "UPDATE OR DELETE OR TRUNCATE"
        op.execute(f"CREATE TRIGGER ledger_no_change BEFORE {changes} ON ledger EXECUTE FUNCTION refuse_change()")
