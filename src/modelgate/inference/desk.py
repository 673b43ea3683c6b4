"""Shares commits between calls: whatever arrives during one commit goes into the next."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from sqlalchemy import Connection

from modelgate.errors import Outage
from modelgate.gateway import Gateway
from modelgate.inference.changes import Admit, Change, End, commit
from modelgate.inference.node import Node
from modelgate.inference.records import Request

MAX_CHANGES = 1000
END_TRIES = 5
CLOSING_SECONDS = 2

Waiting = tuple[Change, asyncio.Future[Request]]


class Desk:
    def __init__(self, gate: Gateway) -> None:
        self.gate = gate
        self.node = Node(gate.queue)
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Waiting] = []
        self._committing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the node's lease. On leaving, calls that were just stopped get a moment to give their holds back."""
        heartbeat = asyncio.create_task(self._keep_lease())
        try:
            yield
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSING_SECONDS):
                    while self.node.is_busy or self._committing:
                        await asyncio.sleep(0.01)
            heartbeat.cancel()

    def submit(self, change: Change) -> asyncio.Future[Request]:
        """The change's result, once it is durable."""
        result = self._loop.create_future()
        self._waiting.append((change, result))
        if self._committing is None:
            self._committing = self._loop.create_task(self._commit_all())
        return result

    async def end(self, end: End) -> Request:
        """A provider's answer is worth waiting out a short outage for. Ending a request twice does no harm."""
        for _ in range(END_TRIES - 1):
            try:
                return await self.submit(end)
            except Outage:
                await asyncio.sleep(1)
        return await self.submit(end)

    async def _commit_all(self) -> None:
        try:
            while self._waiting:
                taken, self._waiting = self._waiting[:MAX_CHANGES], self._waiting[MAX_CHANGES:]
                # A call that was stopped has left its node, so no lease would ever give its hold back.
                await self._commit([each for each in taken if not (each[1].cancelled() and isinstance(each[0], Admit))])
        finally:
            self._committing = None

    async def _commit(self, taken: Sequence[Waiting]) -> None:
        results: Sequence[Request | Exception]
        try:
            results = await self._write([change for change, _ in taken])
        except Exception as error:
            if len(taken) > 1 and not isinstance(error, Outage):
                # One change that the database refuses must not fail the others.
                for waiting in taken:
                    await self._commit([waiting])
                return
            results = [error] * len(taken)
        for (_, future), result in zip(taken, results, strict=True):
            if future.cancelled():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)

    async def _write(self, changes: list[Change]) -> list[Request | Exception]:
        names, now = self.node.due(), self.gate.clock()

        def transaction(conn: Connection) -> list[Request | Exception]:
            results = commit(conn, self.gate, changes) if changes else []
            self.node.renew(conn, names)
            return results

        results = await self.gate.db.write(transaction)
        self.node.renewed(names, now)
        return results

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(self.gate.queue.lease_seconds / 4)
            if self.node.due():
                with suppress(Outage):
                    await self._write([])
