"""Brings the database up to this version's schema. Safe when several nodes start together."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from modelgate.settings import SettingsError

MIGRATIONS = Path(__file__).with_name("migrations")
ADVISORY_LOCK = 0x6D6F64656C676174  # "modelgat"

# Alembic keeps its context in module globals.
_alembic_in_use = threading.Lock()


def migrate(conn: Connection) -> None:
    if conn.dialect.name == "postgresql":
        conn.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        conn.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": ADVISORY_LOCK})
    known = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
    current = None
    if inspect(conn).has_table("alembic_version"):
        current = conn.scalar(text("SELECT version_num FROM alembic_version"))
    if current == known[-1]:
        return
    if current is not None and current not in known:
        raise SettingsError(f"The database has format {current}, from a newer Model Gate. Upgrade this one.")

    # Imported late: a start with nothing to migrate is spared its time and memory.
    from alembic import command, config

    with _alembic_in_use:
        alembic = config.Config(attributes={"connection": conn})
        alembic.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(alembic, "head")
