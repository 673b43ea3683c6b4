"""Keeps large batches to a part of a worker's slots. They wait there for a turn at bulk work, and would fill all."""

from collections.abc import Awaitable, Callable

from modelgate.gateway import SMALL_STEP_ITEMS, Gateway
from modelgate.jobs.lanes import LANE_REASONS
from modelgate.jobs.states import BATCH_TASK, BatchState
from modelgate.jobs.step import stop_reason
from modelgate.room import Room
from modelgate.store.sql import Record
from modelgate.store.tasks import schedule

SLOTS = 24
# After this long a batch that was put off falls due anyway, and another worker may take it.
PAUSE_SECONDS = 5


class LargeBatches:
    def __init__(self, gate: Gateway) -> None:
        self._gate = gate
        self._slots = Room(SLOTS, assured=1)
        self._put_off: dict[int, None] = {}  # longest first

    async def run(self, job: Record, batch: Record, steps: Callable[[], Awaitable[float | None]]) -> float | None:
        """Take the batch's steps, or put them off. Returns when it is next due."""
        gate = self._gate
        if not _may_wait(job, batch, gate.clock()):
            return await steps()
        if not self._slots.is_open_to(job.tenant_id):
            self._put_off[batch.no] = None
            return gate.clock() + PAUSE_SECONDS
        self._put_off.pop(batch.no, None)
        with self._slots.taken(job.tenant_id, 1):
            due_at = await steps()
        if self._put_off:
            del self._put_off[number := next(iter(self._put_off))]
            await gate.db.write(schedule, BATCH_TASK, [str(number)], gate.clock())
        return due_at


def _may_wait(job: Record, batch: Record, now: float) -> bool:
    is_urgent = job.finish_by is not None or stop_reason(job, now)
    # Such a batch is woken for its lane's turn, and other tenants wait until it has taken that.
    has_turn = batch.state == BatchState.WAITING and batch.waiting_reason in LANE_REASONS
    return batch.size > SMALL_STEP_ITEMS and not (batch.live or is_urgent or has_turn)
