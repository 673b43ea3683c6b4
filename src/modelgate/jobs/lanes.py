"""When a provider takes no more batches for a model, batches wait in its lane and go one at a time.

Waiting batches are parked, not polling: the lane's own task wakes one, and tenants take turns.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, bindparam, delete, func, select, update

from modelgate.alerts import raise_alert
from modelgate.clock import HOUR
from modelgate.gateway import Gateway
from modelgate.jobs.batches import wake_batches
from modelgate.jobs.states import BATCH_TASK, LANE_TASK, BatchState, Waiting
from modelgate.jobs.tables import batches, lanes
from modelgate.settings import JobSettings
from modelgate.store.prepared import Prepared
from modelgate.store.sql import Record, upsert
from modelgate.store.tasks import Lease, schedule

LANE_REASONS = (Waiting.PROVIDER_QUEUE_FULL, Waiting.PROVIDER_ACCOUNT, Waiting.PROVIDER_UNAVAILABLE)
FORGET_SECONDS = HOUR
MAX_RETRY_AFTER_SECONDS = 6 * HOUR

_LOCK_LANE = Prepared(select(lanes).where(lanes.c.id == bindparam("id")).with_for_update())


def backoff(settings: JobSettings, times: int) -> float:
    """The wait after so many failures in a row."""
    first = settings.retry_backoff_seconds
    wait: float = min(first * 2 ** min(max(times - 1, 0), 20), max(first, settings.poll_max_seconds))
    return max(wait, 0.01)


def block_lane(
    conn: Connection, gate: Gateway, batch: Record, why: Waiting, error: str, retry_after: float | None = None
) -> None:
    now = gate.clock()
    new = {"provider": batch.provider, "model": batch.model, "reason": why, "strikes": 0, "open_at": now, "served": {}}
    # An update that changes nothing, to lock the row whether or not it was there.
    first = upsert(conn, lanes).values(id=_lane_id(batch), **new)
    lane = conn.execute(first.on_conflict_do_update(index_elements=["id"], set_={"reason": why}).returning(lanes)).one()
    wait = max(backoff(gate.config.jobs, lane.strikes + 1), min(retry_after or 0, MAX_RETRY_AFTER_SECONDS))
    changes: dict[str, Any] = {"strikes": lane.strikes + 1, "open_at": now + wait, "turn": None}
    if why == Waiting.PROVIDER_QUEUE_FULL:
        changes["max_items"] = max(batch.size // 2, 1)
        if batch.size == 1:
            # It cannot shrink, and may never fit. It must not keep the turn from the others.
            changes["served"] = {**lane.served, batch.tenant_id: now}
    _change(conn, lane, **changes)
    schedule(conn, LANE_TASK, [lane.id], now + wait)
    if why == Waiting.PROVIDER_ACCOUNT:
        raise_alert(conn, why, batch.provider, f"The provider refuses the account's key or credit ({error}).", now)


def enter_lane(conn: Connection, batch: Record) -> Waiting | int | None:
    """Why the batch must wait; else how many items it may have, if the lane limits that."""
    lane = _lock(conn, _lane_id(batch))
    if lane is None:
        return None
    if lane.turn != batch.no:
        schedule(conn, LANE_TASK, [lane.id], lane.open_at)
        return Waiting(lane.reason)
    _change(conn, lane, turn=None)
    max_items: int | None = lane.max_items
    return max_items


def note_accepted(conn: Connection, gate: Gateway, batch: Record) -> None:
    """The provider is working on a batch, so the next may go at once, and be larger."""
    lane, now = _lock(conn, _lane_id(batch)), gate.clock()
    if lane is None:
        return
    if lane.reason != Waiting.PROVIDER_QUEUE_FULL:
        conn.execute(delete(lanes).where(lanes.c.id == lane.id))
        wake_batches(conn, now, _parked(lane))
        return
    max_items = min(2 * lane.max_items, gate.config.jobs.max_items)
    _change(conn, lane, strikes=0, open_at=now, max_items=max_items, served={**lane.served, batch.tenant_id: now})
    schedule(conn, LANE_TASK, [lane.id], now)


def note_ended(conn: Connection, batch: Record, now: float) -> None:
    """A batch has left the provider's queue, which makes room."""
    lane = _lock(conn, _lane_id(batch))
    if lane is not None and lane.reason == Waiting.PROVIDER_QUEUE_FULL:
        _change(conn, lane, open_at=now)
        schedule(conn, LANE_TASK, [lane.id], now)


async def give_turn(gate: Gateway, lease: Lease) -> float | None:
    """The lane's task."""

    def choose(conn: Connection) -> float | None:
        lane, now = _lock(conn, lease.ref), gate.clock()
        if lane is None:
            return None
        open_at: float = lane.open_at
        if now < open_at:
            return open_at
        oldest = select(batches.c.tenant_id, func.min(batches.c.no)).where(_parked(lane)).group_by(batches.c.tenant_id)
        waiting = [(lane.served.get(tenant_id, 0), number) for tenant_id, number in conn.execute(oldest)]
        if waiting:
            _, turn = min(waiting)
            open_at = now + backoff(gate.config.jobs, lane.strikes)
            _change(conn, lane, turn=turn, open_at=open_at)
            schedule(conn, BATCH_TASK, [str(turn)], now)
            return open_at
        if now < open_at + FORGET_SECONDS:
            return open_at + FORGET_SECONDS
        conn.execute(delete(lanes).where(lanes.c.id == lane.id))
        return None

    return await lease.write(choose)


def _lane_id(batch: Record) -> str:
    return f"{batch.provider}/{batch.model}"


def _parked(lane: Record) -> ColumnElement[bool]:
    here = and_(
        batches.c.state == BatchState.WAITING, batches.c.provider == lane.provider, batches.c.model == lane.model
    )
    return and_(here, ~batches.c.live, batches.c.waiting_reason.in_(LANE_REASONS))


def _lock(conn: Connection, lane_id: str) -> Record | None:
    return _LOCK_LANE.first(conn, id=lane_id)


def _change(conn: Connection, lane: Record, /, **changes: Any) -> None:
    conn.execute(update(lanes).where(lanes.c.id == lane.id).values(changes))
