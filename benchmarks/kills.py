"""SIGKILLs real nodes at work, then checks every item against the sandbox's own records. Exits with 1 on a fault.

python -m benchmarks.kills            two workers and an API node on PostgreSQL and S3, with a database restart
python -m benchmarks.kills --sqlite   the same nodes and kills on one SQLite data folder
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from decimal import Decimal
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

from sqlalchemy import Text, cast, create_engine, func, select

from benchmarks.support import processes
from benchmarks.support.processes import ADMIN_TOKEN, MODELS, call
from modelgate.billing.tables import ledger
from modelgate.jobs.tables import batches, jobs
from modelgate.sandbox import answer_to
from modelgate.store.tasks import tasks
from tests.support.client import answer, chat, manifest
from tests.support.postgres import running_postgres
from tests.support.s3 import running_s3, s3_variables

LEASE_SECONDS = 3
PATIENCE_SECONDS = 300
AIM_SECONDS = 10
CREDIT = 1_000_000
KINDS = tuple(MODELS)
# `intake` is an API node at a draft. The rest are a worker at a batch; `collecting` is `open` with results ready.
STATES = ("intake", "waiting", "uploading", "creating", "confirming", "open", "collecting", "ending", "cleaning")
# These states need a fault to come about. After either, the items are still run exactly once.
FAULTS = {
    "confirming": {"operation": "create", "kind": "drop_reply"},
    "ending": {"operation": "upload", "kind": "error", "status": 400},
}


def settings(batch_items):
    text = f"{processes.QUICK_POLLS}retry_backoff_seconds = 0.1\nfind_grace_seconds = 5\n"
    text += f"[workers]\nlease_seconds = {LEASE_SECONDS}\n"
    for kind, model in MODELS.items():
        text += f'[providers.{kind}]\nkind = "{kind}"\nmax_batch_items = {batch_items}\n'
        text += f'[models.{kind}]\nprovider = "{kind}"\nmodel = "{model}"\nbatch_price = {{input = 1, output = 4}}\n'
    return text


def prompt(number):
    return f"Question {number}: " + "what became of the second parcel? " * (1 + number % 7)


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.05)
    return found


class Tenant:
    """A client that repeats each call, under one Idempotency-Key, until it has an answer."""

    def __init__(self, api):
        self.url = api.url
        self.key = processes.new_tenant(api, credit=str(CREDIT))
        self.jobs = {}
        self.repeats = 0

    def submit(self, numbers):
        name = f"from-{numbers.start}"
        job_id = self._post("/v1/jobs", name, b'{"endpoint": "chat.completions", "max_attempts": 10}')["job_id"]
        items = (chat(prompt(number), f"row-{number}", model=KINDS[number % len(KINDS)]) for number in numbers)
        self._post(f"/v1/jobs/{job_id}/items", name, manifest(items), "application/jsonl")
        self._post(f"/v1/jobs/{job_id}/submit", name, b"")
        self.jobs[job_id] = numbers
        return job_id

    def results(self, job_id):
        with self._open(f"/v1/jobs/{job_id}/results") as reply:
            return [json.loads(line) for line in reply]

    def _post(self, path, name, body, content_type="application/json"):
        def attempt():
            try:
                with self._open(path, body, {"Idempotency-Key": name, "Content-Type": content_type}) as reply:
                    return json.load(reply)
            except (OSError, HTTPException) as error:
                if isinstance(error, HTTPError) and error.status != 503:
                    raise RuntimeError(f"{path} answered {error.status}: {error.read()}") from None
                self.repeats += 1

        return wait_for(attempt, path)

    def _open(self, path, body=None, headers=None):
        headers = {"Authorization": f"Bearer {self.key}", **(headers or {})}
        return urllib.request.urlopen(urllib.request.Request(self.url + path, body, headers), timeout=PATIENCE_SECONDS)


class Watcher:
    """Reads the database from outside, to aim each kill and to see what it hit."""

    def __init__(self, url):
        self.engine = create_engine(url, isolation_level="AUTOCOMMIT", pool_pre_ping=True)

    def rows(self, query):
        with self.engine.connect() as conn:
            return conn.execute(query).all()

    def count(self, table, *conditions):
        return self.rows(select(func.count()).select_from(table).where(*conditions))[0][0]

    def at_work(self):
        """Each live lease, with the state of what it is for."""
        query = (
            select(tasks.c.ref, tasks.c.fence, tasks.c.due_at, jobs.c.status, batches.c.state, batches.c.progress)
            .outerjoin(jobs, (tasks.c.kind == "job") & (jobs.c.id == tasks.c.ref))
            .outerjoin(batches, (tasks.c.kind == "batch") & (cast(batches.c.no, Text) == tasks.c.ref))
            .where(tasks.c.kind.in_(("job", "batch")), tasks.c.fence.is_not(None), tasks.c.due_at > time.time())
        )
        leases = {}
        for *lease, status, state, progress in self.rows(query):
            if state == "open" and progress and progress["phase"] == "ended":
                state = "collecting"
            leases[tuple(lease)] = "intake" if status in ("hidden", "draft") else state
        return leases

    def open_jobs(self, *conditions):
        return self.count(jobs, jobs.c.completed_at.is_(None), *conditions)


class Run:
    def __init__(self, stack, folder, options):
        self.options, self.folder, self.random = options, folder, random.Random(options.seed)
        self.kills, self.hits, self.restarts = 0, Counter(), 0
        self.sandbox = stack.enter_context(processes.sandbox_server(folder, record_work=True, batch_seconds=0.5))
        variables = processes.provider_variables(self.sandbox)
        self.postgres, url = None, f"sqlite:///{folder}/data/modelgate.db"
        if not options.sqlite:
            self.postgres, s3 = stack.enter_context(running_postgres(durable=True)), stack.enter_context(running_s3())
            url = self.postgres.url("postgres").replace("postgresql:", "postgresql+psycopg:")
            storage = {"DATABASE_URL": url, "BLOB_URL": s3.new_bucket(), "SECRET_KEY": "a long random string"}
            variables |= s3_variables(s3.port) | {f"MODELGATE_{name}": value for name, value in storage.items()}
        # About two batches for each provider in each job.
        config = settings(max(options.items // options.kills // 6, 1))
        self.api, *self.workers = (
            stack.enter_context(processes.gateway_server(folder, variables, config, role, processes.CORES))
            for role in ("api", "worker", "worker")
        )
        self.tenant, self.watcher = Tenant(self.api), Watcher(url)
        self.client = stack.enter_context(ThreadPoolExecutor(1))

    def strike(self):
        """One job for each try at a kill. A try can miss, so each job is a share of the items that are left."""
        sent, items, kills = 0, self.options.items, self.options.kills
        while sent < items and (to_go := max(kills - self.kills, len(self.unhit()), self.owes_restart())):
            size = min(max((items - sent) // (to_go + 3), len(KINDS)), items - sent)
            wait_for(lambda: all(node.is_ready() for node in (self.api, *self.workers)), "the nodes to start")
            is_restart = self.owes_restart() and self.kills >= kills // 2
            aim = "collecting" if is_restart else min(STATES, key=lambda x: self.hits[x] + 2 * self.random.random())
            if aim in FAULTS:
                call(
                    f"{self.sandbox.url}/sandbox/{self.random.choice(('openai', 'gemini'))}/faults",
                    "",
                    "POST",
                    FAULTS[aim],
                )
            known = self.watcher.at_work()  # these may be left from an earlier kill, so they are no target
            submitting = self.client.submit(self.tenant.submit, range(sent, sent + size))
            sent += size
            if self.sights(aim, submitting, known):
                if is_restart:
                    self.restart_database()
                else:
                    self.kill(self.api if aim == "intake" else self.random.choice(self.workers), known)
            submitting.result()
        if sent < items:
            self.tenant.submit(range(sent, items))
        wait_for(lambda: not self.watcher.open_jobs(), "the jobs to end")
        wait_for(lambda: not self.watcher.count(batches, batches.c.state != "closed"), "the clean-up")

    def unhit(self):
        return [state for state in STATES if not self.hits[state]]

    def owes_restart(self):
        return bool(self.postgres and not self.restarts)

    def sights(self, aim, submitting, known):
        """Wait for a random moment at which a node is in that state. False if the job passes by first."""
        deadline = time.monotonic() + AIM_SECONDS
        while time.monotonic() < deadline:
            for _ in range(20):
                states = [state for lease, state in self.watcher.at_work().items() if lease not in known]
                if aim in states and self.random.random() < 0.4:
                    return True
                time.sleep(0.002)
            if submitting.done() and (aim == "intake" or not self.watcher.open_jobs(jobs.c.id == submitting.result())):
                break
        return False

    def kill(self, node, known):
        node.kill()
        held, had_open_work = self.watcher.at_work(), self.watcher.open_jobs()
        node.start(wait=False)
        # A living node renews its leases three times in their length. Those that stand still were this one's.
        time.sleep(LEASE_SECONDS / 2)
        hit = {held[lease] for lease in held.keys() & self.watcher.at_work().keys() - known.keys()} & set(STATES)
        self.kills += bool(had_open_work)
        self.hits.update(hit)
        print(f"kill {self.kills}: {'the API node' if node is self.api else 'a worker'}", *sorted(hit), flush=True)

    def restart_database(self):
        self.postgres.stop()
        time.sleep(1)
        self.postgres.start()
        self.restarts += 1
        print("PostgreSQL stopped without a checkpoint, and started again", flush=True)

    def faults(self):
        """What is counted, and how often it went wrong."""
        tenant, items = self.tenant, self.options.items
        records = call(f"{self.sandbox.url}/sandbox", "").values()
        runs, costs = Counter(), {}
        for kind in KINDS:
            for work in call(f"{self.sandbox.url}/sandbox/{kind}/work", ""):
                runs[work["prompt"]] += 1
                costs[work["prompt"]] = Decimal(work["usage"]["input"] + 4 * work["usage"]["output"]) / 10**6
        right = lines = misbilled = 0
        for job_id, numbers in tenant.jobs.items():
            results = tenant.results(job_id)
            lines += len(results)
            for number, result in zip(numbers, results, strict=False):
                is_answered = (result["custom_id"], result["status"]) == (f"row-{number}", "completed")
                right += is_answered and answer(result) == answer_to(prompt(number))
                misbilled += Decimal(result["cost"]) != costs.get(prompt(number))
        account = call(f"{self.api.url}/v1/account", tenant.key)
        charges = self.watcher.count(ledger, ledger.c.kind == "batch.item.settled")
        logged = [line for log in self.folder.glob("gateway-*.log") for line in log.read_text().splitlines()]
        return {
            "items lost or wrongly answered": items - right,
            "results beyond one an item": lines - items,
            "jobs beyond those submitted": self.watcher.count(jobs) - len(tenant.jobs),
            "items billed other than by the provider's usage": misbilled,
            "charges in the ledger beyond one an item": charges - items,
            "USD billed beyond the provider's usage": CREDIT - Decimal(account["balance"]) - sum(costs.values()),
            "USD still held": Decimal(account["held"]),
            "items run more than once": sum(count > 1 for count in runs.values()),
            "items in provider batches beyond once": sum(b["size"] for x in records for b in x["batches"]) - items,
            "files left at providers": sum(len(each["files"]) for each in records),
            "problems in the audit": len(call(f"{self.api.url}/v1/admin/audit", ADMIN_TOKEN)["problems"]),
            "unexpected exceptions in the logs": sum('"exception":' in line or "Traceback" in line for line in logged),
            "kills short of the number asked for": max(self.options.kills - self.kills, 0),
            "states that no kill hit": len(self.unhit()),
            "database restarts missed": int(self.owes_restart()),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--items", type=int, default=200_000)
    parser.add_argument("--kills", type=int, default=100, help="more follow while a state has not been hit")
    parser.add_argument("--sqlite", action="store_true")
    parser.add_argument("--seed", type=int, default=0, help="for the aims; the timing differs in every run")
    options = parser.parse_args()
    folder, started = Path(tempfile.mkdtemp(prefix="modelgate-kills-")), time.monotonic()
    print(f"The logs are in {folder}, and stay there unless the run passes.")
    with ExitStack() as stack:
        run = Run(stack, folder, options)
        run.strike()
        faults = run.faults()
    print(f"{options.items:,} items in {len(run.tenant.jobs)} jobs, in {time.monotonic() - started:.0f} s")
    print(f"kills with work open: {run.kills}; database restarts: {run.restarts}; calls repeated: {run.tenant.repeats}")
    print("kills that cut into each state:", ", ".join(f"{state} {run.hits[state]}" for state in STATES))
    for name, count in faults.items():
        print(f"  {name}: {count or 0}")
    if any(faults.values()):
        sys.exit("FAILED")
    shutil.rmtree(folder)
    print("PASSED")


if __name__ == "__main__":
    main()
