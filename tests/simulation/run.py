"""One run: what its users were told, the moves that it is made of, and what must hold after each move."""

import traceback
from collections import Counter
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from random import Random
from unittest.mock import patch

import structlog
from sqlalchemy import func, select

from modelgate.accounts.tables import tenants
from modelgate.billing.tables import ledger
from modelgate.clock import DAY
from modelgate.errors import Outage
from modelgate.jobs.batches import PAGE_ITEMS
from modelgate.jobs.states import ACTIVE, BATCH_TASK, ENDED, JOB_TASK, LANE_TASK
from modelgate.jobs.tables import batches, jobs
from modelgate.money import UNITS_PER_USD
from modelgate.store.sql import total
from tests.simulation.processes import Process
from tests.simulation.stage import DirectClient

# Every item may answer with at least 100 tokens, at 4 USD a million.
LEAST_HOLD = 100 * 4 * UNITS_PER_USD // 10**6
STATUS_ORDER = ("hidden", "draft", "queued", "running", "finalizing", "cancel_requested")
COUNTS = ("completed", "failed", "expired", "cancelled", "settled")
MAX_STEPS = 1500

_JOBS = select(jobs.c["id", "tenant_id", "status", "appending", "delete_at", "erased_at", *COUNTS]).order_by(jobs.c.no)
_WENT_LIVE = select(batches.c.no).where(batches.c.verdict["code"].as_string() == "went_live")


@dataclass
class Tenant:
    name: str
    settings: dict
    credited: Decimal = Decimal(0)
    keys: list = field(default_factory=list)  # the owner's comes first
    replies: list = field(default_factory=list)


@dataclass
class Key:
    tenant: Tenant
    client: DirectClient
    customer_markup: str | None = None


@dataclass
class Job:
    """A job as its user knows it, from the gateway's replies alone."""

    id: str
    key: Key
    items: dict  # by custom_id; a retry job has some of these
    retry_of: "Job | None" = None
    accepted: int | None = None  # how many items the reply to its submit counted

    @property
    def original(self):
        return self.retry_of.original if self.retry_of else self

    @property
    def path(self):
        return f"/v1/jobs/{self.id}"


class Run:
    def __init__(self, stage, seed):
        self.stage = stage
        self.seed = seed
        self.random = Random(seed)
        self.fate = lambda boundary: None
        self.tenants = []
        self.jobs = {}
        self.frozen = []
        self.forgotten = set()  # the ids of batches that their provider has denied at some time
        self.went_live = set()  # the numbers of batches that were given up for a deadline
        self.seen = {}  # each job's row, as of the last move
        self.trace = []
        self.exercised = Counter()
        self.problems = []
        self._serial = 0

    @asynccontextmanager
    async def staged(self, settings, page_items=PAGE_ITEMS):
        processors = [structlog.contextvars.merge_contextvars, structlog.processors.format_exc_info]
        with (
            structlog.testing.capture_logs(processors) as self.logs,
            patch("modelgate.jobs.batches.PAGE_ITEMS", page_items),
            patch("modelgate.jobs.live_calls.PAGE_ITEMS", page_items),
        ):
            async with self.stage.set(self.seed, settings, self._require_hold):
                self.gate, self.clock, self.sandbox = self.stage.gate, self.stage.clock, self.stage.sandbox
                self._started_at = self.clock()
                self.note(f"settings {settings}, pages of {page_items} items")
                try:
                    yield
                except Exception:
                    self.fail("simulation", traceback.format_exc())
                for process in self.frozen:
                    await process.kill()

    def note(self, text, counted=None):
        self.trace.append(f"{self.clock() - self._started_at:>9.0f}s {text}")
        if counted:
            self.exercised[counted] += 1

    def fail(self, check, problem):
        self.problems.append(f"{check}: {problem}")
        self.note(f"PROBLEM {self.problems[-1]}")

    def next_number(self):
        self._serial += 1
        return self._serial

    async def rows(self, query):
        return await self.gate.db.read(lambda conn: conn.execute(query).all())

    async def add_tenant(self, name, credit, **settings):
        self.note(f"tenant {name} with {credit} USD {settings}")
        made = await self.stage.admin.post("/v1/admin/tenants", {"id": name, **settings})
        await self.stage.admin.post(f"/v1/admin/tenants/{name}/credits", {"amount": credit})
        self.tenants.append(Tenant(name, settings, Decimal(credit)))
        return self.add_key(self.tenants[-1], made["api_key"])

    def add_key(self, tenant, secret, customer_markup=None):
        tenant.keys.append(Key(tenant, DirectClient(self.stage.app, secret, tenant.replies.append), customer_markup))
        return tenant.keys[-1]

    async def call(self, client, method, path, body=None, accepted=lambda reply: None, repeat=False, **options):
        """Call until there is an answer, under one Idempotency-Key. `accepted` is given the first success.

        A frozen try may succeed long after this has returned.
        """
        headers = {"Idempotency-Key": f"call-{self.next_number()}", **options.pop("headers", {})}
        successes = []

        async def attempt():
            reply = await client.call(method, path, body, headers, **options)
            self.note(f"  {reply.status} {_gist(reply)} ({method} {path})")
            if reply.status == 200:
                successes.append(reply)
                if len(successes) == 1:
                    accepted(reply)
                elif b"idempotent-replayed" in reply.headers and reply.content != successes[0].content:
                    self.fail("idempotency", f"{method} {path} was answered in two ways")
            return reply

        for _ in range(20):
            self.note(f"{method} {path} {_brief(body)}")
            reply = (await self._spawn(attempt)).result
            if reply and reply.status != 503:
                if not repeat:
                    return reply
                repeat = False
        return reply

    async def step(self):
        """One worker takes the step that is due; False if none is."""
        due_at = await self.gate.db.read(self.gate.queue.next_due, (JOB_TASK, BATCH_TASK, LANE_TASK))
        if due_at is None or due_at > self.clock():
            return False
        self.note("worker", counted="worker steps")
        with suppress(Outage):  # at its claim, which a worker's loop tries again
            await self._spawn(self.stage.worker.run_next)
        return True

    async def work(self, steps=MAX_STEPS):
        for _ in range(steps):
            if not await self.step():
                return

    def wait(self, seconds):
        self.clock.now += seconds
        self.note(f"{seconds:.0f} s have passed")

    async def thaw(self, process):
        self.note("a frozen process goes on")
        self.frozen.remove(process)
        await process.thaw()
        await self._observe()

    async def work_until(self, moment):
        """Take each step when it is due, as workers that keep up would."""
        while self.clock() < moment:
            await self.work()
            due_at = await self.gate.db.read(self.gate.queue.next_due, (JOB_TASK, BATCH_TASK, LANE_TASK))
            self.wait(min(due_at or moment, moment) - self.clock())

    async def come_to_rest(self):
        """Work until every job has ended and been cleaned up after. Waits grow while nothing moves, to save steps."""
        while self.frozen:
            await self.thaw(self.frozen[0])
        deadline, stride, last_seen = self.clock() + 25 * DAY, 0, None
        while self.clock() < deadline and self.exercised["worker steps"] < MAX_STEPS:
            if await self.step():
                continue
            if self.frozen:
                await self.thaw(self.frozen[0])
                continue
            is_busy = any(_has_work_due(job, self.clock()) for job in self.seen.values())
            kinds = (JOB_TASK, BATCH_TASK, LANE_TASK) if is_busy else (BATCH_TASK,)
            due_at = await self.gate.db.read(self.gate.queue.next_due, kinds)
            if due_at is None:
                return
            stride = min(stride * 6, 2 * DAY) if is_busy and self.seen == last_seen else 30
            last_seen = self.seen
            self.wait(max(due_at - self.clock(), stride))
        self.fail("liveness", "the workers never come to rest")

    async def _spawn(self, work):
        process = Process(work, self.fate, self.note)
        await process.run()
        if process.is_frozen:
            self.frozen.append(process)
        await self._observe()
        return process

    async def _observe(self):
        before, self.seen = self.seen, {job.id: job for job in await self.rows(_JOBS)}
        self.went_live.update(number for (number,) in await self.rows(_WENT_LIVE))
        for job in self.seen.values():
            old = before.get(job.id)
            if old is None or old.status != job.status:
                self.note(f"  {job.id} is {job.status}")
            if old and _goes_backwards(old, job):
                self.fail("states_never_go_backwards", f"{tuple(old)} became {tuple(job)}")
            if job.status == "queued" and (old is None or old.status != "queued"):
                await self._require_money(job)

    async def _require_money(self, job):
        [tenant] = await self.rows(select(tenants).where(tenants.c.id == job.tenant_id))
        # A job whose items are all reused is free, so even an overdrawn tenant may submit it.
        [(reserved,)] = await self.rows(select(jobs.c.reserved).where(jobs.c.id == job.id))
        if reserved and tenant.credit_limit is not None and tenant.held > tenant.balance + tenant.credit_limit:
            self.fail("held_first", f"{job.id} was admitted with money that {tenant.id} does not have")

    async def _require_hold(self, order, was_frozen):
        """Runs just before anything is sent to a provider."""
        job_id = select(jobs.c.id).join(batches).where(batches.c.tag == order.tag).scalar_subquery()
        query = select(total(ledger.c.held_change), func.count()).where(ledger.c.work_id == job_id)
        [(held, entries)] = await self.rows(query)
        # No fence reaches a provider: what a frozen worker was about to send, it sends, though its job may have ended.
        if not entries or (held < order.items * LEAST_HOLD and not was_frozen):
            self.fail("held_first", f"{order.items} items of {order.tag} were sent with {held} held")


def _has_work_due(job, now):
    is_to_be_erased = job.delete_at and job.delete_at <= now and not job.erased_at
    return job.status in (*ACTIVE, "hidden") or job.appending or is_to_be_erased


def _goes_backwards(old, new):
    if old.status in ENDED:
        return any(getattr(new, name) != getattr(old, name) for name in ("status", *COUNTS))
    if any(getattr(new, name) < getattr(old, name) for name in COUNTS):
        return True
    is_deleted_draft = (old.status, new.status) == ("draft", "hidden")
    if new.status in ENDED or is_deleted_draft:
        return False
    return STATUS_ORDER.index(new.status) < STATUS_ORDER.index(old.status)


def _brief(body):
    return {name: len(value) if name == "items" else value for name, value in body.items()} if body else ""


def _gist(reply):
    is_object = reply.headers.get(b"content-type") == b"application/json" and reply.status != 503
    return reply.json.get("error") or reply.json.get("job_id") or "" if is_object else ""
