"""A job that runs through live calls, from upload to download, beside live chat on the same gateway and upstream.

python -m benchmarks.batch_live [--items 20000 200000] [--postgres]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks import batch, live
from benchmarks.support import processes
from benchmarks.support.manifests import write_manifest

MODEL = processes.MODELS["openai"]
LINE_BYTES = 320  # a prompt as long as that of the live calls
SETTINGS = """
[providers.own]
kind = "openai-compatible"
base_url = "{url}/v1"

[models."{model}"]
provider = "own"
model = "mine"
price = {{ input = "1", output = "4" }}
"""


def measure(folder, options):
    manifest, results = folder / "manifest.jsonl", folder / "results.jsonl"
    with (
        processes.upstream_server(folder) as upstream,
        processes.database_variables(folder, options.postgres) as database,
        processes.gateway_server(folder, database, SETTINGS.format(url=upstream.url, model=MODEL)) as gateway,
    ):
        key = processes.new_tenant(gateway)
        headers = {"Authorization": f"Bearer {key}"}
        live.measure(gateway, headers, live.CHAT, live.WARM_UP_SECONDS)
        calls = live.measure(gateway, headers, live.CHAT, options.seconds)
        print(f"live chat      {calls['rate']:7.0f}/s {calls['cpu_us']:5.0f} µs CPU each")
        for items in options.items:
            write_manifest(manifest, items, MODEL, LINE_BYTES)
            started = time.perf_counter()
            job, phases = batch.run_job(gateway, key, manifest, results)
            rate, cpu = items / (time.perf_counter() - started), sum(phases.values()) / items * 1e6
            print(
                f"{items:>8,} items {rate:7.0f}/s {cpu:5.0f} µs CPU each ({phases['download'] / items * 1e6:.0f} to "
                f"download)  {rate / calls['rate']:.2f} x the live rate  peak {gateway.peak_mib():.0f} MiB"
            )
            batch.check(gateway, job, results, items)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--seconds", type=float, default=5, help="of live chat")
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    os.sched_setaffinity(0, processes.OTHER_CORES)
    with tempfile.TemporaryDirectory(prefix="modelgate-benchmark-") as folder:
        measure(Path(folder), options)


if __name__ == "__main__":
    main()
