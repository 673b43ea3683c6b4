"""Opens a gateway: its storage, brought up to date, and its connections to providers."""

import asyncio
import importlib.util
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from time import time

import aiohttp
from sqlalchemy import URL, Connection, exc, make_url

from modelgate.audit import start_auditing
from modelgate.catalog import Catalog
from modelgate.clock import Clock
from modelgate.errors import Outage
from modelgate.first_start import secret_key, set_up
from modelgate.gateway import BULK_STEPS, Gateway
from modelgate.inference.upkeep import start_sweeping_requests
from modelgate.metrics import Metrics
from modelgate.providers.capabilities import provider_profile
from modelgate.providers.live import LiveClient
from modelgate.providers.registry import make_adapter
from modelgate.providers.throttle import Throttles
from modelgate.settings import Config, Environment, SettingsError
from modelgate.store.blobs import Blobs
from modelgate.store.database import Database
from modelgate.store.migrate import migrate
from modelgate.store.receipts import start_sweeping
from modelgate.store.tasks import TaskQueue
from modelgate.store.vault import Vault
from modelgate.telemetry import open_tracer

DATABASE_PATIENCE_SECONDS = 15
MIN_STALL_SECONDS = 5


@asynccontextmanager
async def open_gateway(
    config: Config,
    environment: Environment,
    data: Path,
    clock: Clock = time,
    on_credentials: Callable[[dict[str, str]], None] = lambda made: None,
) -> AsyncIterator[Gateway]:
    url = _database_url(environment, data)
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        for private in "scratch", "blobs":
            (data / private).mkdir(mode=0o700, exist_ok=True)
        if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
            Path(url.database or "").touch(mode=0o600)
        old_key = environment.old_secret_key
        vault = Vault(secret_key(environment, data), old_key.get_secret_value() if old_key else None)
    except OSError as error:
        raise SettingsError(f"Cannot use the data folder {data}: {error}") from error
    blobs = Blobs(environment.blob_url or (data / "blobs").resolve().as_uri())

    def prepare(conn: Connection) -> tuple[str, dict[str, str]]:
        migrate(conn)
        start_sweeping(conn, clock())
        start_sweeping_requests(conn, clock())
        start_auditing(conn, clock())
        return set_up(conn, vault, environment, data, clock())

    async with AsyncExitStack() as stack:
        metrics, tracer = Metrics(), await stack.enter_async_context(open_tracer())
        db = Database(url, max(config.workers.lease_seconds, MIN_STALL_SECONDS))
        stack.push_async_callback(db.close)
        admin_token, made = await _when_database_answers(db, prepare)
        on_credentials(made)
        sessions = {
            name: await stack.enter_async_context(_provider_session(name, metrics)) for name in config.providers
        }
        providers = {name: p for name, p in config.providers.items() if provider_profile(p.kind).batch}
        yield Gateway(
            config=config,
            clock=clock,
            db=db,
            queue=TaskQueue(db, clock, config.workers.lease_seconds),
            blobs=blobs,
            vault=vault,
            admin_token=admin_token,
            catalog=Catalog(config),
            adapters={name: make_adapter(provider, sessions[name]) for name, provider in providers.items()},
            live={
                name: LiveClient(p, sessions[name], config.live.timeout_seconds) for name, p in config.providers.items()
            },
            throttles=Throttles(config.providers, clock),
            threads=stack.enter_context(ThreadPoolExecutor(2 * BULK_STEPS + 1, "bulk")),
            # A second step fills the waits for a database server. With SQLite the two would only slow each other down.
            large_steps=asyncio.Semaphore(1 if url.get_backend_name() == "sqlite" else BULK_STEPS),
            scratch=data / "scratch",
            metrics=metrics,
            tracer=tracer,
        )


def _provider_session(provider: str, metrics: Metrics) -> aiohttp.ClientSession:
    # Tenants share this session, so it keeps no cookies.
    return aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(),
        connector=aiohttp.TCPConnector(limit=0),
        middlewares=[metrics.counting_provider_calls(provider)],
    )


def _database_url(environment: Environment, data: Path) -> URL:
    if environment.database_url is None:
        return URL.create("sqlite", database=str(data / "modelgate.db"))
    try:
        url = make_url(environment.database_url)
    except (exc.ArgumentError, ValueError):
        raise SettingsError("MODELGATE_DATABASE_URL is not a URL. Use postgresql://user:password@host/name.") from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise SettingsError("MODELGATE_DATABASE_URL must be a postgresql:// URL, or name a SQLite file.")
    # Each node would otherwise make its own, and be unable to read what the others stored.
    shared = {"MODELGATE_BLOB_URL": environment.blob_url, "MODELGATE_SECRET_KEY": environment.secret_key}
    if missing := [name for name, value in shared.items() if not value]:
        raise SettingsError(f"With PostgreSQL, set {' and '.join(missing)} too, the same on every node.")
    if importlib.util.find_spec("psycopg") is None:
        raise SettingsError("PostgreSQL needs the extra `postgres` (or `all`) to be installed.")
    return url


async def _when_database_answers(
    db: Database, prepare: Callable[[Connection], tuple[str, dict[str, str]]]
) -> tuple[str, dict[str, str]]:
    """A database that is started together with the gateway may need a moment."""
    for _ in range(DATABASE_PATIENCE_SECONDS):
        try:
            return await db.write(prepare)
        except Outage as outage:
            cause = str(getattr(outage.__cause__, "orig", "")).partition("\n")[0]
            await asyncio.sleep(1)
    raise SettingsError(f"Cannot use the database: {cause}")
