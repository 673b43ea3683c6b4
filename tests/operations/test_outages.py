"""Without its database, its blob store or room on its disk, the gateway says 503 and loses nothing."""

import asyncio
import shutil
import subprocess
from contextlib import asynccontextmanager, contextmanager, suppress

import obstore
import pytest
from obstore.store import from_url

from tests.operations.helpers import (
    assert_ends_rightly,
    assert_outage,
    changed,
    node,
    on_postgres,
    on_sqlite,
    scrape,
    until,
)
from tests.support.client import chats, manifest
from tests.support.s3 import running_s3, s3_variables

ITEMS = chats(40)
ONCE = {"Idempotency-Key": "the same call"}


class Link:
    """A proxy on loopback, which a test can take down."""

    def __init__(self, target_port):
        self._target_port = target_port
        self._writers = []
        self.is_up = True

    async def relay(self, reader, writer):
        if self.is_up:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
            await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
        writer.close()

    async def _pump(self, reader, writer):
        self._writers.append(writer)
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    @contextmanager
    def down(self):
        self.is_up = False
        while self._writers:
            self._writers.pop().close()
        yield
        self.is_up = True


@pytest.fixture(scope="module")
def s3():
    with running_s3() as server:
        yield server


@pytest.fixture
async def link_to_s3(s3, world, monkeypatch):
    """Moves the world's blobs to S3."""
    link = Link(s3.port)
    async with await asyncio.start_server(link.relay, "127.0.0.1") as proxy:
        for name, value in s3_variables(proxy.sockets[0].getsockname()[1]).items():
            monkeypatch.setenv(name, value)
        world.environment = changed(world.environment, blob_url=s3.new_bucket() + "/gateway")
        await world.start()
        yield link
        with link.down():
            await asyncio.sleep(0)


@pytest.fixture
def small_disk(tmp_path):
    """Call it with a folder, to put that on a disk of its own. It returns a context in which that disk is full."""
    mounted = []

    def mount(folder):
        command = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
        if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
            pytest.skip("this user may not mount a tmpfs")
        mounted.append(folder)

        @contextmanager
        def full():
            (folder / "filler").write_bytes(bytes(shutil.disk_usage(folder).free))
            yield
            (folder / "filler").unlink()

        return full

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


@asynccontextmanager
async def stopped(postgres):
    await asyncio.to_thread(postgres.stop)
    try:
        yield
    finally:
        await asyncio.to_thread(postgres.start)


async def blobs_on_s3(world):
    return [blob["path"] for blob in await obstore.list(from_url(world.environment.blob_url)).collect_async()]


async def run_up_to_the_results(world, job):
    """The provider has the batch, and has ended it by the next poll."""
    world.sandbox.openai.batch_seconds = 60
    await world.wait(1)
    assert (await job.get())["status"] == "running"
    world.clock.now += 300


@on_postgres
async def test_without_the_database_calls_get_503_and_can_be_repeated(world, acme, postgres):
    async with stopped(postgres):
        assert_outage(await acme.try_submit(ITEMS, ONCE), "database_unavailable")
        assert_outage(await acme.call("GET", "/healthz"), "database_unavailable")
        assert (await scrape(world.admin))["database_up",] == 0
    assert await acme.all("/v1/jobs") == []
    await assert_ends_rightly(world, await acme.submit(ITEMS), ITEMS)


@on_postgres
async def test_a_worker_outlives_a_database_that_stops_while_a_batch_is_created(world, acme, postgres, logs):
    job = await acme.submit(ITEMS)
    held = world.sandbox.openai.fault("create", "hold")

    async with node(world, "worker") as worker:

        async def has_failed():
            return ("step_seconds_count", "batch", "outage") in await scrape(worker)

        async def has_ended():
            world.clock.now += 5
            return (await job.get())["completed_at"]

        await held.reached.wait()
        async with stopped(postgres):
            held.release()
            await until(has_failed)
        await until(has_ended)
    await assert_ends_rightly(world, job, ITEMS)


@on_postgres
async def test_a_job_runs_on_s3_and_erasing_it_empties_the_bucket(world, acme, link_to_s3):
    job = await acme.submit(ITEMS)
    await assert_ends_rightly(world, job, ITEMS)
    assert {path.split("/")[2] for path in await blobs_on_s3(world)} == {"in", "out"}
    await acme.delete(f"{job.path}/content")
    assert await blobs_on_s3(world) == []


@on_postgres
async def test_a_job_waits_out_the_blob_store_at_each_stage(world, acme, link_to_s3):
    job = await acme.draft()
    with link_to_s3.down():
        assert_outage(await job.append(manifest(ITEMS), ONCE), "blob_store_unavailable")
        assert_outage(await acme.try_submit(ITEMS), "blob_store_unavailable")
        assert [shown["counts"]["submitted"] for shown in await acme.all("/v1/jobs")] == [0]
    assert (await job.append(manifest(ITEMS), ONCE)).status == 200
    await job.do("submit")

    with link_to_s3.down():
        await world.work()
        assert world.sandbox.openai.calls == []
    await run_up_to_the_results(world, job)
    with link_to_s3.down():
        await world.work()
        assert await job.counts() == {"pending": len(ITEMS)}
    await assert_ends_rightly(world, job, ITEMS)

    with link_to_s3.down():
        assert_outage(await acme.call("GET", f"{job.path}/results"), "blob_store_unavailable")
    assert {path.split("/")[1] for path in await blobs_on_s3(world)} == {job.id}


@on_sqlite
async def test_a_full_blob_disk_stores_nothing_by_halves(small_disk, world, acme):
    full = small_disk(world.data / "blobs")
    job = await acme.draft()
    with full():
        assert_outage(await job.append(manifest(ITEMS)), "blob_store_unavailable")
    assert [path for path in (world.data / "blobs").rglob("*") if path.is_file()] == []
    assert (await job.append(manifest(ITEMS))).status == 200
    await job.do("submit")

    await run_up_to_the_results(world, job)
    with full():
        await world.work()
        assert await job.counts() == {"pending": len(ITEMS)}
    await assert_ends_rightly(world, job, ITEMS)


@on_sqlite
async def test_a_full_scratch_disk_delays_a_job_and_says_why(small_disk, world, acme, logs):
    full = small_disk(world.data / "scratch")
    job = await acme.submit(ITEMS, storage="metadata")
    with full():
        await world.work()
        assert world.sandbox.openai.batches == []
    await run_up_to_the_results(world, job)
    with full():
        await world.work()
        assert await job.counts() == {"pending": len(ITEMS)}
    assert [entry.get("reason") for entry in logs if entry["event"] == "step_failed"] == ["No space left on device"] * 2

    await world.finish(job)
    with full():
        assert_outage(await acme.call("GET", f"{job.path}/results"), "disk_unavailable")
    assert len(await job.results()) == len(world.sandbox.openai.work) == len(ITEMS)


@on_sqlite
async def test_a_full_sqlite_disk_refuses_changes_and_still_answers_reads(small_disk, world, tmp_path):
    (folder := tmp_path / "database").mkdir()
    full = small_disk(folder)
    world.environment = changed(world.environment, database_url=f"sqlite:///{folder}/modelgate.db")
    await world.start()
    acme = await world.tenant()
    with full():
        assert_outage(await acme.try_submit(ITEMS, ONCE), "database_unavailable")
        assert await acme.all("/v1/jobs") == []
        assert await acme.money() == (100, 0)

    job, held = await acme.submit(ITEMS), world.sandbox.openai.fault("download", "hold")
    step = asyncio.create_task(world.worker.run_next())
    await held.reached.wait()
    with full():
        held.release()
        await step
        assert await job.counts() == {"pending": len(ITEMS)}
    await assert_ends_rightly(world, job, ITEMS)
