"""What one gateway counts for Prometheus as it works. Every label comes from a bounded set."""

import asyncio
from functools import cache
from time import perf_counter

import aiohttp
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from starlette.types import Scope

from modelgate.errors import Outage
from modelgate.store.tasks import Lease, LeaseLost
from modelgate.store.worker import Step

SECONDS_BUCKETS = (0.001, 0.005, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"))
STEP_FAILURES = ((LeaseLost, "lease_lost"), (Outage, "outage"), (asyncio.CancelledError, "handed_back"))

disable_created_metrics()  # type: ignore[no-untyped-call]


def method_and_route(scope: Scope) -> tuple[str, str]:
    """Of a call that has been routed. Neither is text of the caller's choosing."""
    method = scope["method"]
    return method if method in METHODS else "OTHER", getattr(scope.get("route"), "path", "unmatched")


class Metrics:
    def __init__(self) -> None:
        # Its own, as a process may hold several gateways.
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        calls = self._histogram("call", "Calls to this process.", "method", "route", "status")
        steps = self._histogram("step", "Background steps taken by this process.", "kind", "result")
        provider_calls = Counter(
            "modelgate_provider_calls",
            "HTTP calls from this process to providers.",
            ("provider", "result"),
            registry=self.registry,
        )
        # `labels` checks its arguments and takes a lock, which costs more than the counting.
        self._calls = cache(calls.labels)
        self._steps = cache(steps.labels)
        self._provider_calls = cache(provider_calls.labels)

    def count_call(self, scope: Scope, status: int, seconds: float) -> None:
        self._calls(*method_and_route(scope), status).observe(seconds)

    def counting_steps(self, step: Step) -> Step:
        async def counted(lease: Lease) -> float | None:
            started, result = perf_counter(), "ok"
            try:
                return await step(lease)
            except BaseException as error:
                result = next((name for kind, name in STEP_FAILURES if isinstance(error, kind)), "failed")
                raise
            finally:
                self._steps(lease.kind, result).observe(perf_counter() - started)

        return counted

    def counting_provider_calls(self, provider: str) -> aiohttp.ClientMiddlewareType:
        """For the session that calls this provider. The result is the reply's status, or `no_reply`."""

        async def counted(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
            result: int | str = "no_reply"
            try:
                response = await send(request)
                result = response.status
                return response
            finally:
                self._provider_calls(provider, result).inc()

        return counted

    def _histogram(self, noun: str, about: str, *labels: str) -> Histogram:
        return Histogram(f"modelgate_{noun}_seconds", about, labels, registry=self.registry, buckets=SECONDS_BUCKETS)
