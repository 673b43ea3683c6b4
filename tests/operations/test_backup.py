"""Backing up a running gateway and restoring it, in the steps of docs/operations.md."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import psycopg

from modelgate.first_start import SECRET_KEY_FILE
from tests.operations.helpers import assert_ends_rightly, changed
from tests.support.client import chat, chats
from tests.support.postgres import programs


def back_up(world, folder):
    """The database first, and then the blobs."""
    backup = folder / "backup"
    backup.mkdir()
    if url := world.environment.database_url:
        subprocess.run([programs() / "pg_dump", "--format=custom", "--file", backup / "dump", url], check=True)
        shutil.copytree(folder / "blobs", backup / "blobs")
    else:
        with closing(sqlite3.connect(world.data / "modelgate.db")) as conn:
            conn.execute("VACUUM INTO ?", [str(backup / "modelgate.db")])
        shutil.copytree(world.data / "blobs", backup / "blobs")
        shutil.copy(world.data / SECRET_KEY_FILE, backup)
    return backup


async def restore(world, backup):
    await world.stop()
    world.data = backup
    if url := world.environment.database_url:
        with psycopg.connect(url) as conn:
            conn.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        subprocess.run([programs() / "pg_restore", "--no-owner", "--dbname", url, backup / "dump"], check=True)
        world.environment = changed(world.environment, blob_url=(backup / "blobs").as_uri())
    await world.start()
    await world.assert_audit_is_clean()


async def test_a_restored_gateway_collects_the_batches_that_were_open(world, acme, tmp_path):
    items = chats(10)
    world.sandbox.openai.batch_seconds = 600
    job = await acme.submit(items)
    await world.work()
    await restore(world, back_up(world, tmp_path))
    await assert_ends_rightly(world, job, items)


async def test_what_a_restore_makes_of_the_work_done_since_the_backup(world, acme, provider, tmp_path):
    async def submit(prompt):
        return await acme.submit([chat(prompt)], model=provider.kind)

    ended = await submit("ended")
    await world.finish(ended)
    results = await ended.results()
    provider.batch_seconds = 10
    was_open = await submit("open")
    await world.work()
    was_unsent = await submit("unsent")

    backup = back_up(world, tmp_path)
    await world.finish(was_open)
    await world.finish(was_unsent)
    later = await submit("later")
    await world.work()
    await restore(world, backup)
    await world.start(jobs={"lost_after_seconds": 10})

    assert await ended.results() == results
    await world.finish(was_open)
    assert await was_open.errors() == [("lost", "batch_lost")]
    assert ("batch_lost", was_open.id) in await world.alerts()
    assert (await world.finish(was_unsent))["status"] == "completed"
    assert (await acme.call("GET", later.path)).status == 404
    assert sorted(work.prompt for work in provider.work) == ["ended", "later", "open", "unsent", "unsent"]
    assert await acme.money() == (100 - await ended.cost() - await was_unsent.cost(), 0)
