"""Setting, reading and removing a recipient's callback."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, delete, select, update

from modelgate.callbacks.outbox import DELIVERY_TASK
from modelgate.callbacks.recipients import Recipient
from modelgate.callbacks.retention import SWEEP_SECONDS, SWEEP_TASK
from modelgate.callbacks.signing import OVERLAP_SECONDS, Secret, open_secrets, seal_secrets
from modelgate.callbacks.tables import callbacks
from modelgate.callbacks.thresholds import THRESHOLD_TASK
from modelgate.errors import NotFound
from modelgate.gateway import Gateway
from modelgate.store.sql import Record, upsert
from modelgate.store.tasks import schedule


def get_callback(conn: Connection, recipient: Recipient, lock: bool = False) -> Record:
    query = select(callbacks).where(callbacks.c.recipient == recipient.id)
    callback = conn.execute(query.with_for_update() if lock else query).first()
    if callback is None:
        raise NotFound("callback")
    return callback


def save_callback(
    conn: Connection, gate: Gateway, recipient: Recipient, settings: Mapping[str, Any]
) -> tuple[Record, str | None]:
    """The callback, and its secret if it is new. The URL must have passed the guard."""
    now, secret = gate.clock(), Secret.new()
    secrets = seal_secrets(gate.vault, [secret])
    new = upsert(conn, callbacks).values(
        **settings, **recipient._asdict(), recipient=recipient.id, secrets=secrets, created_at=now
    )
    saved = new.on_conflict_do_update(index_elements=["recipient"], set_=dict(settings))
    callback = conn.execute(saved.returning(callbacks)).one()
    # Both repeat from then on. A gateway that never had a callback is spared them.
    schedule(conn, THRESHOLD_TASK, [""], now + gate.config.callbacks.threshold_seconds)
    schedule(conn, SWEEP_TASK, [""], now + SWEEP_SECONDS)
    return callback, secret.text if callback.secrets == secrets else None


def rotate_secret(conn: Connection, gate: Gateway, recipient: Recipient, revoke_old: bool) -> tuple[Record, str]:
    now, secret = gate.clock(), Secret.new()
    callback = get_callback(conn, recipient, lock=True)
    old = [] if revoke_old else open_secrets(gate.vault, callback.secrets, now)
    secrets = [secret, *(Secret(each.text, each.until or now + OVERLAP_SECONDS) for each in old)]
    own = callbacks.c.recipient == recipient.id
    conn.execute(update(callbacks).where(own).values(secrets=seal_secrets(gate.vault, secrets)))
    return callback, secret.text


def remove_callback(conn: Connection, recipient: Recipient, now: float) -> None:
    """Its history stays. The courier fails the events that were still pending."""
    get_callback(conn, recipient, lock=True)
    conn.execute(delete(callbacks).where(callbacks.c.recipient == recipient.id))
    schedule(conn, DELIVERY_TASK, [recipient.id], now)
