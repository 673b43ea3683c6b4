"""PostgreSQL plans by statistics that know nothing of a new job, and keeps plans that it made for small tables."""

import re

import psycopg
import pytest

from tests.support.client import chat

pytestmark = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)

ITEMS = 600
# A plan that reads the whole job for each item comes to some thousands.
MOST_ROWS_AN_ITEM = 300
LOG_EVERY_PLAN = {
    "session_preload_libraries": "auto_explain",
    "auto_explain.log_min_duration": "0",
    "auto_explain.log_analyze": "on",
    "auto_explain.log_timing": "off",
}
PLAN_STEP = re.compile(r"actual rows=([\d.]+) loops=(\d+)|Rows Removed by Filter: (\d+)")


@pytest.fixture
async def conn(world, database_url):
    """To a database that logs its plans, and whose statistics only the test refreshes."""
    with psycopg.connect(database_url, autocommit=True) as conn:
        for table in "items", "outcomes", "reused_answers", "ledger":
            conn.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
        for name, value in LOG_EVERY_PLAN.items():
            conn.execute(f"ALTER DATABASE {conn.info.dbname} SET {name} = {value}")
        await world.start()
        yield conn


@pytest.fixture
def rows_handled(postgres):
    """By all steps of all plans since the last call. The tables' own counters miss rows that a plan keeps in memory."""

    def count():
        rows = loops = 0
        for passed, times, dropped in PLAN_STEP.findall(log.read()):
            loops = int(times or loops)
            rows += float(passed or dropped) * loops
        return rows

    with (postgres.folder / "log").open(errors="replace") as log:
        yield count


async def run_and_read(world, acme, prompts, between_steps=lambda: None):
    """Each item fails at the provider, fails again inside the job, completes in a retry job, and is then reused."""
    items = [chat(f"{prompt} [sandbox: error=500 times=2]") for prompt in prompts]
    job = await acme.submit(items, max_attempts=2)
    between_steps()
    await world.finish(job)
    between_steps()
    assert len(await acme.all(f"{job.path}/items", status="failed", limit=5)) == len(prompts)
    await world.finish(await job.retry())
    between_steps()
    assert {result["status"] for result in await job.results(include_retries="true")} == {"completed"}
    again = await acme.submit(items, reuse=True)
    between_steps()
    await world.finish(again)
    assert {result["reused"] for result in await again.results()} == {True}
    for each in job, again:
        assert (await acme.call("GET", f"{each.path}/usage")).content.count(b"\n") == len(prompts) + 1


@pytest.mark.parametrize("earlier_items", [2, 300])
async def test_a_new_job_reads_its_rows_a_bounded_number_of_times(world, acme, conn, rows_handled, earlier_items):
    await run_and_read(world, acme, [f"earlier {number}" for number in range(earlier_items)])
    conn.execute("ANALYZE")
    if earlier_items < 10:
        for number in range(4):  # enough for the driver to prepare its statements
            await run_and_read(world, acme, [f"small {number}"])
    rows_handled()
    await run_and_read(world, acme, range(ITEMS))
    assert 1 < rows_handled() / ITEMS < MOST_ROWS_AN_ITEM


@pytest.mark.parametrize("known", ["items", "outcomes"])
async def test_so_does_a_job_that_the_statistics_of_only_one_table_know(world, acme, conn, rows_handled, known):
    """Autovacuum comes to each table at a time of its own."""
    rows_handled()
    await run_and_read(world, acme, range(ITEMS), lambda: conn.execute(f"ANALYZE {known}"))
    await world.assert_audit_is_clean()
    assert 1 < rows_handled() / ITEMS < MOST_ROWS_AN_ITEM
