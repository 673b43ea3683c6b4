"""Runs due tasks, and keeps their leases alive while they run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress

import structlog

from modelgate.errors import Outage
from modelgate.store.tasks import Lease, LeaseLost, TaskQueue

# Does one step of a task, and returns when the next is due, or None if the task is done.
Step = Callable[[Lease], Awaitable[float | None]]

# How soon work that another process scheduled is noticed.
IDLE_SECONDS = 0.25
MAX_FAILURE_PAUSE_SECONDS = 60
# A call that runs steps itself, with `run_now`, leaves any more than this to the workers.
MAX_STEPS_IN_CALL = 20

log = structlog.get_logger()


class Worker:
    def __init__(
        self, queue: TaskQueue, steps: Mapping[str, Step], slots: int, lasting: Callable[[], int] = int
    ) -> None:
        """`lasting` counts the running steps that may take hours. They are bounded elsewhere, and take no slot."""
        self._queue = queue
        self._steps = steps
        self._slots = slots
        self._lasting = lasting
        self._running: dict[Lease, asyncio.Task[None]] = {}
        self._look_again = asyncio.Event()
        for kind in steps:
            queue.db.listen(kind, self._look_again)

    @asynccontextmanager
    async def running(self, shutdown_seconds: float) -> AsyncIterator[None]:
        """Work in the background. On leaving, running steps get so long to end; the rest are handed back."""
        async with keeping_alive(self._queue, self._running):
            stopping = asyncio.Event()
            claiming = asyncio.create_task(look_until(stopping, self._start_due_steps, self._look_again))
            try:
                yield
            finally:
                # Cancelled in the middle of a claim, it would leave tasks leased that nobody runs.
                stopping.set()
                self._look_again.set()
                await claiming
                if self._running:
                    _, unfinished = await asyncio.wait(self._running.values(), timeout=shutdown_seconds)
                    for step in unfinished:
                        step.cancel()
                    await asyncio.gather(*unfinished, return_exceptions=True)

    async def run_next(self) -> bool:
        """Run the step that has been due longest; False if none is."""
        leases = await self._queue.db.write(self._queue.claim_due, self._steps, 1)
        for lease in leases:
            await self._run(lease)
        return bool(leases)

    async def run_now(self, kind: str, ref: str) -> None:
        """Run one step of a task here, unless another worker is at it."""
        if lease := await self._queue.db.write(self._queue.claim, kind, ref):
            async with keeping_alive(self._queue, [lease]):
                await self._run(lease)

    async def _start_due_steps(self) -> float:
        """Returns how long to wait before looking again."""
        queue = self._queue
        free = max(self._slots + self._lasting() - len(self._running), 0)
        due_at = await queue.db.read(queue.next_due, self._steps) if free else None
        if due_at is None:
            return IDLE_SECONDS
        if due_at > queue.clock():
            return min(due_at - queue.clock(), IDLE_SECONDS)
        leases = await queue.db.write(queue.claim_due, self._steps, free)
        for lease in leases:
            self._running[lease] = asyncio.create_task(self._run_in_slot(lease))
        return 0 if leases else IDLE_SECONDS

    async def _run_in_slot(self, lease: Lease) -> None:
        try:
            await self._run(lease)
        finally:
            del self._running[lease]
            self._look_again.set()

    async def _run(self, lease: Lease) -> None:
        with structlog.contextvars.bound_contextvars(task=f"{lease.kind}:{lease.ref}"):
            try:
                due_at = await self._steps[lease.kind](lease)
            except LeaseLost:
                log.warning("lease_lost")
            except asyncio.CancelledError:
                await self._release(lease, self._queue.clock())
                raise
            except Exception as error:
                reason = _outside_cause(error)
                log.error("step_failed", failures=lease.failures + 1, reason=reason, exc_info=not reason)
                pause = min(2 ** min(lease.failures, 10), MAX_FAILURE_PAUSE_SECONDS)
                await self._release(lease, self._queue.clock() + pause, failed=True)
            else:
                await self._release(lease, due_at)

    async def _release(self, lease: Lease, due_at: float | None, failed: bool = False) -> None:
        # Without a database the lease runs out instead, to the same effect.
        with suppress(Outage):
            await asyncio.shield(self._queue.db.write(lease.release, due_at, failed))


def _outside_cause(error: Exception) -> str | None:
    """What the operator must mend, such as a full disk. None for a fault of our own."""
    if isinstance(error, Outage):
        return error.code
    return error.strerror if isinstance(error, OSError) else None


async def look_until(done: asyncio.Event, look: Callable[[], Awaitable[float]], look_again: asyncio.Event) -> None:
    """Call `look` again after the pause that it returns, or as soon as `look_again` is set."""
    while not done.is_set():
        look_again.clear()
        try:
            pause = await look()
        except Outage:
            pause = 1
        except Exception:
            log.exception("claim_failed")
            pause = 1
        with suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await look_again.wait()


@asynccontextmanager
async def keeping_alive(queue: TaskQueue, leases: Collection[Lease]) -> AsyncIterator[None]:
    """Renew whichever leases the collection holds, until the block ends."""

    async def renew() -> None:
        while True:
            await asyncio.sleep(queue.lease_seconds / 3)
            if leases:
                with suppress(Outage):
                    await queue.db.write(queue.renew, list(leases))

    heartbeat = asyncio.create_task(renew())
    try:
        yield
    finally:
        heartbeat.cancel()
