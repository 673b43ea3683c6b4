"""Uploads, result files, and what an SDK knows of a job."""

from enum import StrEnum

from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Index, Integer, Table, Text

from modelgate.store.schema import Document, Moment, Name, metadata


class Holds(StrEnum):
    """What is in a file. All but an upload are views of a job's results, and have no bytes of their own."""

    UPLOAD = "upload"
    ANSWERS = "output"
    ERRORS = "error"
    RESULTS = "results"  # both


files = Table(
    "files",
    metadata,
    Column("id", Name, primary_key=True),
    Column("tenant_id", Name, ForeignKey("tenants.id"), nullable=False),
    Column("key_id", Name, nullable=False),
    Column("group_id", Name),
    Column("project_id", Name),
    Column("customer_id", Name),
    Column("face", Text, nullable=False),  # the SDK that it belongs to
    Column("holds", Text, nullable=False),
    Column("job_id", Name, ForeignKey("jobs.id"), index=True),  # whose results it shows
    Column("name", Text),
    Column("mime_type", Text),
    Column("size", BigInteger),  # of an upload, so far; of results, once they have been measured
    Column("life_seconds", Integer),  # the life that the caller asked for
    Column("created_at", Moment, nullable=False),
    # For uploads alone.
    Column("is_whole", Boolean, nullable=False, default=False),
    Column("declared_size", BigInteger),
    Column("secret_hash", Text),  # of what authorises its chunks
    Column("expires_at", Moment),  # none while it lives as long as a job's prompts
    Index(None, "tenant_id", "face", "id"),
)

file_parts = Table(
    "file_parts",
    metadata,
    Column("file_id", Name, ForeignKey("files.id", ondelete="CASCADE"), primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("length", Integer, nullable=False),
    Column("blob", Text, nullable=False),
)

sdk_batches = Table(
    "sdk_batches",
    metadata,
    Column("job_id", Name, ForeignKey("jobs.id"), primary_key=True),
    Column("face", Text, nullable=False),
    Column("details", Document, nullable=False),  # what only that SDK's view of it needs
    Column("problems", Document),  # why its manifest was refused
    Column("totals", Document),  # of its outcomes, summed once after it has ended
)
