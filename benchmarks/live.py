"""Live calls, held and settled durably, beside peers that keep no database and no bill."""

import time
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial

from benchmarks.support.bills import check_audit, check_bill, fresh_tenant, live_price
from benchmarks.support.peers import LiteLLM, Portkey, measure_peer
from benchmarks.support.processes import MODELS, call, upstream_server, upstream_variables, wait_for
from benchmarks.support.report import Figure
from benchmarks.support.stores import scratch_folder
from benchmarks.support.traffic import STREAM_CHUNKS, USAGE, chat, load, percentile

SECONDS = 5
WARM_UP_SECONDS = 2
PEER_WARM_UP_SECONDS = 4  # Node compiles as it goes
CALL_PRICE = live_price(MODELS["openai"], USAGE["prompt_tokens"], USAGE["completion_tokens"])


@dataclass(frozen=True)
class Case:
    connections: int = 64
    words: int = 15
    is_stream: bool = False
    is_async: bool = False


CHAT = Case()
LONE = Case(connections=1)
PROMPTS = Case(words=20_000)
ASYNC = Case(is_async=True)


def measure(server, headers, case, seconds, until_done=lambda: None):
    body = chat(case.words, **({"stream": True} if case.is_stream else {}))
    headers = headers | ({"Prefer": "respond-async"} if case.is_async else {})
    started, cpu = time.perf_counter(), server.cpu_seconds()
    taken = load(server.url, headers, body, case.connections, seconds)
    until_done()
    rate = len(taken) / (time.perf_counter() - started)
    return {
        "calls": len(taken),
        "rate": rate * STREAM_CHUNKS if case.is_stream else rate,
        "cpu_us": (server.cpu_seconds() - cpu) / len(taken) * 1e6,
        "median_ms": percentile(taken, 50) * 1e3,
        "p99_ms": percentile(taken, 99) * 1e3,
        "peak_mib": server.peak_mib(),
    }


def _warm_up_of(case):
    """The same path, without the crowd or the backlog that would take long to clear."""
    return Case(min(case.connections, CHAT.connections), case.words, case.is_stream)


def _measure_and_check(gateway, store, case, seconds):
    key = fresh_tenant(gateway)

    def until_settled():
        wait_for(lambda: not Decimal(call(f"{gateway.url}/v1/account", key)["held"]), "the last charge", 300, 0.05)

    totals = store.totals()
    figures = measure(gateway, {"Authorization": f"Bearer {key}"}, case, seconds, until_settled)
    figures |= store.growth_since(totals, figures["calls"])
    check_bill(gateway, key, figures["calls"], figures["calls"] * CALL_PRICE)
    return figures


@cache
def measure_ours(run, case, place):
    with (
        scratch_folder() as folder,
        upstream_server(folder) as upstream,
        run.open_store(place) as store,
        store.gateway(upstream_variables(upstream)) as gateway,
    ):
        _measure_and_check(gateway, store, _warm_up_of(case), run.sizes.seconds(WARM_UP_SECONDS))
        figures = _measure_and_check(gateway, store, case, run.sizes.seconds(SECONDS))
        check_audit(gateway)
        return figures


def measure_theirs(peer, sizes, case):
    with scratch_folder() as folder, upstream_server(folder) as upstream:
        variables = upstream_variables(upstream)
        with peer.server(folder, variables) as server:
            measure(server, peer.headers(variables), _warm_up_of(case), sizes.seconds(PEER_WARM_UP_SECONDS))
            return measure(server, peer.headers(variables), case, sizes.seconds(SECONDS))


def many_callers(run, place=None):
    ours, theirs = measure_ours(run, CHAT, place or run.empty), measure_peer(run, Portkey, measure_theirs, CHAT)
    database, times = ("PostgreSQL", 1.5) if run.on_postgres or place == "postgres" else ("SQLite", 2)
    work = f"Live chat, {CHAT.connections} connections, on {database}"
    yield theirs.beside(ours, "rate", work, "calls/s", at_least=times)


def lone_caller(run, place=None):
    ours, theirs = measure_ours(run, LONE, place or run.empty), measure_peer(run, LiteLLM, measure_theirs, LONE)
    yield theirs.beside(ours, "median_ms", "Live chat, one connection: median", "ms", at_most=1 / 4)


def _beside_both(run, place, case, work, unit):
    ours = measure_ours(run, case, place or run.empty)
    for peer, times in (LiteLLM, 2), (Portkey, 1):
        yield measure_peer(run, peer, measure_theirs, case).beside(ours, "rate", work, unit, at_least=times)


def streams(run, place=None):
    case = Case(run.sizes.count(1000), is_stream=True)
    return _beside_both(run, place, case, f"Streams, {case.connections:,} open at once", "chunks/s")


def large_prompts(run, place=None):
    return _beside_both(run, place, PROMPTS, f"Prompts of 100 KB, {PROMPTS.connections} connections", "calls/s")


def async_requests(run, place=None):
    ours, live = (measure_ours(run, case, place or run.empty) for case in (ASYNC, CHAT))
    work = "Async requests, from the first sent to the last settled"
    yield Figure(work, ours["rate"], "calls/s", "our live rate", live["rate"], at_least=1 / 2, details=ours)


ROWS = {
    "chat": many_callers,
    "chat-postgres": partial(many_callers, place="postgres"),
    "lone": lone_caller,
    "streams": streams,
    "prompts": large_prompts,
    "async": async_requests,
}
