"""Transactions on SQLite or PostgreSQL. Each is a plain function of a connection, run whole on a thread."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
import structlog
from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, exc

from modelgate.errors import Outage
from modelgate.store.prepared import run_sql
from modelgate.store.sql import BULK_PLANS

P = ParamSpec("P")
T = TypeVar("T")

READERS = 6
POSTGRES_WRITERS = 6
TRIES = 3
INTERRUPT_PAUSE_SECONDS = 0.02
DEADLOCK_DETECTED = "40P01"
SQLITE_BUSY_SECONDS = 30
SQLITE_STATEMENTS_KEPT = 256
UNAVAILABLE = (exc.OperationalError, exc.InterfaceError, exc.InternalError)

log = structlog.get_logger()


class Database:
    def __init__(self, url: URL, stall_seconds: float) -> None:
        """`stall_seconds` bounds how long a frozen process may keep rows locked on PostgreSQL."""
        if url.get_backend_name() == "sqlite":
            # SQLite has one writer. Queueing for a thread is fairer than retrying on its lock.
            self._writers = _Connections(_sqlite_engine(url), 1, "BEGIN IMMEDIATE")
            self._readers = _Connections(_sqlite_engine(url), READERS, "BEGIN")
        else:
            writing = _postgres_engine(url, "READ COMMITTED")
            _on_connect(writing, f"SET idle_in_transaction_session_timeout = {int(stall_seconds * 1000)}; COMMIT")
            self._writers = _Connections(writing, POSTGRES_WRITERS)
            self._readers = _Connections(_postgres_engine(url, "REPEATABLE READ"), READERS)
        # Pages take turns at the writers, so that a short transaction never has a line of them before it.
        self.page_turns = asyncio.Semaphore(max(self._writers.count // 2, 1))
        self._listeners: defaultdict[str, list[asyncio.Event]] = defaultdict(list)

    async def read(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on one snapshot of the database. It runs again if the connection breaks."""
        return await self._run(self._readers, lambda conn: query(conn, *args, **kwargs))

    async def write(self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `change` and commit it durably. It may be rolled back and run again, so it must touch nothing else."""
        return await self._run(self._writers, lambda conn: change(conn, *args, **kwargs))

    def listen(self, topic: str, heard: asyncio.Event) -> None:
        """Set `heard` whenever this process commits a transaction that called `announce` with the topic."""
        self._listeners[topic].append(heard)

    async def close(self) -> None:
        """Writes get to end. Nobody waits for a read any more, and one such as the audit may have hours to go."""
        await asyncio.to_thread(self._readers.interrupt)
        for connections in self._writers, self._readers:
            await asyncio.to_thread(connections.close)

    async def _run(self, connections: "_Connections", work: Callable[[Connection], T]) -> T:
        try:
            loop = asyncio.get_running_loop()
            result, topics = await loop.run_in_executor(connections.threads, connections.transact, work)
        except UNAVAILABLE as error:
            log.error("database_unavailable", reason=str(error.orig).partition("\n")[0])
            raise Outage("database_unavailable", "The database is unavailable or full. Try again soon.") from error
        for topic in topics:
            for heard in self._listeners[topic]:
                heard.set()
        return result


def announce(conn: Connection, topic: str) -> None:
    conn.info["topics"].add(topic)


class _Connections:
    """Threads, and a connection kept open for each. A pool's checkout and ping cost as much as a short transaction."""

    def __init__(self, engine: Engine, count: int, begin: str | None = None) -> None:
        self.count = count
        self.threads = ThreadPoolExecutor(count, "db")
        self._engine = engine
        self._begin = begin
        self._idle: list[Connection] = []
        self._busy: set[Any] = set()  # the driver's connections
        self._interrupting = threading.Lock()  # none may be closed meanwhile

    def transact(self, work: Callable[[Connection], T], tries: int = TRIES) -> tuple[T, set[str]]:
        conn = self._take_idle() or self._engine.connect()
        is_committing = False
        try:
            with self._interruptible(conn), conn.begin():
                if self._begin:
                    run_sql(conn, self._begin)
                topics = conn.info["topics"] = set()
                result = work(conn)
                is_committing = True
            return result, topics
        except UNAVAILABLE as error:
            is_broken = conn.invalidated
            conn.close()
            if is_broken:
                self._close_idle()  # the server has restarted, most likely
            # Whether a broken commit took effect is not known.
            may_repeat = (is_broken and not is_committing) or getattr(error.orig, "sqlstate", None) == DEADLOCK_DETECTED
            if tries == 1 or not may_repeat:
                raise
        finally:
            if not conn.closed:
                self._idle.append(conn)
        return self.transact(work, tries - 1)

    def interrupt(self) -> None:
        """Again and again, as it takes effect only while a statement is running."""
        dialect = self._engine.dialect
        while self._busy:
            with self._interrupting, suppress(dialect.loaded_dbapi.Error):
                for driver in list(self._busy):
                    if dialect.name == "sqlite":
                        driver.interrupt()
                    else:
                        driver.cancel_safe(timeout=1)
            time.sleep(INTERRUPT_PAUSE_SECONDS)

    def close(self) -> None:
        self.threads.shutdown()
        self._close_idle()

    @contextmanager
    def _interruptible(self, conn: Connection) -> Iterator[None]:
        driver = conn.connection.dbapi_connection
        self._busy.add(driver)
        try:
            yield
        finally:
            with self._interrupting:
                self._busy.remove(driver)

    def _take_idle(self) -> Connection | None:
        """The one used last, whose caches are warm."""
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _close_idle(self) -> None:
        while conn := self._take_idle():
            conn.close()


def _engine(url: URL, **options: Any) -> Engine:
    return create_engine(
        url,
        poolclass=NullPool,
        hide_parameters=True,
        json_serializer=lambda value: msgspec.json.encode(value).decode(),
        json_deserializer=msgspec.json.decode,
        **options,
    )


def _sqlite_engine(url: URL) -> Engine:
    options = {"timeout": SQLITE_BUSY_SECONDS, "cached_statements": SQLITE_STATEMENTS_KEPT}
    engine = _engine(url, connect_args={"isolation_level": None, "check_same_thread": False, **options})
    # FULL syncs the log at each commit: a hold or a charge that was answered for survives a power cut.
    for pragma in "journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON":
        _on_connect(engine, f"PRAGMA {pragma}")
    return engine


def _postgres_engine(url: URL, isolation: str) -> Engine:
    engine = _engine(
        url.set(drivername="postgresql+psycopg"),
        isolation_level=isolation,
        connect_args={"connect_timeout": 5, "tcp_user_timeout": 30_000},
    )
    # A plan that must use what is off looks so costly that it would be compiled, which takes longer than running it.
    _on_connect(engine, "".join(f"SET {plan} = 0;" for plan in BULK_PLANS) + "SET jit = off; COMMIT")
    return engine


def _on_connect(engine: Engine, statement: str) -> None:
    event.listen(engine, "connect", lambda driver, _: driver.execute(statement))
