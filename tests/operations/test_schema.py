"""What the migrations build."""

import re

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import exc, inspect

from modelgate.settings import SettingsError
from modelgate.store.schema import metadata
from tests.operations.helpers import node
from tests.support.client import chat, chats, manifest

BACK_TO_0001 = (
    "DROP INDEX items_by_indexed_job_custom_id",
    "ALTER TABLE items DROP COLUMN indexed_job",
    "ALTER TABLE jobs DROP COLUMN indexed_position",
    "CREATE UNIQUE INDEX items_by_job_custom_id_attempt ON items (job, custom_id, attempt)",
    "UPDATE alembic_version SET version_num = '0001'",
)
SQLITE_SCHEMA = "SELECT sql FROM sqlite_schema WHERE type IN ('table', 'index') AND tbl_name != 'alembic_version'"


async def execute(world, statement):
    await world.gate.db.write(lambda conn: conn.exec_driver_sql(statement))


def described(conn):
    """Also what Alembic does not compare: checks, primary keys, collations, partial indexes and table options."""
    if conn.dialect.name == "sqlite":
        # Constraints are written in no fixed order.
        statements = filter(None, conn.exec_driver_sql(SQLITE_SCHEMA).scalars())
        return sorted(sorted(filter(None, map(str.strip, re.split(r"[,\n]", sql)))) for sql in statements)
    inspector = inspect(conn)
    aspects = "columns", "pk_constraint", "foreign_keys", "indexes", "unique_constraints", "check_constraints"
    return [repr(getattr(inspector, f"get_{aspect}")(table)) for table in metadata.tables for aspect in aspects]


async def test_the_migrations_build_exactly_what_the_tables_declare(world):
    def compare(conn):
        assert compare_metadata(MigrationContext.configure(conn), metadata) == []
        migrated = described(conn)
        metadata.drop_all(conn)
        metadata.create_all(conn)
        assert migrated == described(conn)

    await world.gate.db.write(compare)


async def test_work_stored_in_format_0001_goes_on_after_the_upgrade(world, acme):
    draft, running = await acme.draft(chats(2)), await acme.submit(chats(3))
    for statement in BACK_TO_0001:
        await execute(world, statement)
    await world.start()
    assert (await draft.append(manifest(chats(1)))).json["error"] == "duplicate_custom_id"
    assert (await draft.append(manifest([chat("new")]))).json["counts"]["submitted"] == 3
    assert (await world.finish(running))["counts"]["completed"] == 3


@pytest.mark.parametrize("statement", ["UPDATE ledger SET amount = 0", "DELETE FROM ledger"])
async def test_the_ledger_refuses_updates_and_deletes(world, acme, statement):
    with pytest.raises(exc.DBAPIError, match="the ledger is append-only"):
        await execute(world, statement)
    assert [entry["amount"] for entry in await acme.all("/v1/ledger")] == ["100.0000000000"]


async def test_a_database_from_a_newer_version_is_refused(world):
    await execute(world, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SettingsError, match="format 9999, from a newer Model Gate"):
        async with node(world, "api"):
            pass
