"""Many small jobs open at once over many tenants.

The provider holds every batch until all are open and the gateway has been watched at rest. Then it ends them together.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from benchmarks.support.bills import batch_price, check_audit, fresh_tenant, usage_of
from benchmarks.support.manifests import chat_line
from benchmarks.support.processes import ADMIN_TOKEN, MODELS, call, provider_variables, sandbox_server, wait_for
from benchmarks.support.report import Figure
from benchmarks.support.stores import scratch_folder

TENANTS = 1000
JOBS_EACH = 10
ITEMS_EACH = 5
CALLERS = 8
WATCH_SECONDS = 20
IDLE_WATCH_SECONDS = 10
LEAST_WATCH_SECONDS = 11  # two rounds of polls
STARVED_AFTER_SECONDS = 600  # twice the longest pause between polls
NO_POLLS = "[jobs]\npoll_min_seconds = 3600\npoll_max_seconds = 3600\n"


class Reading(NamedTuple):
    seconds: float
    cpu_seconds: float
    polls: int

    def since(self, earlier):
        return Reading(*(now - then for now, then in zip(self, earlier, strict=True)))


def _provider(sandbox, method="GET", body=None):
    return call(f"{sandbox.url}/sandbox/openai", "", method, body)


def _submit_jobs(gateway, tenant):
    key = fresh_tenant(gateway)
    for job in range(JOBS_EACH):
        items = [chat_line(f"row-{n}", MODELS["openai"], f"Question {tenant}.{job}.{n}") for n in range(ITEMS_EACH)]
        call(f"{gateway.url}/v1/jobs", key, "POST", {"endpoint": "chat.completions", "items": items, "submit": True})


def _watch(gateway, sandbox, seconds):
    """What each second took."""
    readings = []
    for _ in range(seconds + 1):
        polls = _provider(sandbox)["calls"].get("poll", 0)
        readings.append(Reading(time.perf_counter(), gateway.cpu_seconds(), polls))
        time.sleep(1)
    return [now.since(then) for then, now in pairwise(readings)]


def _share(spans):
    return 100 * sum(span.cpu_seconds for span in spans) / sum(span.seconds for span in spans)


def _listed(gateway, path):
    after = ""
    while after is not None:
        page = call(f"{gateway.url}/v1/admin/{path}limit=1000{after}", ADMIN_TOKEN)
        yield from page["data"]
        after = page["next"] and f"&after={page['next']}"


def _check(gateway, sandbox, jobs):
    provider, usage = _provider(sandbox), usage_of(gateway, ADMIN_TOKEN)
    assert len(provider["batches"]) == jobs, f"{jobs} jobs made {len(provider['batches'])} batches"
    assert provider["work"]["items"] == usage["counts"]["completed"] == jobs * ITEMS_EACH, usage
    price = batch_price(MODELS["openai"], provider["work"]["usage"]["input"], provider["work"]["usage"]["output"])
    assert Decimal(usage["cost"]["settled"]) == price > 0, f"The bill is {usage['cost']}, and should be {price}"
    assert Decimal(usage["cost"]["held"]) == 0, usage
    check_audit(gateway)


@contextmanager
def _open_jobs(run, settings):
    tenants = run.sizes.count(TENANTS)
    jobs = tenants * JOBS_EACH
    with (
        scratch_folder() as folder,
        sandbox_server(folder, record_work=True) as sandbox,
        run.open_store(run.empty) as store,
        store.gateway(provider_variables(sandbox), settings) as gateway,
    ):
        _provider(sandbox, "PATCH", {"batch_seconds": None})
        with ThreadPoolExecutor(CALLERS) as pool:
            list(pool.map(lambda tenant: _submit_jobs(gateway, tenant), range(tenants)))
        wait_for(lambda: len(_provider(sandbox)["batches"]) >= jobs, "every job to be sent", STARVED_AFTER_SECONDS, 1)
        yield gateway, sandbox, jobs, f"{jobs:,} small jobs open at once over {tenants:,} tenants"


def with_default_polls(run):
    started = time.perf_counter()
    with _open_jobs(run, settings="") as (gateway, sandbox, jobs, work):
        yield Figure(f"{work}: until all are at the provider", time.perf_counter() - started, "s")
        yield from _cpu_shares(_watch(gateway, sandbox, max(run.sizes.count(WATCH_SECONDS), LEAST_WATCH_SECONDS)))

        _provider(sandbox, "PATCH", {"batch_seconds": 0})
        released_at = time.time()
        with suppress(TimeoutError):  # those that are left are counted below
            wait_for(lambda: not _any_open(gateway), "every job to end", STARVED_AFTER_SECONDS, 1)
        cpu = gateway.cpu_seconds()
        ends = [job["completed_at"] for job in _listed(gateway, "jobs?") if job["status"] == "completed"]
        yield Figure("The same: left unfinished", jobs - len(ends), "jobs", at_most=0)
        _check(gateway, sandbox, jobs)
        queued = max(row["mean_seconds"]["queued"] for row in _listed(gateway, "usage?group_by=job&"))
    last_end = max(datetime.fromisoformat(end).timestamp() for end in ends)
    yield Figure("The same: longest wait from submit to the provider", queued, "s")
    yield Figure("The same: longest wait from the provider's end to the job's", last_end - released_at, "s")
    yield Figure("The same: all the gateway's CPU, a job", cpu / jobs * 1e3, "ms")


def with_no_poll_due(run):
    """With the default settings, so many jobs' polls may leave no gap to measure in."""
    with _open_jobs(run, NO_POLLS) as (gateway, sandbox, jobs, work):
        spans = _watch(gateway, sandbox, max(run.sizes.count(IDLE_WATCH_SECONDS), 3))
        counts = usage_of(gateway, ADMIN_TOKEN)["counts"]
        assert counts["pending"] == jobs * ITEMS_EACH, counts
        check_audit(gateway)
    yield _between_polls(f"{work}, polled once an hour", spans)


def _any_open(gateway):
    states = "queued", "running", "finalizing"
    return any(call(f"{gateway.url}/v1/admin/jobs?status={state}&limit=1", ADMIN_TOKEN)["data"] for state in states)


def _between_polls(work, spans):
    quiet = [span for span in spans if not span.polls]
    when = f"in {len(quiet)} s with no poll" if quiet else "which never paused for a second"
    details = {"watched": [span._asdict() for span in spans]}
    return Figure(
        f"{work}: CPU between polls, {when}", _share(quiet or spans), "% of a core", at_most=10, details=details
    )


def _cpu_shares(spans):
    yield _between_polls("The same", spans)
    rate = sum(span.polls for span in spans) / sum(span.seconds for span in spans)
    yield Figure(f"The same: CPU overall while they wait, at {rate:,.0f} polls a second", _share(spans), "% of a core")


ROWS = {"small-jobs-idle": with_no_poll_due, "small-jobs": with_default_polls}
