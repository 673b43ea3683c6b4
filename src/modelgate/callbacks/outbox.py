"""Stores events, in the transaction of the change that they report. Call it late: it locks task rows."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select
from ulid import ULID

from modelgate.accounts.access import Owner
from modelgate.accounts.tables import tenants
from modelgate.callbacks.recipients import REQUEST_COMPLETED, Recipient, recipients_of, wants
from modelgate.callbacks.tables import callbacks, contents, events
from modelgate.clock import DAY, rfc3339
from modelgate.store.rows import insert_many
from modelgate.store.sql import Record
from modelgate.store.tasks import schedule
from modelgate.store.vault import Vault

# One for each recipient with pending events.
DELIVERY_TASK = "deliver_events"

HISTORY_SECONDS = 30 * DAY
METADATA_CONTENT_SECONDS = DAY

_CALLBACKS = (
    select(
        callbacks.c.tenant_id, callbacks.c.customer_id, callbacks.c.events, tenants.c.storage, tenants.c.retention_days
    )
    .outerjoin(tenants, tenants.c.id == callbacks.c.tenant_id)
    .where(callbacks.c.recipient.in_(bindparam("recipients")))
)


class Status(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Content(NamedTuple):
    """Fields that may hold or quote prompts and answers. Until they are erased, they replace those of `data`."""

    fields: Mapping[str, Any]
    until: float
    vault: Vault


class Event(NamedTuple):
    recipient: Recipient
    kind: str
    data: Mapping[str, Any]
    work_id: str | None = None
    content: Content | None = None


class EndedRequest(NamedTuple):
    request_id: str
    owner: Owner
    status: str
    response_status: int | None = None
    response: bytes | None = None  # valid JSON, which is sent as it is
    error: Mapping[str, Any] | None = None  # its `message` counts as content


def subscribers(conn: Connection, kind: str, among: Iterable[Recipient]) -> dict[Recipient, Record]:
    """Those whose callback wants this kind of event, each with its tenant's storage policy."""
    found = conn.execute(_CALLBACKS, {"recipients": [recipient.id for recipient in set(among)]})
    return {Recipient(row.tenant_id, row.customer_id): row for row in found if wants(row, kind)}


def enqueue(conn: Connection, new: Sequence[Event], now: float) -> list[str]:
    """Store events for `subscribers`, and return their ids. Each body is written once, here."""
    occurred_at, rows, sealed = rfc3339(now), [], []
    for recipient, kind, data, work_id, content in new:
        event_id = str(ULID())
        envelope = {"event_id": event_id, "event": kind, "occurred_at": occurred_at, "data": data}
        body = full_body = msgspec.json.encode(envelope)
        until = content.until if content else None
        if content:
            full_body = msgspec.json.encode({**envelope, "data": {**data, **content.fields}})
            sealed.append((event_id, content.vault.seal(full_body)))
        delete_at = max(now + HISTORY_SECONDS, until or 0)
        rows.append((event_id, recipient.id, kind, work_id, body, until, len(full_body), delete_at))
    insert_many(conn, contents, {}, ("event_id", "full_body"), sealed)
    columns = ("id", "recipient", "kind", "work_id", "body", "content_until", "size", "delete_at")
    insert_many(conn, events, {"status": Status.PENDING.value, "due_at": now, "attempts": 0, "tries": 0}, columns, rows)
    # In order, as the courier locks them, so that the two cannot deadlock.
    schedule(conn, DELIVERY_TASK, sorted({event.recipient.id for event in new}), now)
    return [row[0] for row in rows]


def report_requests(conn: Connection, vault: Vault, ended: Sequence[EndedRequest], now: float) -> None:
    """Store `request.completed` for any number of async requests. With no subscriber it costs one indexed read."""
    accounts = {(request.owner.tenant_id, request.owner.customer_id) for request in ended}
    listening = subscribers(conn, REQUEST_COMPLETED, (to for account in accounts for to in recipients_of(*account)))
    if listening:
        new = [
            _request_event(request, recipient, listening[recipient], vault, now)
            for request in ended
            for recipient in recipients_of(request.owner.tenant_id, request.owner.customer_id)
            if recipient in listening
        ]
        enqueue(conn, new, now)


def _request_event(request: EndedRequest, recipient: Recipient, policy: Record, vault: Vault, now: float) -> Event:
    data: dict[str, Any] = {
        "request_id": request.request_id,
        "status": request.status,
        "response_status": request.response_status,
        "response": None,
        "key_id": request.owner.key_id,
        "project_id": request.owner.project_id,
        "customer_id": request.owner.customer_id,
    }
    fields: dict[str, Any] = {}
    if request.error is not None:
        data["error"] = {**request.error, "message": None}
        fields["error"] = request.error
    kept_seconds = policy.retention_days * DAY
    if policy.storage == "metadata":
        kept_seconds = min(kept_seconds, METADATA_CONTENT_SECONDS)
    elif request.response:
        fields["response"] = msgspec.Raw(request.response)
    content = Content(fields, now + kept_seconds, vault) if fields and kept_seconds else None
    return Event(recipient, REQUEST_COMPLETED, data, request.request_id, content)
