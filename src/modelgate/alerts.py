"""Faults that the operator must hear of. A fault that comes again counts up under the same alert."""

import structlog
from sqlalchemy import Column, Connection, Integer, Table, Text, select, update

from modelgate.callbacks.outbox import Event, enqueue, subscribers
from modelgate.callbacks.recipients import AUDIT_FAILED, OPERATOR, PROVIDER_FAULT
from modelgate.clock import HOUR, rfc3339
from modelgate.store.schema import Moment, Name, metadata
from modelgate.store.sql import Record, upsert

AUDIT_FAULT = "audit"
REPORT_AGAIN_SECONDS = HOUR

alerts = Table(
    "alerts",
    metadata,
    Column("kind", Name, primary_key=True),
    Column("subject", Name, primary_key=True),  # a provider's name, or a job's id
    Column("message", Text, nullable=False),
    Column("count", Integer, nullable=False),
    Column("first_at", Moment, nullable=False),
    Column("last_at", Moment, nullable=False),
    Column("reported_at", Moment),  # when it last became an event
)

log = structlog.get_logger()


def raise_alert(conn: Connection, kind: str, subject: str, message: str, now: float) -> None:
    first = upsert(conn, alerts).values(kind=kind, subject=subject, message=message, count=1, first_at=now, last_at=now)
    again = {"message": message, "count": alerts.c["count"] + 1, "last_at": now}
    either = first.on_conflict_do_update(index_elements=["kind", "subject"], set_=again)
    alert = conn.execute(either.returning(alerts)).one()
    log.error("alert", kind=kind, subject=subject, message=message)
    if alert.reported_at is None or now - alert.reported_at >= REPORT_AGAIN_SECONDS:
        _report(conn, alert, now)


def latest_alerts(conn: Connection, limit: int) -> list[Record]:
    return list(conn.execute(select(alerts).order_by(alerts.c.last_at.desc()).limit(limit)))


def _report(conn: Connection, alert: Record, now: float) -> None:
    kind = AUDIT_FAILED if alert.kind == AUDIT_FAULT else PROVIDER_FAULT
    if subscribers(conn, kind, [OPERATOR]):
        own = (alerts.c.kind == alert.kind, alerts.c.subject == alert.subject)
        conn.execute(update(alerts).where(*own).values(reported_at=now))
        data = {name: alert._mapping[name] for name in ("kind", "subject", "message", "count")}
        enqueue(conn, [Event(OPERATOR, kind, {**data, "first_at": rfc3339(alert.first_at)})], now)
