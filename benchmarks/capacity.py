"""What one item and one call cost in CPU and storage: the figures to size a deployment from."""

from functools import partial

from benchmarks import batch, live
from benchmarks.support.report import Figure

COSTS = {
    "cpu_us": ("gateway CPU", "µs"),
    "postgres_cpu_us": ("PostgreSQL's own CPU", "µs"),
    "audit_us": ("the audit's time", "µs"),
    "database_bytes": ("database", "bytes"),
    "log_bytes": ("write-ahead log", "bytes"),
    "blob_bytes": ("blobs", "bytes"),
}


def unit_costs(place, database, run):
    for unit, measure, case in (
        ("A batch item", batch.measure_ours, batch.NATIVE),
        ("A live call", live.measure_ours, live.CHAT),
    ):
        figures = measure(run, case, place)
        for name, (words, measured_in) in COSTS.items():
            if name in figures:
                yield Figure(f"{unit} on {database}: {words}", figures[name], measured_in)


ROWS = {
    "capacity": partial(unit_costs, "sqlite", "SQLite"),
    "capacity-postgres": partial(unit_costs, "postgres", "PostgreSQL"),
}
