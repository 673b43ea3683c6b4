"""A job that runs through live calls, from upload to download, beside live chat on the same upstream."""

import time

from benchmarks import batch, live
from benchmarks.support.bills import fresh_tenant
from benchmarks.support.manifests import write_manifest
from benchmarks.support.processes import OWN_MODEL, own_model_settings, upstream_server
from benchmarks.support.report import Figure
from benchmarks.support.stores import scratch_folder

ITEMS = 50_000
LINE_BYTES = 320  # a prompt as long as that of the live calls


def through_live_calls(run, place=None):
    place, items = place or run.empty, run.sizes.count(ITEMS)
    with (
        scratch_folder() as folder,
        upstream_server(folder) as upstream,
        run.open_store(place) as store,
        store.gateway({}, own_model_settings(upstream)) as gateway,
    ):
        manifest, results = folder / "manifest.jsonl", folder / "results.jsonl"
        write_manifest(manifest, items, OWN_MODEL, LINE_BYTES, run.sizes.random_ids, run.sizes.seed)
        key, started = fresh_tenant(gateway), time.perf_counter()
        job, phases = batch.run_job(gateway, key, manifest, results)
        rate = items / (time.perf_counter() - started)
        details = {"cpu_us": sum(phases.values()) / items * 1e6, "peak_mib": gateway.peak_mib()}
        batch.check(gateway, job, results, items)
    work, calls = f"A job of {items:,} items through live calls", live.measure_ours(run, live.CHAT, place)
    yield Figure(work, rate, "items/s", "our live rate", calls["rate"], at_least=1 / 2, details=details)


ROWS = {"batch-live": through_live_calls}
