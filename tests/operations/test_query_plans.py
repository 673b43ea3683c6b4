"""PostgreSQL plans by statistics that know nothing of a new job, and keeps plans that it made for small tables."""

import psycopg
import pytest

from tests.support.client import chat

ITEMS = 600
ROWS_READ = """
SELECT sum(seq_tup_read) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = ANY(%(tables)s))
FROM pg_stat_user_tables WHERE relname = ANY(%(tables)s)
"""


async def run_and_read(world, acme, prompts):
    """Each item fails at the provider, fails again inside the job, and completes in a retry job."""
    job = await acme.submit([chat(f"{prompt} [sandbox: error=500 times=2]") for prompt in prompts], max_attempts=2)
    await world.finish(job)
    await world.finish(await job.retry())
    assert {result["status"] for result in await job.results(include_retries="true")} == {"completed"}
    assert (await acme.call("GET", f"{job.path}/usage")).content.count(b"\n") == len(prompts) + 1


async def rows_read(world, conn):
    await world.start()  # a connection hands in its counts as it closes
    others = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database()"
    conn.execute(f"{others} AND pid != pg_backend_pid()")
    return conn.execute(ROWS_READ, {"tables": ["items", "outcomes"]}).fetchone()[0]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
@pytest.mark.parametrize("earlier_items", [2, 300])
async def test_a_new_job_reads_its_rows_a_bounded_number_of_times(world, acme, database_url, earlier_items):
    with psycopg.connect(database_url, autocommit=True) as conn:
        for table in "items", "outcomes":
            conn.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
        await run_and_read(world, acme, [f"earlier {number}" for number in range(earlier_items)])
        conn.execute("ANALYZE")
        if earlier_items < 10:
            for number in range(4):  # enough for the driver to prepare its statements
                await run_and_read(world, acme, [f"small {number}"])
        await run_and_read(world, acme, range(ITEMS))
        assert await rows_read(world, conn) < 100 * (ITEMS + earlier_items)
