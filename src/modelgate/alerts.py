"""Faults that the operator must hear of. A fault that comes again counts up under the same alert."""

import structlog
from sqlalchemy import Column, Connection, Integer, Table, Text, select

from modelgate.store.schema import Moment, Name, metadata
from modelgate.store.sql import Record, upsert

alerts = Table(
    "alerts",
    metadata,
    Column("kind", Name, primary_key=True),
    Column("subject", Name, primary_key=True),  # a provider's name, or a job's id
    Column("message", Text, nullable=False),
    Column("count", Integer, nullable=False),
    Column("first_at", Moment, nullable=False),
    Column("last_at", Moment, nullable=False),
)

log = structlog.get_logger()


def raise_alert(conn: Connection, kind: str, subject: str, message: str, now: float) -> None:
    first = upsert(conn, alerts).values(kind=kind, subject=subject, message=message, count=1, first_at=now, last_at=now)
    again = {"message": message, "count": alerts.c["count"] + 1, "last_at": now}
    conn.execute(first.on_conflict_do_update(index_elements=["kind", "subject"], set_=again))
    log.error("alert", kind=kind, subject=subject, message=message)


def latest_alerts(conn: Connection, limit: int) -> list[Record]:
    return list(conn.execute(select(alerts).order_by(alerts.c.last_at.desc()).limit(limit)))
