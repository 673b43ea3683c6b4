"""Events with their attempts, and sending by hand."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends
from pydantic import Field
from sqlalchemy import Connection

from modelgate.api.callbacks import Identify, for_keys_and_operator
from modelgate.api.context import Gate, Once, Paged
from modelgate.api.fields import Page
from modelgate.callbacks import history
from modelgate.callbacks.outbox import Status
from modelgate.callbacks.recipients import Recipient
from modelgate.callbacks.retention import body_of, has_content
from modelgate.gateway import Gateway
from modelgate.store.sql import Record
from modelgate.views import Output, ShownTime


class Attempt(Output):
    attempt: int
    started_at: ShownTime
    duration_ms: int | None
    response_status: int | None
    error: str | None = Field(description="Null if the receiver accepted.")
    response_excerpt: str | None = Field(description="The start of a reply that did not accept.")


class Event(Output):
    event_id: str
    event: str
    occurred_at: str
    data: dict[str, Any]
    status: Status
    next_attempt_at: ShownTime | None = Field(description="Null while one is under way, and after the last.")
    attempts: list[Attempt]


def _add_routes(router: APIRouter, identify: Identify) -> None:
    @router.get("/events")
    async def list_events(
        gate: Gate,
        recipient: Annotated[Recipient, Depends(identify)],
        paging: Paged,
        event: str | None = None,
        status: Status | None = None,
    ) -> Page[Event]:
        """Newest first. A page of large events is shorter than `limit`."""

        def page(conn: Connection) -> Page[Event]:
            only = {"kind": event, "status": status}
            rows, has_more = history.list_events(conn, recipient, only, paging.after, paging.limit)
            return Page(data=_views(conn, gate, rows), next=rows[-1].id if has_more else None)

        return await gate.db.read(page)

    @router.get("/events/{event_id}")
    async def get_event(gate: Gate, recipient: Annotated[Recipient, Depends(identify)], event_id: str) -> Event:
        return await gate.db.read(lambda conn: _views(conn, gate, [history.find_event(conn, recipient, event_id)])[0])

    @router.post("/events/{event_id}/replay", response_model=Event)
    async def replay_event(
        gate: Gate, recipient: Annotated[Recipient, Depends(identify)], once: Once, event_id: str
    ) -> Any:
        """Sends the same id and body again, on a new schedule of six attempts. The reply leaves content out."""
        return await once.write(
            lambda conn: _queued(conn, gate, history.replay(conn, recipient, event_id, gate.clock()))
        )

    @router.post("/callback/test", response_model=Event)
    async def send_test_event(gate: Gate, recipient: Annotated[Recipient, Depends(identify)], once: Once) -> Any:
        """Queues a `callback.test` event, whichever events the callback has chosen."""
        return await once.write(lambda conn: _queued(conn, gate, history.send_test(conn, recipient, gate.clock())))


def _queued(conn: Connection, gate: Gateway, event: Record) -> Event:
    # This reply may be remembered for its Idempotency-Key, where erasing would not reach.
    return _view(gate, event, history.attempts_of(conn, [event])[event.id], shows_content=False)


def _views(conn: Connection, gate: Gateway, rows: Sequence[Record]) -> list[Event]:
    made = history.attempts_of(conn, rows)
    return [_view(gate, event, made[event.id], shows_content=True) for event in rows]


def _view(gate: Gateway, event: Record, made: Sequence[Record], shows_content: bool) -> Event:
    now = gate.clock()
    shows_excerpts = event.content_until is None or (shows_content and has_content(event, now))
    attempts = []
    for attempt in made:
        excerpt = gate.vault.open(attempt.response_excerpt) if attempt.response_excerpt and shows_excerpts else None
        attempts.append(Attempt(**{**attempt._mapping, "response_excerpt": excerpt}))
    return Event(
        **msgspec.json.decode(body_of(event, gate.vault, now) if shows_content else event.body),
        status=event.status,
        next_attempt_at=None if event.claimed_at else event.due_at,
        attempts=attempts,
    )


routers = for_keys_and_operator(_add_routes)
