"""Transactions on SQLite or PostgreSQL. Each is a plain function of a connection, run whole on a thread."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
import structlog
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc

from modelgate.errors import Outage

P = ParamSpec("P")
T = TypeVar("T")

READERS = 6
POSTGRES_WRITERS = 6
DEADLOCK_TRIES = 3
DEADLOCK_DETECTED = "40P01"
SQLITE_BUSY_SECONDS = 30

log = structlog.get_logger()


class Database:
    def __init__(self, url: URL, stall_seconds: float) -> None:
        """`stall_seconds` bounds how long a frozen process may keep rows locked on PostgreSQL."""
        if url.get_backend_name() == "sqlite":
            # SQLite has one writer. Queueing for a thread is fairer than retrying on its lock.
            writers = 1
            self._writing = _sqlite_engine(url, "BEGIN IMMEDIATE", writers)
            self._reading = _sqlite_engine(url, "BEGIN", READERS)
        else:
            writers = POSTGRES_WRITERS
            self._writing = _postgres_engine(url, "READ COMMITTED", writers)
            self._reading = _postgres_engine(url, "REPEATABLE READ", READERS)
            _on_connect(self._writing, f"SET idle_in_transaction_session_timeout = {int(stall_seconds * 1000)}; COMMIT")
        self._writers = ThreadPoolExecutor(writers, "db-write")
        self._readers = ThreadPoolExecutor(READERS, "db-read")
        self._listeners: defaultdict[str, list[asyncio.Event]] = defaultdict(list)

    async def read(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on one snapshot of the database."""
        return await self._run(self._readers, self._reading, lambda conn: query(conn, *args, **kwargs))

    async def write(self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `change` and commit it durably. It may run again after a deadlock, so it must touch nothing else."""
        return await self._run(self._writers, self._writing, lambda conn: change(conn, *args, **kwargs))

    def listen(self, topic: str, heard: asyncio.Event) -> None:
        """Set `heard` whenever this process commits a transaction that called `announce` with the topic."""
        self._listeners[topic].append(heard)

    async def close(self) -> None:
        for threads, engine in (self._writers, self._writing), (self._readers, self._reading):
            await asyncio.to_thread(threads.shutdown)
            engine.dispose()

    async def _run(self, threads: ThreadPoolExecutor, engine: Engine, work: Callable[[Connection], T]) -> T:
        try:
            result, topics = await asyncio.get_running_loop().run_in_executor(threads, _transact, engine, work)
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError) as error:
            log.error("database_unavailable", reason=str(error.orig).partition("\n")[0])
            raise Outage("database_unavailable", "The database is unavailable or full. Try again soon.") from error
        for topic in topics:
            for heard in self._listeners[topic]:
                heard.set()
        return result


def announce(conn: Connection, topic: str) -> None:
    conn.info["topics"].add(topic)


def _transact(engine: Engine, work: Callable[[Connection], T], tries: int = DEADLOCK_TRIES) -> tuple[T, set[str]]:
    try:
        with engine.begin() as conn:
            topics = conn.info["topics"] = set()
            return work(conn), topics
    except exc.OperationalError as error:
        if tries > 1 and getattr(error.orig, "sqlstate", None) == DEADLOCK_DETECTED:
            return _transact(engine, work, tries - 1)
        raise


def _engine(url: URL, connections: int, **options: Any) -> Engine:
    return create_engine(
        url,
        pool_size=connections,
        pool_use_lifo=True,
        hide_parameters=True,
        json_serializer=lambda value: msgspec.json.encode(value).decode(),
        json_deserializer=msgspec.json.decode,
        **options,
    )


def _sqlite_engine(url: URL, begin: str, connections: int) -> Engine:
    engine = _engine(url, connections, connect_args={"isolation_level": None, "timeout": SQLITE_BUSY_SECONDS})
    # FULL syncs the log at each commit: a hold or a charge that was answered for survives a power cut.
    for pragma in "journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON":
        _on_connect(engine, f"PRAGMA {pragma}")
    event.listen(engine, "begin", lambda conn: conn.exec_driver_sql(begin))
    return engine


def _postgres_engine(url: URL, isolation: str, connections: int) -> Engine:
    return _engine(
        url.set(drivername="postgresql+psycopg"),
        connections,
        isolation_level=isolation,
        pool_pre_ping=True,
        connect_args={"connect_timeout": 5, "tcp_user_timeout": 30_000},
    )


def _on_connect(engine: Engine, statement: str) -> None:
    event.listen(engine, "connect", lambda driver, _: driver.execute(statement))
