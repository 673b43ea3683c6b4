"""Each API call and each worker step runs as a process that can die, freeze or lose its storage at any boundary.

The boundaries are put around the gateway's database, blob store and adapters, from outside.
"""

import asyncio
from collections import defaultdict
from contextlib import aclosing, asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from inspect import isasyncgen, iscoroutine

from modelgate.errors import Outage
from modelgate.providers.base import Order, ProviderError, Undecided

CRASH, FREEZE, OUTAGE = MISHAPS = ("crash", "freeze", "outage")

_current = ContextVar("process", default=None)
_throttles = []
# In place of a semaphore. Each real process has its own, so a frozen one blocks nobody.
NO_WAIT = nullcontext()


class Crash(BaseException):
    """Not an Exception, so that no handler in the gateway can answer it."""


class Process:
    """`fate` takes a boundary's name and returns a mishap or None. A process has one mishap at most."""

    def __init__(self, work, fate, note):
        self.mishap = None
        self.result = None
        self._fate = fate
        self._note = note
        self._stopped = asyncio.Event()
        self._thawed = asyncio.Event()
        self._task = asyncio.create_task(self._live(work))

    @property
    def is_frozen(self):
        return not self._task.done()

    async def run(self):
        """Until it ends or freezes. Only one process runs at a time, which is what makes a run repeatable."""
        await self._stopped.wait()
        self._stopped.clear()
        if self._task.done():
            self._task.result()

    async def thaw(self):
        self._thawed.set()
        await self.run()

    async def kill(self):
        self.mishap = CRASH
        await self.thaw()

    async def reach(self, boundary):
        if self.mishap == CRASH:
            raise Crash  # from a `finally`, which a dead process would never have run
        mishap = None if self.mishap else self._fate(boundary)
        if mishap == OUTAGE and "provider" in boundary:
            mishap = None  # the sandbox has its own faults
        if mishap:
            self.mishap = mishap
            self._note(f"! {mishap} {boundary}", counted=f"{mishap} {boundary.partition(':')[0]}")
        if mishap == OUTAGE:
            raise Outage("storage_unavailable", "The simulation cut this call off.")
        if mishap == FREEZE:
            self._stopped.set()
            await self._thawed.wait()
        if self.mishap == CRASH:
            raise Crash

    @asynccontextmanager
    async def crossing(self, what):
        while any(throttle.running for throttle in _throttles):
            await asyncio.sleep(0.001)
        await self.reach(f"before {what}")
        try:
            yield
        except Exception as error:
            self._note(f"    {what} -> {type(error).__name__}")
            await self.reach(f"after {what}")
            raise
        self._note(f"    {what}")
        await self.reach(f"after {what}")

    async def _live(self, work):
        _current.set(self)
        try:
            self.result = await work()
        except Crash:
            pass
        finally:
            self._stopped.set()


@asynccontextmanager
async def crossing(what):
    if process := _current.get():
        async with process.crossing(what):
            yield
    else:
        yield


@contextmanager
def calls_end_first(throttles):
    """A job's live calls run beside its step. A boundary waits for them, so that no mishap depends on their timing."""
    _throttles.extend(throttles.values())
    try:
        yield
    finally:
        _throttles.clear()


class Wrapper:
    def __init__(self, real):
        self._real = real

    def __getattr__(self, name):
        return getattr(self._real, name)


class WatchedDatabase(Wrapper):
    page_turns = NO_WAIT

    async def write(self, change, /, *args, **kwargs):
        name = _name_of(change)
        if name == "renew":
            return None  # heartbeats follow the real clock
        async with crossing(f"commit: {name}"):
            return await self._real.write(change, *args, **kwargs)

    def listen(self, topic, heard):
        """No worker runs by itself."""


class WatchedBlobs(Wrapper):
    def __getattr__(self, name):
        method = getattr(self._real, name)

        async def watched(*args, **kwargs):
            async with crossing(f"blob: {name}"):
                return await method(*args, **kwargs)

        return watched


class WatchedAdapter(Wrapper):
    """Also keeps what the checks need to know of each call, by the batch's tag or id."""

    def __init__(self, real, clock, before_sending):
        super().__init__(real)
        self._clock = clock
        self._before_sending = before_sending
        self.failed_at = defaultdict(list)
        self.created_after_freeze = set()
        self.created = set()  # those whose create was answered

    def __getattr__(self, name):
        method = getattr(self._real, name)

        def watched(*args):
            started = method(*args)
            if iscoroutine(started):
                return self._call(name, args[0], started)
            return self._stream(name, args[0], started) if isasyncgen(started) else started

        return watched

    async def _call(self, name, subject, call):
        try:
            async with self._crossing(name, subject):
                if name in ("upload", "create"):
                    was_frozen = _current.get().mishap == FREEZE
                    if was_frozen and name == "create":
                        self.created_after_freeze.add(subject.tag)
                    await self._before_sending(subject, was_frozen)
                result = await call
                if name == "create":
                    self.created.add(subject.tag)
                return result
        finally:
            call.close()

    async def _stream(self, name, subject, chunks):
        async with self._crossing(name, subject), aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    @asynccontextmanager
    async def _crossing(self, name, subject):
        async with crossing(f"provider {name}"):
            try:
                yield
            except (ProviderError, Undecided):
                self.failed_at[subject.tag if isinstance(subject, Order) else subject].append(self._clock())
                raise


def _name_of(change):
    """For the trace. A lease wraps the change that it is given."""
    cells = dict(zip(change.__code__.co_freevars, change.__closure__ or (), strict=True))
    return _name_of(cells["change"].cell_contents) if "change" in cells else change.__name__.strip("_<>")
