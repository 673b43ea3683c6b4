"""Recomputes every running total from the ledger and the work, on one snapshot, and reports what differs."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, Text, case, cast, exists, func, or_, select

from modelgate.accounts.access import Owner
from modelgate.accounts.tables import scopes, tenants
from modelgate.alerts import AUDIT_FAULT, raise_alert
from modelgate.analytics.checks import check_totals
from modelgate.billing.limits import in_customer_price
from modelgate.billing.tables import ledger, spend
from modelgate.clock import DAY
from modelgate.gateway import Gateway
from modelgate.inference.node import NODE_TASK
from modelgate.inference.tables import requests
from modelgate.jobs.batches import SAME_ATTEMPT
from modelgate.jobs.pricing import terms_of
from modelgate.jobs.states import BATCH_TASK, ENDED, UNSETTLED, Status, pending
from modelgate.jobs.tables import batches, items, jobs, outcomes
from modelgate.money import format_money
from modelgate.store.lookups import Lookup
from modelgate.store.sql import allow_bulk_plans, total
from modelgate.store.tasks import Lease, schedule, tasks

AUDIT_TASK = "audit"
MAX_PROBLEMS = 1000
ITEM_ENTRIES = ("batch.item.settled", "batch.item.refunded")
REQUEST_ENDS = ("request.settled", "request.refunded")
ITEM_STATUSES = ("completed", "failed", "expired", "cancelled")


async def audit_and_alert(gate: Gateway) -> list[str]:
    problems = await gate.db.read(audit)
    if problems:
        message = f"The books do not add up. Problem 1 of {len(problems):,}: {problems[0]}."
        await gate.db.write(raise_alert, AUDIT_FAULT, "books", message, gate.clock())
    return problems


def start_auditing(conn: Connection, now: float) -> None:
    schedule(conn, AUDIT_TASK, [""], now + DAY)


async def audit_daily(gate: Gateway, lease: Lease) -> float:
    """No more often, as it reads every item."""
    await audit_and_alert(gate)
    return gate.clock() + DAY


def audit(conn: Connection) -> list[str]:
    allow_bulk_plans(conn)
    checks = (_tenants(conn), _scopes(conn), _counts(conn), _job_money(conn), _stranded(conn), _requests(conn))
    return list(islice(chain(*checks, check_totals(conn)), MAX_PROBLEMS))


def _tenants(conn: Connection) -> Iterator[str]:
    sums = select(ledger.c.tenant_id, total(ledger.c.balance_change), total(ledger.c.held_change))
    booked = {tenant_id: amounts for tenant_id, *amounts in conn.execute(sums.group_by(ledger.c.tenant_id))}
    for tenant in conn.execute(select(tenants)):
        balance, held = booked.get(tenant.id, (0, 0))
        yield from _money_differs(f"tenant {tenant.id}: balance", tenant.balance, balance, "the ledger")
        yield from _money_differs(f"tenant {tenant.id}: held", tenant.held, held, "the ledger")


def _scopes(conn: Connection) -> Iterator[str]:
    for_customer = {scope.id: in_customer_price(scope) for scope in conn.execute(select(scopes))}
    held: Counter[str] = Counter()
    for job in conn.execute(select(jobs).where(jobs.c.held != 0)):
        for scope_id in Owner.of(job).scope_ids:
            held[scope_id] += terms_of(job).for_customer(job.held) if for_customer[scope_id] else job.held
    for request in conn.execute(select(requests).where(requests.c.ended_at.is_(None))):
        for scope_id in Owner.of(request).scope_ids:
            held[scope_id] += request.customer_reserved if for_customer[scope_id] else request.reserved
    for scope_id, stored in conn.execute(select(scopes.c.id, scopes.c.held)):
        yield from _money_differs(f"{scope_id}: held", stored, held[scope_id], "its open work")

    owner = (ledger.c.key_id, ledger.c.group_id, ledger.c.project_id, ledger.c.customer_id)
    charges = select(ledger.c.day, total(-ledger.c.balance_change), total(ledger.c.customer_amount), *owner)
    booked: Counter[tuple[str, int]] = Counter()
    for day, cost, customer_cost, *ids in conn.execute(
        charges.where(ledger.c.kind.like("%.settled")).group_by(ledger.c.day, *owner)
    ):
        for scope_id in filter(None, ids):
            booked[scope_id, day] += customer_cost if for_customer[scope_id] else cost
    spent = Counter({(row.scope_id, row.day): row.amount for row in conn.execute(select(spend))})
    for key in sorted(spent.keys() | booked.keys()):
        yield from _money_differs(f"{key[0]}: spend on day {key[1]}", spent[key], booked[key], "the ledger")


def _counts(conn: Connection) -> Iterator[str]:
    is_last = func.coalesce(outcomes.c.retried, 0) == 0
    counted_items = Lookup(jobs, items, (items.c.job == jobs.c.no) & (items.c.position <= jobs.c.last_position))
    counted = (
        select(
            jobs.c.no,
            _count(items.c.attempt == 1).label("submitted"),
            _count(is_last).label("last_attempts"),
            *(_count(is_last & (outcomes.c.status == status)).label(status) for status in ITEM_STATUSES),
            total(outcomes.c.cost).label("settled"),
        )
        .select_from(Lookup(counted_items, outcomes, SAME_ATTEMPT, isouter=True))
        .group_by(jobs.c.no)
        .subquery()
    )
    recount = [func.coalesce(column, 0).label(f"items_{column.name}") for column in counted.c]
    query = select(jobs, *recount).outerjoin(counted, counted.c.no == jobs.c.no).where(jobs.c.status != Status.HIDDEN)
    for job in conn.execute(query.execution_options(yield_per=1000)):
        for name in "submitted", *ITEM_STATUSES:
            yield from _differs(f"{job.id}: {name}", getattr(job, name), getattr(job, f"items_{name}"), "its items")
        yield from _differs(f"{job.id}: submitted", job.submitted, job.items_last_attempts, "its last attempts")
        yield from _money_differs(f"{job.id}: settled", job.settled, job.items_settled, "its items")
        if job.status in ENDED and (job.held or pending(job)):
            yield f"{job.id} has ended with {format_money(job.held)} held and {pending(job)} items pending"


def _job_money(conn: Connection) -> Iterator[str]:
    is_item = ledger.c.kind.in_(ITEM_ENTRIES)
    booked = (
        select(
            ledger.c.work_id,
            total(ledger.c.held_change).label("held"),
            total(case((is_item, ledger.c.amount), else_=0)).label("settled"),
            _count(is_item).label("entries"),
            func.count(case((is_item, ledger.c.position)).distinct()).label("positions"),
        )
        .group_by(ledger.c.work_id)
        .subquery()
    )
    rebooked = [func.coalesce(column, 0).label(f"booked_{column.name}") for column in list(booked.c)[1:]]
    query = select(jobs, *rebooked).outerjoin(booked, booked.c.work_id == jobs.c.id)
    for job in conn.execute(query.execution_options(yield_per=1000)):
        yield from _money_differs(f"{job.id}: held", job.held, job.booked_held, "the ledger")
        yield from _money_differs(f"{job.id}: settled", job.settled, job.booked_settled, "the ledger")
        yield from _differs(f"{job.id}: ended items", job.submitted - pending(job), job.booked_entries, "the ledger")
        if job.booked_entries != job.booked_positions:
            yield f"{job.id}: {job.booked_entries - job.booked_positions} items stand in the ledger twice"


def _stranded(conn: Connection) -> Iterator[str]:
    has_task = exists().where(tasks.c.kind == BATCH_TASK, tasks.c.ref == cast(batches.c.no, Text))
    is_moving = exists().where(batches.c.job == jobs.c.no, batches.c.state.in_(UNSETTLED), has_task)
    for job in conn.execute(
        select(jobs).where(jobs.c.submitted_at.is_not(None), jobs.c.completed_at.is_(None), ~is_moving)
    ):
        if pending(job):
            yield f"{job.id} has {pending(job)} pending items and no batch at work on them"


def _requests(conn: Connection) -> Iterator[str]:
    """There may be millions, so only those that differ leave the database."""
    is_open, is_end = requests.c.ended_at.is_(None), ledger.c.kind.in_(REQUEST_ENDS)
    pairs = {
        "held": (case((is_open, requests.c.reserved), else_=0), total(ledger.c.held_change)),
        "cost": (requests.c.cost, total(-ledger.c.balance_change)),
        "customer cost": (requests.c.customer_cost, total(case((is_end, ledger.c.customer_amount), else_=0))),
        "ends": (case((is_open, 0), else_=1), _count(is_end)),
    }
    differing = (
        select(requests.c.id, *chain(*pairs.values()))
        .outerjoin_from(requests, ledger, ledger.c.work_id == requests.c.id)
        .group_by(requests.c.id)
        .having(or_(*(stored != booked for stored, booked in pairs.values())))
    )
    for request_id, *values in conn.execute(differing.limit(MAX_PROBLEMS)).all():
        for name, stored, booked in zip(pairs, values[::2], values[1::2], strict=True):
            differs = _differs if name == "ends" else _money_differs
            yield from differs(f"{request_id}: {name}", stored, booked, "the ledger")
    has_node = exists().where(tasks.c.kind == NODE_TASK, tasks.c.ref == requests.c.node)
    for request_id in conn.scalars(select(requests.c.id).where(is_open, requests.c.due_at.is_(None), ~has_node)):
        yield f"{request_id} is open, and neither queued nor on a node with a lease"


def _count(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return total(case((condition, 1), else_=0))


def _differs(what: str, stored: Any, recomputed: Any, source: str) -> Iterator[str]:
    if stored != recomputed:
        yield f"{what} is {stored}, but {recomputed} by {source}"


def _money_differs(what: str, stored: int, recomputed: int, source: str) -> Iterator[str]:
    return _differs(what, format_money(stored), format_money(recomputed), source)
