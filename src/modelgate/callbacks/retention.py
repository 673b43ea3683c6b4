"""How long events and their content are kept, and erasing them."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, delete, select, update

from modelgate.callbacks.tables import attempts, contents, events
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease
from modelgate.store.vault import Vault

SWEEP_TASK = "sweep_events"
SWEEP_SECONDS = 60
SWEEP_ROWS = 1000


def has_content(event: Record, now: float) -> bool:
    """Content is withheld from its time on, whether or not the sweep has come by."""
    return event.content_until is not None and event.content_until > now


def body_of(event: Record, vault: Vault, now: float) -> bytes:
    return vault.open(event.full_body) if has_content(event, now) else event.body


def erase_content(conn: Connection, work_ids: Sequence[str]) -> None:
    """Erase the content from the events of these requests or jobs. They are sent and listed without it."""
    _erase(conn, events.c.work_id.in_(work_ids) & events.c.content_until.is_not(None))


async def sweep_events(lease: Lease) -> float:
    now = lease.queue.clock()
    return now if await lease.write(_sweep_some, now) else now + SWEEP_SECONDS


def _sweep_some(conn: Connection, now: float) -> bool:
    """True if there may be more."""
    lapsed = conn.scalars(select(events.c.id).where(events.c.content_until <= now).limit(SWEEP_ROWS)).all()
    _erase(conn, events.c.id.in_(lapsed))
    is_old = (events.c.delete_at <= now) & events.c.due_at.is_(None) & events.c.content_until.is_(None)
    old = conn.scalars(select(events.c.id).where(is_old).limit(SWEEP_ROWS).with_for_update(skip_locked=True)).all()
    conn.execute(delete(attempts).where(attempts.c.event_id.in_(old)))
    conn.execute(delete(events).where(events.c.id.in_(old)))
    return SWEEP_ROWS in (len(lapsed), len(old))


def _erase(conn: Connection, chosen: ColumnElement[bool]) -> None:
    erased = update(events).where(chosen).values(content_until=None).returning(events.c.id)
    if ids := conn.scalars(erased).all():
        conn.execute(delete(contents).where(contents.c.event_id.in_(ids)))
        conn.execute(update(attempts).where(attempts.c.event_id.in_(ids)).values(response_excerpt=None))
