"""Callback delivery, by a real gateway process on one core, to receivers on the others.

    python -m benchmarks.callbacks rate      against a bare aiohttp loop that posts to the same receiver
    python -m benchmarks.callbacks hanging   a healthy receiver's wait while others hang
    python -m benchmarks.callbacks kills     nothing is lost or changed when workers are killed

Events are `request.completed`, with an encrypted answer of 1 KB. Exits with 1 if the target is missed.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from multiprocessing import get_context
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web
from sqlalchemy import func, select

from benchmarks.support.processes import ADMIN_TOKEN, OTHER_CORES, OWN_CORE, database_variables, gateway_server
from modelgate.accounts.access import Owner
from modelgate.accounts.tenants import create_tenant
from modelgate.callbacks.courier import MAX_WINDOW
from modelgate.callbacks.outbox import EndedRequest, report_requests
from modelgate.callbacks.recipients import Recipient
from modelgate.callbacks.subscriptions import save_callback
from modelgate.callbacks.tables import events
from modelgate.settings import Config, Environment
from modelgate.startup import open_gateway

SETTINGS = '[callbacks]\nallow_hosts = ["127.0.0.1"]\n[workers]\nlease_seconds = {}\n'
ANSWER = json.dumps({"text": "x" * 1000}).encode()
PATIENCE_SECONDS = 300


class Rig:
    """Receivers, and the gateway's database, into which it stores events as the gateway's own API would."""

    def __init__(self, gate):
        self.gate = gate
        self.calls = []  # to the healthy receiver: time, event id, body
        self.hung = 0
        self.closing = asyncio.Event()

    async def receive(self, request):
        body = await request.content.read()
        if request.path == "/hang":
            self.hung += 1
            await self.closing.wait()
        self.calls.append((time.perf_counter(), request.headers.get("X-Model-Gate-Event-ID"), body))
        return web.Response(status=204)

    async def add_tenant(self, name, path="/"):
        def add(conn):
            create_tenant(conn, name, {}, time.time())
            save_callback(conn, self.gate, Recipient(name), {"url": self.url + path})

        await self.gate.db.write(add)

    async def store(self, tenant, count):
        owner = Owner(tenant, "key_1", None, None, None)
        for start in range(0, count, 1000):
            ended = [EndedRequest(f"req_{n}", owner, "completed", 200, ANSWER) for n in range(start, count)[:1000]]
            await self.gate.db.write(report_requests, self.gate.vault, ended, time.time())

    async def has_calls(self, count):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while len(self.calls) < count:
                await asyncio.sleep(0.002)

    async def count(self, status):
        return await self.gate.db.read(lambda conn: conn.scalar(select(func.count()).where(events.c.status == status)))

    def take_rate(self):
        calls, self.calls = self.calls, []
        return (len(calls) - 1) / (calls[-1][0] - calls[0][0])


@asynccontextmanager
async def open_rig(folder, variables, lease_seconds):
    given = {name.removeprefix("MODELGATE_").lower(): value for name, value in variables.items()}
    async with open_gateway(Config(), Environment(admin_token=ADMIN_TOKEN, **given), folder / "data") as gate:
        rig = Rig(gate)
        server = web.Server(rig.receive, access_log=None)
        listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", 0, backlog=4096)
        rig.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        rig.worker = gateway_server(folder, variables, SETTINGS.format(lease_seconds), "worker")
        await rig.add_tenant("healthy")
        try:
            yield rig
        finally:
            if hasattr(rig.worker, "process"):
                rig.worker.kill()
            listener.close()
            rig.closing.set()
            await server.shutdown(1)


def bare_loop(url, body, count, cores):
    """Returns the CPU seconds that it took."""

    async def post_all():
        numbers = iter(range(count))

        async def post():
            for _ in numbers:
                async with session.post(url, data=body, headers={"Content-Type": "application/json"}) as response:
                    await response.read()

        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(post() for _ in range(MAX_WINDOW)))

    os.sched_setaffinity(0, cores)
    started = time.process_time()
    uvloop.run(post_all())
    return time.process_time() - started


async def rate(rig, options):
    await rig.store("healthy", options.events)
    rig.worker.start(wait=False)
    await rig.has_calls(1)
    cpu = rig.worker.cpu_seconds()
    await rig.has_calls(options.events)
    cpu, body, ours = rig.worker.cpu_seconds() - cpu, rig.calls[0][2], rig.take_rate()
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        bare_cpu = await asyncio.wrap_future(process.submit(bare_loop, rig.url, body, options.events, OWN_CORE))
    bare = rig.take_rate()
    print(f"gateway    {ours:8,.0f} events/s  {cpu / options.events * 1e6:4.0f} µs of CPU each")
    print(f"bare loop  {bare:8,.0f} posts/s   {bare_cpu / options.events * 1e6:4.0f} µs of CPU each")
    print(f"ratio      {ours / bare:8.2f} (target: at least 0.5)")
    return ours >= bare / 2


async def hanging(rig, options):
    for number in range(options.receivers):
        await rig.add_tenant(f"slow-{number}", "/hang")
        await rig.store(f"slow-{number}", options.backlog)
    await asyncio.to_thread(rig.worker.start)
    waits = []
    for number in range(options.probes):
        await asyncio.sleep(random.uniform(0, 0.1))
        started = time.perf_counter()
        await rig.store("healthy", 1)
        await rig.has_calls(number + 1)
        waits.append(rig.calls[-1][0] - started)
    p99 = statistics.quantiles(waits, n=100, method="inclusive")[98]
    print(f"{options.receivers} receivers hung on {rig.hung:,} attempts. The healthy one's wait, from another process:")
    print(f"median {statistics.median(waits):.3f} s, p99 {p99:.3f} s (target: at most 1), longest {max(waits):.3f} s")
    return p99 <= 1 and rig.hung >= options.receivers


async def kills(rig, options):
    share = options.events // options.kills
    for _ in range(options.kills):
        await rig.store("healthy", share)
        rig.worker.start(wait=False)
        await rig.has_calls(len(rig.calls) + random.randint(1, share))
        rig.worker.kill()
    rig.worker.start(wait=False)
    async with asyncio.timeout(PATIENCE_SECONDS):
        while await rig.count("pending"):
            await asyncio.sleep(0.5)
    stored, ids = share * options.kills, {event_id for _, event_id, _ in rig.calls}
    lost, changed = stored - len(ids), len({call[1:] for call in rig.calls}) - len(ids)
    print(f"{stored:,} events, {options.kills} kills: {lost} lost, {await rig.count('failed')} marked failed")
    print(f"{len(rig.calls) - len(ids):,} repeats, {changed} of them with another body")
    return lost == changed == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    checks = {check.__name__: check for check in (rate, hanging, kills)}
    parser.add_argument("check", choices=checks)
    parser.add_argument("--events", type=int, default=20_000, help="for rate and kills")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--receivers", type=int, default=100, help="how many hang")
    parser.add_argument("--backlog", type=int, default=100, help="events queued for each that hangs")
    parser.add_argument("--probes", type=int, default=200, help="events for the healthy receiver")
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()

    async def run(folder, variables):
        async with open_rig(folder, variables, lease_seconds=1 if options.check == "kills" else 30) as rig:
            return await checks[options.check](rig, options)

    random.seed(0)
    os.sched_setaffinity(0, OTHER_CORES)
    with tempfile.TemporaryDirectory() as folder, database_variables(Path(folder), options.postgres) as variables:
        sys.exit(0 if uvloop.run(run(Path(folder), variables)) else 1)


if __name__ == "__main__":
    main()
