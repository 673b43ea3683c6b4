"""Reading past events, and sending by hand."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, case, select, update

from modelgate.callbacks.outbox import DELIVERY_TASK, Event, Status, enqueue
from modelgate.callbacks.recipients import TEST, Recipient
from modelgate.callbacks.tables import FULL_BODY, attempts, callbacks, events
from modelgate.errors import Conflict, NotFound
from modelgate.store.sql import Record
from modelgate.store.tasks import schedule

# Events can hold whole answers, so a page ends early once it has this much.
PAGE_BYTES = 8_000_000


def list_events(
    conn: Connection, recipient: Recipient, equal: Mapping[str, str | None], after: str | None, limit: int
) -> tuple[list[Record], bool]:
    """Newest first, and whether more follow. `equal` is by column name; None matches all."""
    conditions = [events.c[name] == value for name, value in equal.items() if value is not None]
    if after:
        conditions.append(events.c.id < after)
    sizes = select(events.c.id, events.c.size).where(events.c.recipient == recipient.id, *conditions)
    found = conn.execute(sizes.order_by(events.c.id.desc()).limit(limit + 1)).all()
    ids = [event.id for event in first_within(found[:limit], PAGE_BYTES)]
    page = conn.execute(select(events, FULL_BODY).where(events.c.id.in_(ids)).order_by(events.c.id.desc()))
    return list(page), len(found) > len(ids)


def first_within(found: Sequence[Record], max_bytes: int) -> Sequence[Record]:
    """The events up to the one that reaches the limit, so that none is too large to be taken."""
    for count, event in enumerate(found):
        if max_bytes <= 0:
            return found[:count]
        max_bytes -= event.size
    return found


def find_event(conn: Connection, viewer: Recipient, event_id: str) -> Record:
    """A tenant finds its customers' events too."""
    event = conn.execute(select(events, FULL_BODY).where(events.c.id == event_id)).first()
    if event is None or viewer.id not in (event.recipient, event.recipient.rpartition("/")[0] + "/"):
        raise NotFound("event")
    return event


def attempts_of(conn: Connection, among: Sequence[Record]) -> dict[str, list[Record]]:
    found = defaultdict(list)
    query = select(attempts).where(attempts.c.event_id.in_([event.id for event in among]))
    for attempt in conn.execute(query.order_by(attempts.c.attempt)):
        found[attempt.event_id].append(attempt)
    return found


def replay(conn: Connection, viewer: Recipient, event_id: str, now: float) -> Record:
    """Start the event's schedule over. An attempt that is under way ends first."""
    recipient = find_event(conn, viewer, event_id).recipient
    _require_callback(conn, recipient)
    due_at = case((events.c.claimed_at.is_(None), now), else_=events.c.due_at)
    conn.execute(update(events).where(events.c.id == event_id).values(status=Status.PENDING, tries=0, due_at=due_at))
    schedule(conn, DELIVERY_TASK, [recipient], now)
    return find_event(conn, viewer, event_id)


def send_test(conn: Connection, recipient: Recipient, now: float) -> Record:
    _require_callback(conn, recipient.id)
    [event_id] = enqueue(conn, [Event(recipient, TEST, {})], now)
    return find_event(conn, recipient, event_id)


def _require_callback(conn: Connection, recipient_id: str) -> None:
    if conn.scalar(select(callbacks.c.url).where(callbacks.c.recipient == recipient_id)) is None:
        raise Conflict("no_callback", "There is no callback to send to. Set one first.")
