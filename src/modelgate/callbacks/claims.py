"""An event's way through its attempts, in bulk.

An attempt is counted before it is made, so one whose worker died is never made up for with a seventh.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, case, func, select, update

from modelgate.callbacks.history import first_within
from modelgate.callbacks.outbox import Status
from modelgate.callbacks.sender import DEADLINE_SECONDS, Outcome
from modelgate.callbacks.tables import FULL_BODY, attempts, callbacks, events
from modelgate.store.rows import insert_many
from modelgate.store.schema import Moment
from modelgate.store.sql import Record
from modelgate.store.vault import Vault

GAPS_SECONDS = (5, 30, 120, 600, 3600)
MAX_TRIES = len(GAPS_SECONDS) + 1
# However short `lease_seconds` is, nobody takes over an event while its attempt may still be running.
CLAIM_SECONDS = DEADLINE_SECONDS + 5
INTERRUPTED = "The worker stopped during this attempt. The receiver may have got the event."

ATTEMPT_COLUMNS = ("event_id", "attempt", "started_at", "duration_ms", "response_status", "error", "response_excerpt")

# These run in every round, and building a statement costs more than running it.
_now = bindparam("now", type_=Moment)
_is_chosen = events.c.id.in_(bindparam("ids"))
_first_due = select(func.min(events.c.due_at)).where(
    events.c.recipient == callbacks.c.recipient, events.c.due_at.is_not(None)
)
_CALLBACKS = select(*callbacks.c["recipient", "url", "secrets"], _first_due.scalar_subquery().label("due_at")).where(
    callbacks.c.recipient.in_(bindparam("ids"))
)
_DUE = (
    select(*events.c["id", "size", "tries", "attempts", "claimed_at"])
    .where(events.c.recipient == bindparam("recipient"), events.c.due_at <= _now)
    .order_by(events.c.due_at)
    .limit(bindparam("limit"))
    .with_for_update(skip_locked=True)
)
_CLAIM = (
    update(events)
    .where(_is_chosen)
    .values(claimed_at=_now, due_at=_now + CLAIM_SECONDS, attempts=events.c.attempts + 1, tries=events.c.tries + 1)
    .returning(*events.c["id", "size", "attempts", "tries", "body", "content_until"], FULL_BODY)
)
_was_replayed = events.c.tries == 0
_END_ATTEMPT = (
    update(events)
    .where(_is_chosen, events.c.attempts == bindparam("attempt"), events.c.claimed_at.is_not(None))
    .values(
        claimed_at=None,
        status=case((_was_replayed, events.c.status), else_=bindparam("next_status")),
        due_at=case((_was_replayed, _now), else_=bindparam("next_at", type_=Moment)),
    )
    .returning(events.c.id, events.c.content_until)
)
_GIVE_UP = update(events).values(status=Status.FAILED, due_at=None, claimed_at=None)


class Attempt(NamedTuple):
    event: Record
    started_at: float
    duration_ms: int
    outcome: Outcome


def callbacks_with_due_times(conn: Connection, recipients: Collection[str]) -> dict[str, Record]:
    found = conn.execute(_CALLBACKS, {"ids": list(recipients)}) if recipients else ()
    return {callback.recipient: callback for callback in found}


def claim_events(conn: Connection, recipient: str, limit: int, max_bytes: int, now: float) -> Sequence[Record]:
    due = first_within(conn.execute(_DUE, {"recipient": recipient, "now": now, "limit": limit}).all(), max_bytes)
    cut_off = [(event.id, event.attempts, event.claimed_at) for event in due if event.claimed_at is not None]
    insert_many(conn, attempts, {"error": INTERRUPTED}, ATTEMPT_COLUMNS[:3], cut_off)
    if spent := [event.id for event in due if event.tries >= MAX_TRIES]:
        conn.execute(_GIVE_UP.where(events.c.id.in_(spent)))
    ids = [event.id for event in due if event.tries < MAX_TRIES]
    return conn.execute(_CLAIM, {"ids": ids, "now": now}).all() if ids else []


def record_attempts(conn: Connection, vault: Vault, made: Sequence[Attempt], now: float) -> None:
    """An attempt whose claim has been taken over is on record already, as interrupted."""
    alike: defaultdict[tuple[int, int, bool], dict[str, Attempt]] = defaultdict(dict)
    for attempt in made:
        alike[attempt.event.attempts, attempt.event.tries, attempt.outcome.error is None][attempt.event.id] = attempt
    rows = []
    for (number, tries, accepted), group in alike.items():
        status, next_at = _next_step(tries, accepted, now)
        values = {"ids": list(group), "attempt": number, "next_status": status, "next_at": next_at, "now": now}
        for event_id, content_until in conn.execute(_END_ATTEMPT, values):
            event, started_at, duration_ms, outcome = group[event_id]
            keeps_excerpt = not accepted and outcome.reply and content_until == event.content_until  # not erased since
            excerpt = vault.seal(outcome.excerpt.encode()) if keeps_excerpt else None
            rows.append((event_id, number, started_at, duration_ms, outcome.status, outcome.error, excerpt))
    insert_many(conn, attempts, {}, ATTEMPT_COLUMNS, rows)


def fail_pending(conn: Connection, recipient: str) -> None:
    conn.execute(_GIVE_UP.where(events.c.recipient == recipient, events.c.due_at.is_not(None)))


def _next_step(tries: int, accepted: bool, now: float) -> tuple[str, float | None]:
    if accepted:
        return Status.DELIVERED.value, None
    return (Status.PENDING.value, now + GAPS_SECONDS[tries - 1]) if tries < MAX_TRIES else (Status.FAILED.value, None)
