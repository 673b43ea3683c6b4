"""A comparing quote, a job, and the same job plus ten items with `reuse`: the gateway's CPU and memory for each.

python -m benchmarks.reuse --items 50000 500000
"""

import argparse
import json
import tempfile
import time
import urllib.request
from pathlib import Path

from benchmarks.batch import check, run_job
from benchmarks.support import processes
from benchmarks.support.manifests import write_manifest

MODEL = processes.MODELS["openai"]


def compare(gateway, key, manifest):
    headers = {"Authorization": f"Bearer {key}", "Content-Length": str(manifest.stat().st_size)}
    headers["Content-Type"] = "application/jsonl"
    with manifest.open("rb") as file:
        request = urllib.request.Request(f"{gateway.url}/v1/jobs/compare?endpoint=chat.completions", file, headers)
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)


def measure(folder, items, on_postgres):
    manifest, results = folder / "manifest.jsonl", folder / "results.jsonl"
    with (
        processes.sandbox_server(folder) as sandbox,
        processes.database_variables(folder, on_postgres) as database,
        processes.gateway_server(folder, processes.provider_variables(sandbox) | database) as gateway,
    ):

        def timed(name, work, **options):
            cpu, started = gateway.cpu_seconds(), time.perf_counter()
            outcome = work(gateway, key, manifest, **options)
            cpu, elapsed = gateway.cpu_seconds() - cpu, time.perf_counter() - started
            print(f"  {name}: gateway CPU {cpu:.2f} s, {cpu / items * 1e6:.1f} µs an item, in {elapsed:.1f} s", end="")
            print(f"; peak memory so far {gateway.peak_mib():.0f} MiB", flush=True)
            return outcome

        key = processes.new_tenant(gateway)
        # This loads the price list, which a running gateway has done already.
        write_manifest(manifest, 10, MODEL)
        print(f"{items:,} items, {len(compare(gateway, key, manifest)['models'])} models")
        write_manifest(manifest, items, MODEL)
        assert timed("comparison", compare)["items"] == items
        timed("first job", run_job, results=results)
        write_manifest(manifest, items + 10, MODEL)
        job, _ = timed("with reuse", run_job, results=results, reuse=True)
        assert job["reused_items"] == items
        check(gateway, job, results, items + 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[50_000])
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    for items in options.items:
        with tempfile.TemporaryDirectory(prefix="modelgate-benchmark-") as folder:
            measure(Path(folder), items, options.postgres)


if __name__ == "__main__":
    main()
