"""This process's claim on the requests that it is running: a task row that it keeps from falling due."""

import secrets
from collections import Counter
from collections.abc import Collection

from sqlalchemy import Connection

from modelgate.store.rows import saving
from modelgate.store.tasks import TaskQueue, tasks

NODE_TASK = "request_node"

# Clearing the fence also stops a worker that had just begun to clear up after this node.
_renew = saving(tasks, ("due_at", "fence"))


class Node:
    def __init__(self, queue: TaskQueue) -> None:
        self._queue = queue
        self._name = secrets.token_hex(6)
        self._running: Counter[str] = Counter()
        self._renewed_at: dict[str, float] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def enter(self, name: str | None = None) -> str:
        """Begin a piece of work, and return the name that its rows must carry."""
        name = name or self._name
        self._running[name] += 1
        return name

    def leave(self, name: str, in_doubt: bool) -> None:
        """Work that may have left a row running costs the node its name. The lease then runs out, as if it had died."""
        self._running[name] -= 1
        if not self._running[name]:
            del self._running[name]
        if in_doubt and name == self._name:
            self._name = secrets.token_hex(6)

    def due(self) -> list[str]:
        """The names whose lease needs renewing."""
        since = self._queue.clock() - self._queue.lease_seconds / 4
        return [name for name in self._running if self._renewed_at.get(name, since) <= since]

    def renew(self, conn: Connection, names: Collection[str]) -> None:
        if names:
            _renew(conn, [(NODE_TASK, name, self._queue.lease_end(), None, None, 0) for name in names])

    def renewed(self, names: Collection[str], moment: float) -> None:
        if names:
            kept = {name: at for name, at in self._renewed_at.items() if name in self._running}
            self._renewed_at = kept | dict.fromkeys(names, moment)
