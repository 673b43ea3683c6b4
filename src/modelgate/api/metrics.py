"""`GET /metrics`: this process's counts, and gauges of the whole gateway that are read at each scrape."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import Depends, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import Connection, Double, cast, func, select

from modelgate.accounts.tables import tenants
from modelgate.alerts import alerts
from modelgate.api.calls import new_router
from modelgate.api.context import Gate, require_operator
from modelgate.clock import HOUR
from modelgate.errors import Outage
from modelgate.jobs.states import ACTIVE, UNSETTLED, BatchState
from modelgate.jobs.tables import batches, jobs
from modelgate.money import UNITS_PER_USD
from modelgate.store.tasks import tasks

router = new_router("", "Operations", dependencies=[Depends(require_operator)])

BUSY_STATES = (*UNSETTLED, BatchState.CLEANING)


@dataclass
class Scrape:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def read_metrics(gate: Gate) -> Response:
    """In Prometheus's text format. It answers without the database too, which is when it is needed most."""
    try:
        gauges = await gate.db.read(_read_gauges, gate.clock())
    except Outage:
        gauges = []
    is_up = _gauge("database_up", "1 if this process could read the database.", (), [[bool(gauges)]])
    scrape = Scrape([*gate.metrics.registry.collect(), *gauges, is_up])
    return Response(await gate.off_loop(generate_latest, scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _read_gauges(conn: Connection, now: float) -> list[Metric]:
    """Jobs, batches and tasks are read through indexes, so finished work adds nothing to the cost."""
    by_status = select(jobs.c.status, func.count()).where(jobs.c.status.in_(ACTIVE)).group_by(jobs.c.status)
    open_jobs = dict.fromkeys(ACTIVE, 0) | dict(conn.execute(by_status).all())
    groups = batches.c.state, batches.c.waiting_reason
    by_state = conn.execute(select(*groups, func.count()).where(batches.c.state.in_(BUSY_STATES)).group_by(*groups))
    open_batches = [(state, why or "none", count) for state, why, count in by_state]
    recent = conn.execute(select(alerts.c.kind, func.count()).where(alerts.c.last_at > now - HOUR).group_by("kind"))
    held = conn.scalar(select(func.sum(cast(tenants.c.held, Double)))) or 0
    lateness = [(kind, max(now - due_at, 0)) for kind, due_at in _first_due(conn)]
    return [
        _gauge("open_jobs", "Submitted jobs that have not ended.", ("status",), open_jobs.items()),
        _gauge("open_batches", "Provider batches with work left.", ("state", "waiting_reason"), open_batches),
        _gauge("task_lateness_seconds", "How late the most overdue task is.", ("kind",), lateness),
        _gauge("held_usd", "Money held, over all tenants.", (), [[held / UNITS_PER_USD]]),
        _gauge("alerts", "Alerts raised or repeated in the last hour.", ("kind",), recent),
    ]


def _first_due(conn: Connection) -> Iterator[tuple[str, float]]:
    """One look at the index for each kind of task, where grouping would read every row."""
    in_order, kind = select(tasks.c.kind, tasks.c.due_at).order_by(tasks.c.kind, tasks.c.due_at).limit(1), ""
    while first := conn.execute(in_order.where(tasks.c.kind > kind)).first():
        kind, due_at = first
        yield kind, due_at


def _gauge(name: str, about: str, labels: Sequence[str], rows: Iterable[Sequence[Any]]) -> Metric:
    """Each row holds the labels' values, and then the gauge's."""
    family = GaugeMetricFamily(f"modelgate_{name}", about, labels=labels)
    for *label_values, value in rows:
        family.add_metric(label_values, value)
    return family
