"""Spend alerts. Each fires once, and is armed again when its value leaves the threshold state.

One task checks everyone, with three queries on a snapshot, and writes only what has changed.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, case, delete, or_, select

from modelgate.accounts.tables import scopes, tenants
from modelgate.billing.limits import available, period_start
from modelgate.billing.tables import spend
from modelgate.callbacks.outbox import Event, enqueue
from modelgate.callbacks.recipients import AVAILABLE_LOW, BALANCE_LOW, Recipient, threshold_reached, wants
from modelgate.callbacks.tables import callbacks, fired_thresholds
from modelgate.gateway import Gateway
from modelgate.money import Money, format_money
from modelgate.store.rows import insert_many
from modelgate.store.sql import Record, allow_bulk_plans, total
from modelgate.store.tasks import Lease

THRESHOLD_TASK = "check_thresholds"

PERIODS = ("total", "day", "week", "month")
MARK_COLUMNS = ("recipient", "kind", "subject")
CALLBACK_COLUMNS = callbacks.c["tenant_id", "customer_id", "events", "balance_threshold"]

Mark = tuple[str, ...]  # a row of `fired_thresholds`


class Crossing(NamedTuple):
    """A value that is in its threshold state."""

    callback: Record
    kind: str
    data: dict[str, Any]
    subject: str = ""
    may_fire: bool = True

    @property
    def recipient(self) -> Recipient:
        return Recipient(self.callback.tenant_id, self.callback.customer_id)

    @property
    def mark(self) -> Mark:
        return self.recipient.id, self.kind, self.subject


async def check_thresholds(gate: Gateway, lease: Lease) -> float:
    now = gate.clock()
    new, armed = await gate.db.read(_changes, now)
    if new or armed:
        # The lease's fence is what keeps two workers from both firing.
        await lease.write(_apply, new, armed, now)
    return now + gate.config.callbacks.threshold_seconds


def _changes(conn: Connection, now: float) -> tuple[list[Crossing], set[Mark]]:
    allow_bulk_plans(conn)
    fired = set(map(tuple, conn.execute(select(fired_thresholds))))
    found = (*_tenants(conn), *_customers(conn, now), *_scopes(conn, now))
    crossed = {crossing.mark: crossing for crossing in found if wants(crossing.callback, crossing.kind)}
    new = [crossing for mark, crossing in crossed.items() if crossing.may_fire and mark not in fired]
    return new, fired - crossed.keys()


def _apply(conn: Connection, new: Sequence[Crossing], armed: set[Mark], now: float) -> None:
    if armed:
        by_key = delete(fired_thresholds).where(*(fired_thresholds.c[name] == bindparam(name) for name in MARK_COLUMNS))
        conn.execute(by_key, [dict(zip(MARK_COLUMNS, mark, strict=True)) for mark in armed])
    insert_many(conn, fired_thresholds, {}, MARK_COLUMNS, [crossing.mark for crossing in new])
    enqueue(conn, [Event(each.recipient, each.kind, {**each.data, "currency": "USD"}) for each in new], now)


def _tenants(conn: Connection) -> Iterator[Crossing]:
    query = (
        select(*CALLBACK_COLUMNS, tenants.c.balance, tenants.c.held, tenants.c.credit_limit)
        .join_from(callbacks, tenants, tenants.c.id == callbacks.c.tenant_id)
        .where(callbacks.c.customer_id.is_(None), tenants.c.balance - tenants.c.held < callbacks.c.balance_threshold)
    )
    for row in conn.execute(query):
        yield from _account(row, row.balance, available(row))


def _customers(conn: Connection, now: float) -> Iterator[Crossing]:
    """A customer's balance is what is left of its limit, as in its own account."""
    balance = scopes.c.spend_limit - _usage(now)
    query = (
        select(*CALLBACK_COLUMNS, balance.label("balance"), scopes.c.held)
        .join_from(callbacks, scopes, scopes.c.id == callbacks.c.customer_id)
        .where(balance - scopes.c.held < callbacks.c.balance_threshold)
    )
    for row in conn.execute(query):
        yield from _account(row, row.balance, row.balance - row.held)


def _account(row: Record, balance: Money, left: Money | None) -> Iterator[Crossing]:
    threshold = row.balance_threshold
    shown = {"threshold": format_money(threshold)}
    if balance < threshold:
        yield Crossing(row, BALANCE_LOW, {"balance": format_money(balance), **shown})
    if left is not None and left < threshold:
        holds_did_it = left + row.held >= threshold
        yield Crossing(row, AVAILABLE_LOW, {"available": format_money(left), **shown}, may_fire=holds_did_it)


def _scopes(conn: Connection, now: float) -> Iterator[Crossing]:
    limit, percent, usage = scopes.c.spend_limit, scopes.c.threshold_percent, _usage(now)
    # The share of the limit, rounded up, in steps that stay within 64 bits.
    threshold = limit // 100 * percent + (limit % 100 * percent + 99) // 100
    scope_columns = scopes.c["id", "kind", "name", "spend_limit", "spend_period", "threshold_percent"]
    # Joined by the callbacks' primary key, which is `Recipient.id`: the tenant's own, and the customer's.
    tenant, customer = (
        scopes.c.tenant_id + "/",
        case((scopes.c.kind == "customer", scopes.c.id), else_=scopes.c.customer_id),
    )
    hears = or_(callbacks.c.recipient == tenant, callbacks.c.recipient == tenant + customer)
    query = select(*CALLBACK_COLUMNS, *scope_columns, usage.label("usage")).join_from(scopes, callbacks, hears)
    for row in conn.execute(query.where(percent.is_not(None), limit.is_not(None), usage >= threshold)):
        data = {
            f"{row.kind}_id": row.id,
            f"{row.kind}_name": row.name,
            "usage": format_money(row.usage),
            "spend_limit": format_money(row.spend_limit),
            "threshold_percent": row.threshold_percent,
        }
        # With the period in its mark, a new period fires even if no check saw the usage fall.
        yield Crossing(row, threshold_reached(row.kind), data, f"{row.id}/{period_start(row.spend_period, now)}")


def _usage(now: float) -> ColumnElement[int]:
    """What the scope of the enclosing query has spent in its current period."""
    since = case({period: period_start(period, now) for period in PERIODS}, value=scopes.c.spend_period)
    return select(total(spend.c.amount)).where(spend.c.scope_id == scopes.c.id, spend.c.day >= since).scalar_subquery()
