"""Delivers events, apart from all other work.

A process leases a recipient's task for as long as it has attempts under way there, so each receiver has its own
bounded share of connections, however many nodes run. One transaction at a time records whatever has ended and claims
what may start, for all recipients together: delivery never has more than one place in the queue of writers.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import structlog
from sqlalchemy import Connection, bindparam, select

from modelgate.callbacks.claims import Attempt, callbacks_with_due_times, claim_events, fail_pending, record_attempts
from modelgate.callbacks.guard import Guard
from modelgate.callbacks.outbox import DELIVERY_TASK
from modelgate.callbacks.retention import body_of
from modelgate.callbacks.sender import DEADLINE_SECONDS, Outcome, Sender, open_sender
from modelgate.callbacks.signing import Secret, open_secrets, signed_headers
from modelgate.errors import Outage
from modelgate.gateway import Gateway
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease, tasks
from modelgate.store.worker import IDLE_SECONDS, keeping_alive, look_until

# A receiver's window is how many attempts it may have at once. It widens as the receiver accepts, and narrows as it
# fails, so one that hangs ties up little.
FIRST_WINDOW = 4
MAX_WINDOW = 128
WINDOW_BYTES = 2_000_000
# Each leased recipient may always have one attempt. More than that only while the process has fewer than this in all.
SHARED_ATTEMPTS = 1000
MAX_RECIPIENTS = 2000
# Keeps a round's transaction short.
NEW_RECIPIENTS_PER_ROUND = 50
# Lets attempts gather, so that more of them share the next commit.
ROUND_PAUSE_SECONDS = 0.005

_DUE_RECIPIENT = select(tasks.c.ref).where(tasks.c.kind == DELIVERY_TASK, tasks.c.due_at <= bindparam("now")).limit(1)

log = structlog.get_logger()


@dataclass
class _Line:
    """A leased recipient."""

    lease: Lease
    since: float
    window: int = FIRST_WINDOW
    sending: dict[asyncio.Task[None], int] = field(default_factory=dict)  # each attempt's bytes


class _Room(NamedTuple):
    """A line as a transaction sees it."""

    lease: Lease
    attempts: int = FIRST_WINDOW
    size: int = WINDOW_BYTES
    is_idle: bool = True


class _Load(NamedTuple):
    """A recipient that stays leased, and the events claimed for it."""

    lease: Lease
    callback: Record | None
    events: Sequence[Record]


class Courier:
    def __init__(self, gate: Gateway, sender: Sender) -> None:
        self._gate = gate
        self._sender = sender
        self._lines: dict[str, _Line] = {}
        self._leases: set[Lease] = set()
        self._ended: list[Attempt] = []
        self._is_stopping = False
        self._drained = asyncio.Event()
        self._look_again = asyncio.Event()
        gate.db.listen(DELIVERY_TASK, self._look_again)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Deliver in the background. On leaving, attempts get a moment to end; the rest count as interrupted."""
        async with keeping_alive(self._gate.queue, self._leases):
            looking = asyncio.create_task(look_until(self._drained, self._look, self._look_again))
            try:
                yield
            finally:
                self._is_stopping = True
                self._look_again.set()
                await asyncio.wait([looking], timeout=self._gate.config.workers.shutdown_seconds)
                for task in looking, *self._sending():
                    task.cancel()
                if self._leases:
                    with suppress(Outage):
                        await self._gate.db.write(_hand_back, dict.fromkeys(self._leases, self._gate.clock()))

    async def deliver_due(self) -> None:
        """Make every attempt that is due, and return when all are on record."""
        while await self.take_round() or self._lines:
            if sending := self._sending():
                await asyncio.wait(sending, return_when=asyncio.FIRST_COMPLETED)

    async def take_round(self) -> bool:
        """Record the attempts that have ended, and start those that may. False if there was nothing to do."""
        gate, rooms = self._gate, self._rooms()
        new = 0 if self._is_stopping else min(MAX_RECIPIENTS - len(rooms), NEW_RECIPIENTS_PER_ROUND)
        ended, shared = self._ended[:], SHARED_ATTEMPTS - len(self._sending())
        with_room = [room.lease.ref for room in rooms if min(room.attempts, room.size, shared) > 0]
        has_news = ended or any(room.is_idle for room in rooms)
        if not (has_news or await gate.db.read(_is_any_due, with_room, new, gate.clock())):
            return False
        loads = await gate.db.write(_round, gate, ended, rooms, new, shared)
        del self._ended[: len(ended)]
        self._lines = {ref: self._lines.get(ref) or _Line(load.lease, gate.clock()) for ref, load in loads.items()}
        self._leases.clear()
        self._leases.update(load.lease for load in loads.values())
        for ref, (lease, callback, claimed) in loads.items():
            line = self._lines[ref]
            line.lease = lease
            if callback and claimed:
                secrets = open_secrets(gate.vault, callback.secrets, gate.clock())
                for event in claimed:
                    line.sending[asyncio.create_task(self._attempt(line, callback.url, secrets, event))] = event.size
        return True

    async def _look(self) -> float:
        if self._is_stopping and not self._lines:
            self._drained.set()
        elif await self.take_round():
            await asyncio.sleep(ROUND_PAUSE_SECONDS)
            return 0
        return IDLE_SECONDS

    def _sending(self) -> list[asyncio.Task[None]]:
        return [task for line in self._lines.values() for task in line.sending]

    def _rooms(self) -> list[_Room]:
        # Where others may be waiting for a place, a recipient that has had its turn drains and queues behind them.
        turns_since = self._gate.clock() - DEADLINE_SECONDS if len(self._lines) >= MAX_RECIPIENTS else 0
        return [
            _Room(
                line.lease,
                0 if self._is_stopping or line.since < turns_since else line.window - len(line.sending),
                WINDOW_BYTES - sum(line.sending.values()),
                is_idle=not line.sending,
            )
            for line in self._lines.values()
        ]

    async def _attempt(self, line: _Line, url: str, secrets: Sequence[Secret], event: Record) -> None:
        now, started = self._gate.clock(), time.perf_counter()
        try:
            body = body_of(event, self._gate.vault, now)
            outcome = await self._sender.post(url, signed_headers(event.id, body, secrets, now), body)
        except Exception:
            log.exception("delivery_failed", event_id=event.id)
            outcome = Outcome(error="The gateway could not make this attempt. Its log has more.")
        line.window = max(line.window // 2, FIRST_WINDOW) if outcome.error else min(line.window + 1, MAX_WINDOW)
        del line.sending[cast(asyncio.Task[None], asyncio.current_task())]
        self._ended.append(Attempt(event, now, round((time.perf_counter() - started) * 1000), outcome))
        self._look_again.set()


@asynccontextmanager
async def delivering(gate: Gateway) -> AsyncIterator[None]:
    async with open_sender(Guard(gate.config.callbacks.allow_hosts)) as sender, Courier(gate, sender).running():
        yield


def _is_any_due(conn: Connection, with_room: Sequence[str], new: int, now: float) -> bool:
    if new and _is_anyone_waiting(conn, now):
        return True
    found = callbacks_with_due_times(conn, with_room).values()
    return any(callback.due_at is not None and callback.due_at <= now for callback in found)


def _is_anyone_waiting(conn: Connection, now: float) -> bool:
    """Much cheaper than a claim that finds nothing."""
    return conn.scalar(_DUE_RECIPIENT, {"now": now}) is not None


def _round(
    conn: Connection, gate: Gateway, ended: Sequence[Attempt], rooms: Sequence[_Room], new: int, shared: int
) -> Mapping[str, _Load]:
    now = gate.clock()
    record_attempts(conn, gate.vault, ended, now)
    loads = _serve(conn, rooms, shared, now)
    # Last, because it never waits for a lock, and so cannot deadlock with a transaction that stores events.
    leases = gate.queue.claim_due(conn, [DELIVERY_TASK], new) if new and _is_anyone_waiting(conn, now) else []
    shared -= sum(len(load.events) for load in loads.values())
    # After a stall, a lease may be one of our own that ran out.
    again = {lease.ref: loads[lease.ref]._replace(lease=lease) for lease in leases if lease.ref in loads}
    return loads | again | _serve(conn, [_Room(lease) for lease in leases if lease.ref not in loads], shared, now)


def _serve(conn: Connection, rooms: Sequence[_Room], shared: int, now: float) -> dict[str, _Load]:
    """Claim events where there is room, and give back the lease of each recipient that is left idle."""
    found = callbacks_with_due_times(conn, [room.lease.ref for room in rooms if room.attempts > 0 or room.is_idle])
    loads, idle = {}, {}
    for lease, attempts, size, is_idle in rooms:
        callback, limit = found.get(lease.ref), min(attempts, max(shared, is_idle))
        due_at = callback.due_at if callback else None
        is_due = due_at is not None and due_at <= now
        claimed = claim_events(conn, lease.ref, limit, size, now) if is_due and limit > 0 else []
        shared -= len(claimed)
        if claimed or not is_idle:
            loads[lease.ref] = _Load(lease, callback, claimed)
        else:
            idle[lease] = None if due_at is None else max(due_at, now)
            if callback is None:
                fail_pending(conn, lease.ref)
    _hand_back(conn, idle)
    return loads


def _hand_back(conn: Connection, due_times: Mapping[Lease, float | None]) -> None:
    for lease in sorted(due_times, key=lambda lease: lease.ref):
        lease.release(conn, due_times[lease])
