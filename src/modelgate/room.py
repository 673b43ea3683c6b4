"""Something of which a process has only so much, shared between tenants."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class Room:
    def __init__(self, size: int, assured: float) -> None:
        """A tenant that has less than `assured` may take more even when it is full, so nobody can shut another out."""
        self._size = size
        self._assured = assured
        self._taken: Counter[str] = Counter()
        self._total = 0
        self._freed = asyncio.Event()

    def is_open_to(self, tenant_id: str) -> bool:
        return self._total < self._size or self._taken[tenant_id] < self._assured

    async def wait(self, tenant_id: str) -> None:
        while not self.is_open_to(tenant_id):
            self._freed.clear()
            await self._freed.wait()

    @contextmanager
    def taken(self, tenant_id: str, amount: int) -> Iterator[None]:
        self._taken[tenant_id] += amount
        self._total += amount
        try:
            yield
        finally:
            self._taken[tenant_id] -= amount
            self._total -= amount
            self._freed.set()
