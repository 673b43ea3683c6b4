"""Background work as rows, each with a due time and a fenced lease.

A claimed row's `due_at` is the end of its lease, so the work of a process that died falls due again by itself.
"""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import (
    ClauseElement,
    Column,
    ColumnElement,
    Connection,
    Index,
    Integer,
    Subquery,
    Table,
    and_,
    bindparam,
    case,
    delete,
    func,
    literal,
    select,
    true,
    tuple_,
    update,
)

from modelgate.clock import Clock
from modelgate.errors import Outage
from modelgate.store.database import Database, announce
from modelgate.store.prepared import Prepared
from modelgate.store.rows import Insert, OverRows
from modelgate.store.schema import Moment, Name, metadata

P = ParamSpec("P")
T = TypeVar("T")

tasks = Table(
    "tasks",
    metadata,
    Column("kind", Name, primary_key=True),
    Column("ref", Name, primary_key=True),
    Column("due_at", Moment, nullable=False),
    Column("fence", Name),  # set while leased, and new at each claim
    Column("wanted_at", Moment),  # a call to `schedule` that came while it was leased
    Column("failures", Integer, nullable=False, default=0),
    Index(None, "kind", "due_at"),
)

_IS_OURS = and_(*(tasks.c[name] == bindparam(f"our_{name}") for name in ("kind", "ref", "fence")))
_LOCK_OURS = Prepared(select(tasks.c.wanted_at).where(_IS_OURS).with_for_update())
_FIND_OURS = Prepared(select(tasks.c.ref).where(_IS_OURS))
_CHANGE_OURS = Prepared(update(tasks).where(_IS_OURS).returning(tasks.c.ref))
_DELETE_OURS = Prepared(delete(tasks).where(_IS_OURS))


class LeaseLost(Exception):
    """Another worker has taken this task over. Nothing of the transaction was kept."""


@asynccontextmanager
async def if_lease_lost(
    undo: Callable[P, Awaitable[None]], /, *args: P.args, **kwargs: P.kwargs
) -> AsyncIterator[None]:
    """No fence reaches outside the database, and the successor may have tidied up already: undo what was done there."""
    try:
        yield
    except LeaseLost:
        await undo(*args, **kwargs)
        raise


def schedule(conn: Connection, kind: str, refs: Iterable[str], due_at: float) -> None:
    """See that each task runs at `due_at` or sooner. One that is running now runs again afterwards."""
    if rows := [(ref,) for ref in dict.fromkeys(refs)]:
        _SCHEDULE(conn, rows, of_kind=kind, due=due_at)
        announce(conn, kind)


def _scheduling(given: Subquery, insert: Insert) -> ClauseElement:
    rows = select(bindparam("of_kind", type_=Name), given.c.ref, bindparam("due", type_=Moment), literal(0))
    new = insert(tasks).from_select(["kind", "ref", "due_at", "failures"], rows.where(true()))
    leased, due_at = tasks.c.fence.is_not(None), new.excluded.due_at
    sooner = {
        "due_at": case((leased | (tasks.c.due_at < due_at), tasks.c.due_at), else_=due_at),
        "wanted_at": case((~leased | (tasks.c.wanted_at < due_at), tasks.c.wanted_at), else_=due_at),
    }
    return new.on_conflict_do_update(index_elements=["kind", "ref"], set_=sooner)


_SCHEDULE = OverRows([tasks.c.ref], _scheduling)


def take_over(conn: Connection, kind: str, ref: str, now: float) -> None:
    """Break the task's lease, so that whoever is running it can write no more, and make it due."""
    conn.execute(update(tasks).where(tasks.c.kind == kind, tasks.c.ref == ref).values(fence=None))
    schedule(conn, kind, [ref], now)


@dataclass(frozen=True)
class Lease:
    queue: "TaskQueue"
    kind: str
    ref: str
    fence: str
    failures: int

    async def write(self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Commit `change` only if the lease is still ours, and renew it."""

        def fenced(conn: Connection) -> T:
            result = change(conn, *args, **kwargs)
            # Checked last, as task rows come last in the lock order. The row then stays locked until the commit.
            if not _CHANGE_OURS(conn, **self._ours, due_at=self.queue.lease_end()):
                raise LeaseLost
            return result

        try:
            return await self.queue.db.write(fenced)
        except (LeaseLost, Outage):
            raise
        except Exception as error:
            # A change that trips over a successor's work fails before it comes to the fence.
            if await self.queue.db.read(_FIND_OURS, **self._ours):
                raise
            raise LeaseLost from error

    async def write_page(
        self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`write`, for a change of up to a page of rows."""
        async with self.queue.db.page_turns:
            return await self.write(change, *args, **kwargs)

    def release(self, conn: Connection, due_at: float | None, failed: bool = False) -> None:
        """Give the task back, to run again at `due_at`; with None it is done."""
        row = _LOCK_OURS.first(conn, **self._ours)
        if row is None:
            return
        if times := [moment for moment in (due_at, row.wanted_at) if moment is not None]:
            failures = self.failures + 1 if failed else 0
            _CHANGE_OURS(conn, **self._ours, due_at=min(times), fence=None, wanted_at=None, failures=failures)
            announce(conn, self.kind)
        else:
            _DELETE_OURS(conn, **self._ours)

    @property
    def _ours(self) -> dict[str, str]:
        return {"our_kind": self.kind, "our_ref": self.ref, "our_fence": self.fence}


@dataclass(frozen=True)
class TaskQueue:
    db: Database
    clock: Clock
    lease_seconds: float

    def lease_end(self) -> float:
        return self.clock() + self.lease_seconds

    def claim_due(self, conn: Connection, kinds: Collection[str], limit: int) -> list[Lease]:
        """Kind by kind, since one claim over several would sort all that is due. The longest due goes first."""
        leases: list[Lease] = []
        for due_at, kind in _first_due(conn, kinds):
            if due_at <= self.clock() and len(leases) < limit:
                leases += self._claim(conn, _CLAIM_DUE, of_kind=kind, most=limit - len(leases))
        return leases

    def claim(self, conn: Connection, kind: str, ref: str) -> Lease | None:
        """Lease one task whether or not it is due; None if someone else holds it."""
        return next(iter(self._claim(conn, _CLAIM_ONE, of_kind=kind, named=ref, most=1)), None)

    def renew(self, conn: Connection, leases: Collection[Lease]) -> None:
        held = tuple_(tasks.c.kind, tasks.c.ref, tasks.c.fence).in_([(x.kind, x.ref, x.fence) for x in leases])
        conn.execute(update(tasks).where(_unlocked(len(leases), held)).values(due_at=self.lease_end()))

    def next_due(self, conn: Connection, kinds: Collection[str]) -> float | None:
        return next((due_at for due_at, _ in _first_due(conn, kinds)), None)

    def _claim(self, conn: Connection, statement: Prepared, **which: Any) -> list[Lease]:
        fence = secrets.token_hex(6)
        claimed = statement(conn, **which, now=self.clock(), fence=fence, due_at=self.lease_end(), wanted_at=None)
        return [Lease(self, kind, ref, fence, failures) for kind, ref, failures in sorted(claimed)]


def _first_due(conn: Connection, kinds: Collection[str]) -> list[tuple[float, str]]:
    firsts = zip(_first_due_of(tuple(kinds)).one(conn), kinds, strict=True)
    return sorted((due_at, kind) for due_at, kind in firsts if due_at is not None)


@cache
def _first_due_of(kinds: tuple[str, ...]) -> Prepared:
    """One minimum for each kind is one look at the index; a minimum over all of them would read every row."""
    firsts = (select(func.min(tasks.c.due_at)).where(tasks.c.kind == kind).label(kind) for kind in kinds)
    return Prepared(select(*firsts))


def _unlocked(limit: int | ColumnElement[int], *conditions: ColumnElement[bool]) -> ColumnElement[Any]:
    """The longest-due matching rows that no other transaction has locked."""
    rows = select(tasks.c.kind, tasks.c.ref).where(*conditions).order_by(tasks.c.due_at, tasks.c.ref)
    # Materialised, or PostgreSQL may run the limited query once for each row and so pass the limit.
    chosen = rows.limit(limit).with_for_update(skip_locked=True).cte("chosen", nesting=True).prefix_with("MATERIALIZED")
    return tuple_(tasks.c.kind, tasks.c.ref).in_(select(chosen.c.kind, chosen.c.ref))


def _claiming(*conditions: ColumnElement[bool]) -> Prepared:
    chosen = _unlocked(bindparam("most", type_=Integer), tasks.c.kind == bindparam("of_kind"), *conditions)
    return Prepared(update(tasks).where(chosen).returning(tasks.c.kind, tasks.c.ref, tasks.c.failures))


_IS_DUE = tasks.c.due_at <= bindparam("now")
_CLAIM_DUE = _claiming(_IS_DUE)
_CLAIM_ONE = _claiming(tasks.c.ref == bindparam("named"), tasks.c.fence.is_(None) | _IS_DUE)
