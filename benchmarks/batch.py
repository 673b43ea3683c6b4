"""Billed batch jobs from upload to download: the gateway's CPU and memory, and what another caller feels."""

import json
import math
import shutil
import time
import urllib.request
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, partial
from http.client import HTTPConnection
from itertools import pairwise

from benchmarks.support import manifests
from benchmarks.support.bills import EMBEDDING_MODEL, check_audit, check_bill, fresh_tenant, price_of_results
from benchmarks.support.bystander import Bystander
from benchmarks.support.clients import through_anthropic, through_gemini, through_openai
from benchmarks.support.peers import LiteLLM, measure_peer
from benchmarks.support.processes import (
    MODELS,
    call,
    own_model_settings,
    provider_variables,
    sandbox_server,
    upstream_server,
    wait_for,
)
from benchmarks.support.report import Figure
from benchmarks.support.stores import scratch_folder

WARM_UP_ITEMS = 10  # a first job compiles statements and makes late imports, as a running gateway has done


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
    call(f"{path}/submit", key, "POST")
    job = wait_for(lambda: (now := call(path, key))["completed_at"] and now, "the job")
    marks.append(gateway.cpu_seconds())
    with (
        urllib.request.urlopen(urllib.request.Request(f"{path}/results", headers=headers)) as reply,
        results.open("wb") as file,
    ):
        shutil.copyfileobj(reply, file, 1 << 20)
    marks.append(gateway.cpu_seconds())
    return job, dict(zip(("upload", "run", "download"), (b - a for a, b in pairwise(marks)), strict=True))


def check(gateway, job, results, items):
    """For a job of `run_job` whose price does not follow from the list prices: its items must add up to its bill."""
    with results.open("rb") as file:
        costs = [Decimal(json.loads(line)["cost"]) for line in file]
    assert job["status"] == "completed" and len(costs) == items, job
    assert sum(costs) == Decimal(job["cost"]["settled"]) > 0 and Decimal(job["cost"]["held"]) == 0
    check_audit(gateway)


def parse_seconds(*files):
    """The CPU that one plain `json.loads` pass over the files takes."""
    started = time.process_time()
    for path in files:
        with path.open("rb") as file:
            for line in file:
                json.loads(line)
    return time.process_time() - started


def through_native(gateway, key, manifest, results, _model):
    return run_job(gateway, key, manifest, results)[1]


@dataclass(frozen=True)
class Case:
    words: str
    client: Callable = through_openai
    model: str = MODELS["openai"]
    shape: Callable = manifests.chat_line
    items: int = 50_000
    length: int = 1  # in lines of the run's size
    has_random_ids: bool = False
    has_bystander: bool = False


PLAIN = Case("through the `openai` SDK")
NATIVE = Case("on the native routes", through_native)
VARIANTS = {
    "to-anthropic": Case("translated to Anthropic", model=MODELS["anthropic"]),
    "to-gemini": Case("translated to Gemini", model=MODELS["gemini"]),
    "anthropic-sdk": Case(
        "through the `anthropic` SDK", through_anthropic, MODELS["anthropic"], manifests.anthropic_line
    ),
    "gemini-sdk": Case("through the `google-genai` SDK", through_gemini, MODELS["gemini"], manifests.gemini_line),
    "tools": Case("with tools", shape=manifests.tools_line),
    "images": Case("with images", shape=manifests.image_line),
    "embeddings": Case("of 1,536-number embeddings", model=EMBEDDING_MODEL, shape=manifests.embedding_line),
}
MILLION = replace(NATIVE, items=1_000_000, has_bystander=True)
TWO_GB = replace(MILLION, words="with UUIDs for ids", length=2, has_random_ids=True)


class Batch:
    """One case's files, and what it costs a gateway, ours or a peer's, to run them."""

    def __init__(self, folder, sizes, case, items=None):
        self.case, self.items = case, items or sizes.count(case.items)
        self.manifest, self.results = folder / "manifest.jsonl", folder / "results.jsonl"
        line_bytes = sizes.line_bytes * case.length
        random_ids = sizes.random_ids or case.has_random_ids
        manifests.write_manifest(self.manifest, self.items, case.model, line_bytes, random_ids, sizes.seed, case.shape)

    def measure(self, server, key, bystander=None, until_priced=lambda: None):
        started, before = time.perf_counter(), server.cpu_seconds()
        with bystander.calling() if bystander else nullcontext():
            phases = self.case.client(server, key, self.manifest, self.results, self.case.model)
            until_priced()
        seconds = time.perf_counter() - started
        server.wait_until_idle()
        felt = bystander.figures() if bystander else {}
        cpu = server.cpu_seconds() - before - felt.get("bystander_cpu_seconds", 0)
        manifest_bytes, result_bytes = self.manifest.stat().st_size, self.results.stat().st_size
        return {
            "items": self.items,
            "manifest_bytes": manifest_bytes,
            "result_bytes": result_bytes,
            "seconds": seconds,
            "cpu_seconds": cpu,
            "cpu_seconds_by_phase": phases,
            "cpu_us": cpu / self.items * 1e6,
            "cpu_ns_a_byte": cpu / (manifest_bytes + result_bytes) * 1e9,
            "peak_mib": server.peak_mib(),
            **felt,
        }

    def price(self):
        return price_of_results(self.results, self.case.model, self.items)


@cache
def measure_ours(run, case, place):
    with (
        scratch_folder() as folder,
        sandbox_server(folder) as sandbox,
        upstream_server(folder) as upstream,
        run.open_store(place) as store,
        store.gateway(provider_variables(sandbox), own_model_settings(upstream)) as gateway,
    ):
        Batch(folder, run.sizes, case, WARM_UP_ITEMS).measure(gateway, fresh_tenant(gateway))
        batch, key = Batch(folder, run.sizes, case), fresh_tenant(gateway)
        bystander = Bystander(gateway) if case.has_bystander else None
        totals = store.totals()
        figures = batch.measure(gateway, key, bystander) | store.growth_since(totals, batch.items)
        check_bill(gateway, key, batch.items, batch.price())
        figures["audit_us"] = check_audit(gateway) / batch.items * 1e6
        if case == NATIVE:
            figures["json_loads_seconds"] = min(parse_seconds(batch.manifest, batch.results) for _ in range(3))
        return figures


def measure_litellm(peer, sizes):
    """It prices a batch in the background, after the first retrieve that finds it finished. That CPU counts."""
    with (
        scratch_folder() as folder,
        sandbox_server(folder) as sandbox,
        peer.server(folder, provider_variables(sandbox), note_costs=True) as server,
    ):
        costs = folder / "costs"
        for items in WARM_UP_ITEMS, None:
            costs.write_text("")
            batch = Batch(folder, sizes, PLAIN, items)
            figures = batch.measure(server, peer.key, until_priced=lambda: wait_for(costs.read_text, "its price", 300))
            charged, price = costs.read_text().split(), batch.price()
            assert len(charged) == 1 and math.isclose(float(charged[0]), price), f"It charged {charged} for {price}"
        return figures


def _title(case, figures):
    return f"{figures['items']:,} items, {figures['manifest_bytes'] / 1e6:,.1f} MB, {case.words}"


def beside_litellm(run, place=None):
    ours, theirs = measure_ours(run, PLAIN, place or run.empty), measure_peer(run, LiteLLM, measure_litellm)
    yield theirs.beside(ours, "cpu_seconds", f"{_title(PLAIN, ours)}: gateway CPU", "s", at_most=1 / 4)
    yield theirs.beside(ours, "peak_mib", "The same: peak memory", "MiB")


def beside_json_loads(run):
    ours = measure_ours(run, NATIVE, run.empty)
    work = f"{_title(NATIVE, ours)}: gateway CPU"
    beside, parse_cpu = "one `json.loads` pass", ours["json_loads_seconds"]
    yield Figure(work, ours["cpu_seconds"], "s", beside, parse_cpu, at_most=4, details=ours)


def beside_plain(case, run):
    ours, plain = measure_ours(run, case, run.empty), measure_ours(run, PLAIN, run.empty)
    work = f"{_title(case, ours)}: CPU a byte of manifest and results"
    yield Figure(work, ours["cpu_ns_a_byte"], "ns", "plain", plain["cpu_ns_a_byte"], at_most=2, details=ours)


def _memory_and_wait(case, ours):
    yield Figure(f"{_title(case, ours)}: peak memory", ours["peak_mib"], "MiB", at_most=200, details=ours)
    yield Figure("The same: p99 of another caller's status reads", ours["read_p99_ms"], "ms", at_most=50)
    yield Figure("The same: p99 of another caller's live calls", ours["live_p99_ms"], "ms", at_most=50)


def with_bystander(run):
    case = replace(MILLION, items=200_000)
    yield from _memory_and_wait(case, measure_ours(run, case, run.empty))


def large_job(case, run):
    ours = measure_ours(run, case, "large")
    yield from _memory_and_wait(case, ours)
    small = measure_ours(run, replace(NATIVE, length=case.length, has_random_ids=case.has_random_ids), run.empty)
    beside = f"{small['items']:,} such items"
    yield Figure("The same: CPU an item", ours["cpu_us"], "µs", beside, small["cpu_us"], at_most=1.3)


ROWS = {
    "batch": beside_litellm,
    "native": beside_json_loads,
    **{name: partial(beside_plain, case) for name, case in VARIANTS.items()},
    "bystander": with_bystander,
    "million": partial(large_job, MILLION),
    "2gb": partial(large_job, TWO_GB),
}
