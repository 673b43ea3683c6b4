"""A gateway's database and blobs, and what they have cost so far."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import psycopg

from benchmarks.support.processes import QUICK_POLLS, database_variables, gateway_server


@contextmanager
def scratch_folder(place="/dev/shm"):
    """In memory by default: the load and the providers stand for other machines, and must leave the disk alone."""
    with tempfile.TemporaryDirectory(prefix="modelgate-benchmark-", dir=place) as name:
        yield Path(name)


@contextmanager
def new_store(on_postgres):
    with scratch_folder(tempfile.gettempdir()) as folder, database_variables(folder, on_postgres) as variables:
        yield PostgresStore(folder, variables) if on_postgres else SqliteStore(folder, variables)


@dataclass(eq=False)
class Store:
    folder: Path
    variables: dict

    def gateway(self, provider_variables, settings=QUICK_POLLS):
        return gateway_server(self.folder, provider_variables | self.variables, settings)

    def totals(self):
        blobs = (path for path in self.folder.glob("**/blobs/**/*") if path.is_file())
        return {"blob_bytes": sum(path.stat().st_size for path in blobs), **self._database_totals()}

    def growth_since(self, totals, units):
        return {name: (now - totals[name]) / units for name, now in self.totals().items()}


class SqliteStore(Store):
    def _database_totals(self):
        used = (
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        with closing(sqlite3.connect(self.folder / "data/modelgate.db")) as conn:
            return {"database_bytes": conn.execute(used).fetchone()[0]}


class PostgresStore(Store):
    def _database_totals(self):
        with psycopg.connect(self.variables["MODELGATE_DATABASE_URL"]) as conn:
            size, log, folder = conn.execute(
                "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0',"
                " current_setting('data_directory')"
            ).fetchone()
        server = psutil.Process(int(Path(folder, "postmaster.pid").read_text().split()[0]))
        seconds = 0
        for process in *server.children(), server:
            with suppress(psutil.NoSuchProcess):  # the server's own times then include it
                times = process.cpu_times()
                seconds += times.user + times.system + times.children_user + times.children_system
        return {"database_bytes": size, "log_bytes": int(log), "postgres_cpu_us": seconds * 1e6}
