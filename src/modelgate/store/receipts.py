"""Remembers for a week that something was done, and what the answer was, so that it is not done twice."""

import hashlib

from sqlalchemy import Column, Connection, Index, Table, Text, delete, select

from modelgate.clock import DAY, HOUR
from modelgate.store.schema import Moment, Name, metadata
from modelgate.store.sql import Record, upsert
from modelgate.store.tasks import Lease, schedule
from modelgate.store.vault import sealed

KEPT_SECONDS = 7 * DAY
SWEEP = "sweep_receipts"

receipts = Table(
    "receipts",
    metadata,
    Column("key", Name, primary_key=True),
    Column("request_hash", Text),
    sealed("reply", nullable=True),  # it may hold a secret that is shown once
    Column("expires_at", Moment, nullable=False),
    Index(None, "expires_at"),
)


def receipt_key(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def find_receipt(conn: Connection, key: str, now: float) -> Record | None:
    return conn.execute(select(receipts).where(receipts.c.key == key, receipts.c.expires_at > now)).first()


def keep_receipt(
    conn: Connection, key: str, now: float, request_hash: str | None = None, reply: bytes | None = None
) -> bool:
    """False if there is one under this key already."""
    values = {"request_hash": request_hash, "reply": reply, "expires_at": now + KEPT_SECONDS}
    new = upsert(conn, receipts).values(key=key, **values)
    over_lapsed = new.on_conflict_do_update(index_elements=["key"], set_=values, where=receipts.c.expires_at <= now)
    return conn.execute(over_lapsed.returning(receipts.c.key)).first() is not None


def start_sweeping(conn: Connection, now: float) -> None:
    schedule(conn, SWEEP, [""], now + HOUR)


async def sweep(lease: Lease) -> float:
    now = lease.queue.clock()
    await lease.write(lambda conn: conn.execute(delete(receipts).where(receipts.c.expires_at <= now)))
    return now + HOUR
