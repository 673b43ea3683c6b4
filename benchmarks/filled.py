"""The batch and live rows again, on the database that the large jobs have filled."""

from functools import cache, partial

from benchmarks import batch, batch_live, live
from benchmarks.support.bills import usage_of
from benchmarks.support.processes import ADMIN_TOKEN


def _count_items(store):
    with store.gateway({}) as gateway:
        usage = usage_of(gateway, ADMIN_TOKEN)
    return usage["counts"]["completed"] if usage else 0


@cache
def fill(run):
    """Runs the large jobs, unless this run or an earlier one has. Returns how many items the database holds."""
    cases = batch.MILLION, batch.TWO_GB
    if (items := _count_items(run.large_store)) >= sum(run.sizes.count(case.items) for case in cases):
        return items
    for case in cases:
        batch.measure_ours(run, case, "large")
    return _count_items(run.large_store)


def on_filled(row, run):
    items = fill(run)
    for figure in row(run, "large"):
        figure.work += f" (after {items:,} items)"
        yield figure


_LIVE = {name: row for name, row in (live.ROWS | batch_live.ROWS).items() if name != "chat-postgres"}
_AGAIN = {"batch": batch.ROWS["batch"]} | _LIVE
ROWS = {f"filled-{name}": partial(on_filled, row) for name, row in _AGAIN.items()}
