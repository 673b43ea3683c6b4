"""Every report, and every list that the console shows, on a large database; and the exports' speed and memory.

python -m benchmarks.reports --items 2000000 --calls 2000000 --jobs 10000

One tenant has all the work. It is spread over a year, 20 keys and 3 models, and half of the items are in one job.
"""

import argparse
import json
import statistics
import tempfile
import time
import urllib.request
from decimal import Decimal
from pathlib import Path

from benchmarks.support import processes
from benchmarks.support.history import DAYS, fill_history
from benchmarks.support.processes import ADMIN_TOKEN, call

TARGET_MS = 300
TRIES = 5
GROUPS = ("", "project", "group", "key", "customer", "provider", "model", "day", "kind", "job", "day,model,key")


def make_keys(gateway, owner):
    """Each key's secret and ids. The last has no work: the worst case for its lists."""

    def make(noun, **fields):
        return call(f"{gateway.url}/v1/{noun}", owner, "POST", {"name": noun, **fields})

    places = [{"customer_id": make("customers")["customer_id"]} for _ in range(4)]
    places += [{"project_id": make("projects")["project_id"]} for _ in range(4)]
    keys = [make("keys", **place) for place in places] + [make("keys") for _ in range(12)]
    idle = {
        "key": make("keys"),
        "project": make("keys", project_id=make("projects")["project_id"]),
        "customer": make("keys", customer_id=make("customers")["customer_id"]),
    }
    return keys, idle


def pages(owner, keys, idle, big_job):
    """Who asks, with which secret, for what."""
    month = time.strftime("%Y-%m", time.gmtime())
    customer, key = keys[0]["api_key"], keys[-1]["api_key"]
    for path in (
        *(f"usage?group_by={group}" for group in GROUPS),
        *("usage?group_by=job&order=cost", "usage?group_by=day&limit=1000", "usage/errors", f"statements/{month}"),
        *(
            "jobs",
            "jobs?status=running",
            "ledger",
            "ledger?kind=refund",
            "ledger?kind=batch.reconciled",
            f"ledger?job_id={big_job}",
        ),
        *(f"jobs/{big_job}/items?status={status}" for status in ("completed", "failed", "pending", "expired")),
        *(f"jobs/{big_job}/items", f"jobs/{big_job}/items?error_class=safety"),
    ):
        yield "owner", owner, path
    for path in "usage?group_by=model,day", f"statements/{month}", "jobs", "ledger":
        yield "customer", customer, path
    yield "owner", owner, "ledger?kind=batch.item.settled"
    for path in "ledger", "ledger?kind=credit", f"ledger?job_id={big_job}":
        yield "key", key, path
    for name, made in idle.items():
        yield f"idle {name}", made["api_key"], "ledger"
        yield f"idle {name}", made["api_key"], "jobs"
    for path in "usage?group_by=tenant,day", "usage?group_by=job", "usage/providers", "tenants/bench/ledger?kind=loss":
        yield "operator", ADMIN_TOKEN, f"admin/{path}"


def time_page(gateway, secret, path):
    """The median wait and the mean CPU, in milliseconds, after a first call."""
    call(f"{gateway.url}/v1/{path}", secret)
    waits, cpu = [], gateway.cpu_seconds()
    for _ in range(TRIES):
        started = time.perf_counter()
        call(f"{gateway.url}/v1/{path}", secret)
        waits.append(time.perf_counter() - started)
    return 1000 * statistics.median(waits), 1000 * (gateway.cpu_seconds() - cpu) / TRIES


def read_export(gateway, secret, by, form):
    """Its rows, and the sum of their costs."""
    url = f"{gateway.url}/v1/usage/export?by={by}&format={form}"
    with urllib.request.urlopen(urllib.request.Request(url, headers={"Authorization": f"Bearer {secret}"})) as reply:
        if form == "jsonl":
            costs = (json.loads(line)["cost"] for line in reply)
        else:
            column = next(reply).decode().split(",").index("cost" if form == "csv" else "BilledCost")
            costs = (line.split(b",")[column].decode() for line in reply)
        rows, cost = 0, Decimal(0)
        for each in costs:
            rows, cost = rows + 1, cost + Decimal(each)
    return rows, cost


def measure(folder, environment, options):
    with processes.gateway_server(folder, environment, role="api") as gateway:
        owner = processes.new_tenant(gateway)
        keys, idle = make_keys(gateway, owner)
        url = environment.get("MODELGATE_DATABASE_URL") or f"sqlite:///{next((folder / 'data').glob('*.db'))}"
        big_job = fill_history(url, "bench", keys, options.items, options.jobs, options.calls)
        print(f"{options.items:,} items in {options.jobs:,} jobs, and {options.calls:,} live calls, over {DAYS} days")
        slow = 0
        for who, secret, path in pages(owner, keys, idle, big_job):
            wait, cpu = time_page(gateway, secret, path)
            slow += wait > TARGET_MS
            print(f"{wait:6.0f} ms  {cpu:5.0f} ms CPU  {who:14} {path.replace(big_job, 'JOB')}", flush=True)
        print(f"{slow} over {TARGET_MS} ms. Peak memory so far: {gateway.peak_mib():.0f} MiB")
        spent = Decimal(1_000_000) - Decimal(call(f"{gateway.url}/v1/account", owner)["balance"])
        for by in "job", "item":
            for form in options.formats:
                cpu = gateway.cpu_seconds()
                rows, cost = read_export(gateway, owner, by, form)
                assert cost == spent, (cost, spent)
                each = 1e6 * (gateway.cpu_seconds() - cpu) / rows
                print(f"export by {by} as {form}: {rows:,} rows, {each:.1f} µs each, peak {gateway.peak_mib():.0f} MiB")
        audit = call(f"{gateway.url}/v1/admin/audit", ADMIN_TOKEN)
        assert audit["ok"], audit["problems"][:5]
        print("The exports add up to the ledger, and the audit is clean.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--items", type=int, default=2_000_000)
    parser.add_argument("--calls", type=int, default=2_000_000)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--formats", nargs="*", default=["csv", "jsonl", "focus"], help="of the exports")
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, processes.database_variables(Path(name), options.postgres) as variables:
        measure(Path(name), variables, options)


if __name__ == "__main__":
    main()
