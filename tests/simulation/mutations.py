"""Breaks one safeguard at a time, to show that the checks can fail. For SQLite, on a stage that is then thrown away."""

import sqlite3
from contextlib import ExitStack, asynccontextmanager, closing
from functools import cache
from unittest.mock import AsyncMock, patch

from sqlalchemy import true

from modelgate.jobs import batches
from modelgate.providers.registry import ADAPTERS


@asynccontextmanager
async def without_uniqueness(stage):
    """Nothing keeps an item from ending again: not the outcomes' key, the constraints, or the look at what is open."""
    with closing(sqlite3.connect(stage.folder / "empty.db")) as empty:
        empty.executescript(
            "CREATE TABLE loose AS SELECT * FROM outcomes; DROP TABLE outcomes; ALTER TABLE loose RENAME TO outcomes"
        )
    await stage.app.state.gate.db.write(lambda conn: conn.exec_driver_sql("PRAGMA ignore_check_constraints = ON"))
    # The statement is kept once it is built, so the broken one gets a cache of its own.
    with patch.multiple(batches, IS_OPEN=true(), _open_page=cache(batches._open_page.__wrapped__)):
        yield


@asynccontextmanager
async def without_looking(stage):
    """After a create with no answer, the batch is taken never to have been made."""
    with ExitStack() as stack:
        for adapter in ADAPTERS.values():
            stack.enter_context(patch.object(adapter, "find", AsyncMock(return_value=None)))
        yield


MUTATIONS = {"uniqueness": without_uniqueness, "look-before-resend": without_looking}
