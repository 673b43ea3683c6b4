"""A job's custom_ids go into an index only when a further append must be checked against them."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.drop_index("items_by_job_custom_id_attempt")
    op.add_column("jobs", sa.Column("indexed_position", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("items", sa.Column("indexed_job", sa.BigInteger()))
    is_indexed = sa.text("indexed_job IS NOT NULL")
    op.create_index(
        "items_by_indexed_job_custom_id",
        "items",
        ["indexed_job", "custom_id"],
        sqlite_where=is_indexed,
        postgresql_where=is_indexed,
    )
