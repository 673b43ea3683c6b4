"""A year of ended work, written in bulk SQL so that the audit accepts it. Its content counts as erased."""

import time
from collections import Counter
from itertools import product

from sqlalchemy import (
    BigInteger,
    Column,
    MetaData,
    Table,
    Text,
    bindparam,
    case,
    cast,
    create_engine,
    literal,
    make_url,
    select,
)

from modelgate.accounts.access import Owner
from modelgate.accounts.tables import tenants
from modelgate.billing.tables import ledger, spend
from modelgate.clock import DAY
from modelgate.ids import new_id
from modelgate.inference.tables import requests
from modelgate.jobs.tables import items, jobs, outcomes
from modelgate.totals.counting import ErrorCounts, count
from modelgate.totals.tally import Place, Tally

DAYS = 365
MODELS = ("openai", "anthropic", "gemini")
COST = 1_234_567
TOKENS = {"input": 40, "output": 20}
FAILS_EVERY = 20_000

numbers = Table("numbers", MetaData(), Column("n", BigInteger, primary_key=True), prefixes=["TEMPORARY"])
N = numbers.c.n


def fill_history(url, tenant_id, keys, item_count, job_count, call_count):
    """Returns the id of the large job."""
    url = make_url(url)
    on_postgres = url.get_backend_name() != "sqlite"
    engine = create_engine(url.set(drivername="postgresql+psycopg") if on_postgres else url)
    owners = [Owner(tenant_id, key["key_id"], None, key["project_id"], key["customer_id"]) for key in keys]
    today = int(time.time() // DAY)
    places = list(product(range(today - DAYS + 1, today + 1), owners, MODELS))
    small = item_count // 2 // (job_count - 1)
    sizes = [small] * (job_count - 1) + [item_count - small * (job_count - 1)]
    with engine.begin() as conn:
        if not on_postgres:
            conn.exec_driver_sql("PRAGMA cache_size = -500000")
        numbers.create(conn)
        conn.execute(numbers.insert(), [{"n": n} for n in range(1, max(*sizes, call_count // len(places) + 1) + 1)])
        history = History(conn)
        for index, place in enumerate(places):
            history.add_calls(*place, len(range(index, call_count, len(places))))
        for index, size in enumerate(sizes):
            job_id = history.add_job(*places[index * len(places) // job_count], size)
        history.close(tenant_id)
        if on_postgres:
            conn.exec_driver_sql("ANALYZE")
    engine.dispose()
    return job_id


def constant(column):
    return {str: "", bool: False, int: 0, float: 0.0}.get(column.type.python_type, {})


class Copies:
    """Inserts `size` rows in one statement. They share the values given to each call, and differ by expressions."""

    def __init__(self, table, shared, **expressions):
        required = {c.name: literal(constant(c), c.type) for c in table.c if not c.nullable and c.name != "id"}
        given = {name: bindparam(f"v_{name}", type_=table.c[name].type) for name in shared}
        values = {**required, **given, **expressions}
        self._insert = table.insert().from_select(list(values), select(*values.values()).where(bindparam("size") >= N))

    def __call__(self, conn, size, **values):
        conn.execute(self._insert, {"size": size, **{f"v_{name}": value for name, value in values.items()}})


def unless_failed(value, otherwise):
    return case((N % FAILS_EVERY == 0, otherwise), else_=value)


def amounts(cost):
    return {"amount": cost, "customer_amount": cost, "balance_change": -cost}


STAMP = (*Owner.__dataclass_fields__, "day", "created_at")
USED = {name: literal(value) for name, value in {**TOKENS, "cost": COST, "customer_cost": COST}.items()}
ITEM = {"position": N, "attempt": literal(1)}
REQUEST_ID = bindparam("v_prefix", type_=Text) + cast(N + 1_000_000, Text)

add_items = Copies(items, ("job", "model", "route"), **ITEM, custom_id="row-" + cast(N, Text))
add_outcomes = Copies(
    outcomes,
    ("job", "ended_at"),
    **ITEM,
    **{name: unless_failed(value, 0) for name, value in USED.items()},
    status=unless_failed("completed", "failed"),
    error_class=unless_failed(None, "validation"),
    error_code=unless_failed(None, "invalid_request"),
    response_hash=unless_failed("0" * 64, None),
)
add_item_entries = Copies(
    ledger,
    (*STAMP, "work_id"),
    **ITEM,
    **amounts(unless_failed(COST, 0)),
    kind=unless_failed("batch.item.settled", "batch.item.refunded"),
)
add_requests = Copies(
    requests, (*STAMP, "model", "route", "provider", "ended_at"), id=REQUEST_ID, status=literal("completed"), **USED
)
add_holds = Copies(ledger, STAMP, work_id=REQUEST_ID, kind=literal("request.reserved"))
add_charges = Copies(ledger, STAMP, work_id=REQUEST_ID, kind=literal("request.settled"), **amounts(literal(COST)))


class History:
    def __init__(self, conn):
        self._conn, self._spent, self._errors, self._charged = conn, Counter(), ErrorCounts(), 0

    def add_calls(self, day, owner, model, size):
        if not size:
            return
        stamp = {**owner.columns, "day": day, "created_at": day * DAY, "prefix": new_id("req")}
        add_requests(self._conn, size, **stamp, model=model, route=model, provider=model, ended_at=day * DAY)
        add_holds(self._conn, size, **stamp)
        add_charges(self._conn, size, **stamp)
        self._count(day, owner, model, size, size)

    def add_job(self, day, owner, model, size):
        conn, job_id, now, failed = self._conn, new_id("job"), day * DAY, size // FAILS_EVERY
        cost = (size - failed) * COST
        job = {
            **owner.columns,
            **dict.fromkeys(("created_at", "touched_at", "submitted_at", "completed_at", "erased_at"), now),
            "id": job_id,
            "endpoint": "chat.completions",
            "model": model,
            "storage": "full",
            "is_erased": True,
            "status": "completed_with_errors" if failed else "completed",
            "metadata": {},
            "max_attempts": 3,
            "submitted": size,
            "last_position": size,
            "completed": size - failed,
            "failed": failed,
            "settled": cost,
            "customer_settled": cost,
        }
        number = conn.scalar(jobs.insert().returning(jobs.c.no), job)
        add_items(conn, size, job=number, model=model, route=model)
        add_outcomes(conn, size, job=number, ended_at=now)
        add_item_entries(conn, size, **owner.columns, day=day, created_at=now, work_id=job_id)
        self._count(day, owner, model, size, size - failed, job_id)
        self._errors.add(owner, day, "batch", "chat.completions", "refused", model, "invalid_request")
        return job_id

    def close(self, tenant_id):
        conn = self._conn
        spent = [{"scope_id": scope, "day": day, "amount": amount} for (scope, day), amount in self._spent.items()]
        conn.execute(spend.insert(), spent)
        conn.execute(
            tenants.update().where(tenants.c.id == tenant_id).values(balance=tenants.c.balance - self._charged)
        )
        self._errors.save(conn)

    def _count(self, day, owner, model, size, billed, job_id=None):
        cost = billed * COST
        tally = Tally(size, billed, size - billed, billed=billed, settled=cost, customer_settled=cost, timed=1)
        tally.input, tally.output = billed * TOKENS["input"], billed * TOKENS["output"]
        place = Place.of(owner, day, "batch" if job_id else "live", model, model, model, day * DAY)
        count(self._conn, {place: tally}, job_id)
        self._spent.update({(scope, day): cost for scope in owner.scope_ids})
        self._charged += cost
