"""One billed batch job from upload to download: the gateway's CPU and memory, and what another caller feels.

python -m benchmarks.batch --items 50000 500000
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager
from decimal import Decimal
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path

from benchmarks.support import processes
from benchmarks.support.manifests import write_manifest
from benchmarks.support.processes import ADMIN_TOKEN, MODELS, call


def run_job(gateway, key, manifest, results, **options):
    """Returns the ended job, and the gateway's CPU seconds in each phase."""
    marks = [gateway.cpu_seconds()]
    path = (
        f"{gateway.url}/v1/jobs/"
        + call(f"{gateway.url}/v1/jobs", key, "POST", {"endpoint": "chat.completions", **options})["job_id"]
    )
    headers = {"Authorization": f"Bearer {key}"}
    connection = HTTPConnection(gateway.url.removeprefix("http://"), blocksize=1 << 18)
    with manifest.open("rb") as file:
        length = {"Content-Type": "application/jsonl", "Content-Length": str(manifest.stat().st_size)}
        connection.request("POST", path.removeprefix(gateway.url) + "/items", file, headers | length)
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    marks.append(gateway.cpu_seconds())
    job = call(f"{path}/submit", key, "POST")
    while not job["completed_at"]:
        time.sleep(0.25)
        job = call(path, key)
    marks.append(gateway.cpu_seconds())
    with (
        urllib.request.urlopen(urllib.request.Request(f"{path}/results", headers=headers)) as reply,
        results.open("wb") as file,
    ):
        shutil.copyfileobj(reply, file, 1 << 20)
    marks.append(gateway.cpu_seconds())
    return job, dict(zip(("upload", "run", "download"), (b - a for a, b in pairwise(marks)), strict=True))


def parse_seconds(*files):
    """The CPU that one plain `json.loads` pass over the files takes."""
    started = time.process_time()
    for path in files:
        with path.open("rb") as file:
            for line in file:
                json.loads(line)
    return time.process_time() - started


def check(gateway, job, results, items):
    with results.open("rb") as file:
        costs = [Decimal(json.loads(line)["cost"]) for line in file]
    assert job["status"] == "completed" and len(costs) == items, job
    assert sum(costs) == Decimal(job["cost"]["settled"]) > 0 and Decimal(job["cost"]["held"]) == 0
    assert call(f"{gateway.url}/v1/admin/audit", ADMIN_TOKEN)["ok"]


@contextmanager
def bystander(gateway):
    """Another tenant reads a job's status 50 times a second. Yields the list of its waits, in seconds."""
    key = processes.new_tenant(gateway, "bystander")
    path = "/v1/jobs/" + call(f"{gateway.url}/v1/jobs", key, "POST", {"endpoint": "chat.completions"})["job_id"]
    connection = HTTPConnection(gateway.url.removeprefix("http://"))
    waits, stop = [], threading.Event()

    def read():
        while not stop.wait(0.02):
            started = time.perf_counter()
            connection.request("GET", path, headers={"Authorization": f"Bearer {key}"})
            assert json.load(connection.getresponse())["status"] == "draft"
            waits.append(time.perf_counter() - started)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield waits
    finally:
        stop.set()
        reader.join()


def measure(folder, items, options):
    manifest, results = folder / "manifest.jsonl", folder / "results.jsonl"
    with (
        processes.sandbox_server(folder) as sandbox,
        processes.database_variables(folder, options.postgres) as database,
        processes.gateway_server(folder, processes.provider_variables(sandbox) | database) as gateway,
    ):
        key = processes.new_tenant(gateway)
        # A first job loads the price list, which a running gateway has done already.
        write_manifest(manifest, 10, MODELS[options.provider])
        run_job(gateway, key, manifest, results)
        write_manifest(manifest, items, MODELS[options.provider], options.line_bytes, options.random_ids)
        print(f"{items:,} items, {manifest.stat().st_size / 1e6:,.0f} MB, on {options.provider}")
        started = time.perf_counter()
        if options.bystander:
            with bystander(gateway) as waits:
                job, _ = run_job(gateway, key, manifest, results)
            cuts = statistics.quantiles(waits, n=100, method="inclusive")
            print(f"  another caller's {len(waits)} status reads: median {cuts[49] * 1000:.1f} ms, ", end="")
            print(f"p99 {cuts[98] * 1000:.1f} ms, slowest {max(waits) * 1000:.1f} ms")
        else:
            job, phases = run_job(gateway, key, manifest, results)
            cpu, elapsed = sum(phases.values()), time.perf_counter() - started
            parse = min(parse_seconds(manifest, results) for _ in range(3))
            split = ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in phases.items())
            print(f"  gateway CPU {cpu:.2f} s ({split}), {cpu / items * 1e6:.1f} µs an item, in {elapsed:.1f} s")
            print(f"  json.loads pass {parse:.2f} s: the gateway takes {cpu / parse:.2f} times that")
        print(f"  peak memory {gateway.peak_mib():.0f} MiB")
        check(gateway, job, results, items)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[50_000])
    parser.add_argument("--line-bytes", type=int, default=1000)
    parser.add_argument("--provider", choices=MODELS, default="openai")
    parser.add_argument("--random-ids", action="store_true", help="UUIDs in place of numbered ids")
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--bystander", action="store_true", help="time another caller in place of counting CPU")
    options = parser.parse_args()
    os.sched_setaffinity(0, processes.OTHER_CORES)
    for items in options.items:
        with tempfile.TemporaryDirectory(prefix="modelgate-benchmark-") as folder:
            measure(Path(folder), items, options)


if __name__ == "__main__":
    main()
