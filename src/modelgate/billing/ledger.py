"""Moving money. A move, and the entries that explain it, go in one transaction under the tenant's lock."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Select, func, insert, literal, select, update

from modelgate.accounts.access import Owner, Policy
from modelgate.accounts.tables import scopes, tenants
from modelgate.accounts.tenants import get_tenant
from modelgate.billing.limits import Limit, in_customer_price, limits_of, load_limits
from modelgate.billing.tables import ledger, spend
from modelgate.billing.terms import Terms
from modelgate.errors import Invalid
from modelgate.money import MAX_MONEY, Money
from modelgate.store.prepared import Prepared
from modelgate.store.rows import OverRows, adding
from modelgate.store.sql import Record

# What the provider charged for and no tenant pays. Only the operator sees these entries.
LOSS = "loss"

BalanceKind = Literal["credit", "refund", "adjustment"]


_ADD_SPEND = adding(spend, ["amount"])
_MOVE_TENANTS = OverRows(
    (tenants.c.id, tenants.c.balance, tenants.c.held),
    lambda given, _: (
        update(tenants)
        .where(tenants.c.id == given.c.id)
        .values(balance=tenants.c.balance - given.c.balance, held=tenants.c.held + given.c.held)
    ),
)
_MOVE_SCOPES = OverRows(
    (scopes.c.id, scopes.c.held),
    lambda given, _: update(scopes).where(scopes.c.id == given.c.id).values(held=scopes.c.held + given.c.held),
)
_ENTRY_COLUMNS = (
    *("created_at", "tenant_id", "key_id", "group_id", "project_id", "customer_id", "work_id", "day", "kind"),
    *("amount", "customer_amount", "balance_change", "held_change", "reference"),
)
_ADD_ENTRY = Prepared(insert(ledger).inline())
_ADD_ENTRIES = OverRows(
    [ledger.c[name] for name in _ENTRY_COLUMNS],
    lambda given, _: insert(ledger).from_select(_ENTRY_COLUMNS, select(given)),
)


class Move(Struct, gc=False):
    """A change to what is held, and a charge: each in the tenant's price and in its customer's."""

    held: Money = 0
    customer_held: Money = 0
    cost: Money = 0
    customer_cost: Money = 0

    def add(self, other: "Move") -> None:
        self.held += other.held
        self.customer_held += other.customer_held
        self.cost += other.cost
        self.customer_cost += other.customer_cost

    def in_price(self, of_customer: bool) -> tuple[Money, Money]:
        return (self.customer_held, self.customer_cost) if of_customer else (self.held, self.cost)


@dataclass(frozen=True)
class Book:
    """The money of one piece of work, open for the length of a transaction."""

    conn: Connection
    policy: Policy
    terms: Terms
    stamp: dict[str, Any]  # what each of its entries carries

    @staticmethod
    def open(conn: Connection, work_id: str, owner: Owner, terms: Terms, now: float) -> "Book":
        stamp = {**owner.columns, "work_id": work_id, "day": terms.day, "created_at": now}
        return Book(conn, Policy.load(conn, owner, lock=True), terms, stamp)

    def note(self, kind: str, amount: Money, **columns: Any) -> None:
        """Write an entry. Unless `columns` say otherwise, it changes neither the balance nor the hold."""
        usual = {"customer_amount": self.terms.for_customer(amount), "balance_change": 0, "held_change": 0}
        _ADD_ENTRY(self.conn, **self.stamp, kind=kind, amount=amount, **(usual | columns))

    def note_each(self, entries: Select[*tuple[Any, ...]]) -> None:
        """Write an entry for each row of a query whose columns are named as the ledger's."""
        stamp = [literal(value).label(name) for name, value in self.stamp.items() if value is not None]
        entries = entries.add_columns(*stamp)
        self.conn.execute(insert(ledger).from_select(entries.selected_columns.keys(), entries))

    def move(self, held_before: Money, held_after: Money, cost: Money = 0, customer_cost: Money = 0) -> None:
        """Change what the work holds, and charge it, on the tenant and on each of its scopes."""
        # From the totals and not the change, so that rounding cannot leave anything held at the end.
        customer_held = self.terms.for_customer(held_after) - self.terms.for_customer(held_before)
        move = Move(held_after - held_before, customer_held, cost, customer_cost)
        _write_moves(self.conn, [(self.policy, self.terms.day, move)])


class Purse:
    """One owner's money inside `Books`."""

    def __init__(self, owner: Owner, policy: Policy, limits: list[Limit], entries: list[Any], now: float) -> None:
        self.policy = policy
        self.limits = limits
        self.moves: defaultdict[int, Move] = defaultdict(Move)
        self._entries = entries
        self._stamp = (now, owner.tenant_id, owner.key_id, owner.group_id, owner.project_id, owner.customer_id)

    def post(
        self,
        work_id: str,
        day: int,
        kind: str,
        amount: Money,
        customer_amount: Money,
        move: Move | None = None,
        reference: str | None = None,
    ) -> None:
        """Write an entry, and make the move that it explains. The limits count it at once."""
        changes = (-move.cost, move.held) if move else (0, 0)
        self._entries.append((*self._stamp, work_id, day, kind, amount, customer_amount, *changes, reference))
        if move:
            self.moves[day].add(move)
            for limit in self.limits:
                held, cost = move.in_price(limit.in_customer_price)
                limit.held += held
                if day >= limit.first_day:
                    limit.spent += cost


class Books:
    """The money of many pieces of work, open for one transaction. Its statements do not grow with their number."""

    def __init__(self, conn: Connection, owners: Collection[Owner], now: float) -> None:
        policies = Policy.load_each(conn, owners, lock=True)
        limits = load_limits(conn, policies.values(), now)
        self._conn = conn
        self._entries: list[Any] = []
        self.purses = {
            owner: Purse(owner, policy, limits_of(policy, limits), self._entries, now)
            for owner, policy in policies.items()
        }

    def close(self) -> None:
        if self._entries:
            _ADD_ENTRIES(self._conn, self._entries)
        purses = self.purses.values()
        _write_moves(self._conn, [(purse.policy, *of_day) for purse in purses for of_day in purse.moves.items()])


def _write_moves(conn: Connection, moves: Iterable[tuple[Policy, int, Move]]) -> None:
    """Make each move on its tenant and on each of its scopes. The charge counts as spend of the day given."""
    by_tenant: defaultdict[str, Move] = defaultdict(Move)
    held: defaultdict[str, Money] = defaultdict(int)
    charged: defaultdict[tuple[str, int], Money] = defaultdict(int)
    for policy, day, move in moves:
        by_tenant[policy.tenant.id].add(move)
        for scope in policy.scopes:
            held_change, cost = move.in_price(in_customer_price(scope))
            held[scope.id] += held_change
            charged[scope.id, day] += cost
    for statement, rows in (
        (_MOVE_TENANTS, [(name, move.cost, move.held) for name, move in by_tenant.items() if move.cost or move.held]),
        (_MOVE_SCOPES, [change for change in held.items() if change[1]]),
        (_ADD_SPEND, [(*key, cost) for key, cost in charged.items() if cost]),
    ):
        if rows:
            statement(conn, rows)


def change_balance(
    conn: Connection,
    tenant_id: str,
    kind: BalanceKind,
    amount: Money,
    reference: str | None,
    now: float,
) -> Record:
    """The operator adds money or corrects it. Returns the entry."""
    balance = get_tenant(conn, tenant_id, lock=True).balance + amount
    if abs(balance) > MAX_MONEY:
        raise Invalid("amount_too_large", "A balance is at most 922 million USD.", "amount")
    conn.execute(update(tenants).where(tenants.c.id == tenant_id).values(balance=balance))
    amounts = {"amount": amount, "customer_amount": amount, "balance_change": amount, "held_change": 0}
    entry = {**amounts, "tenant_id": tenant_id, "kind": kind, "reference": reference, "created_at": now}
    return conn.execute(insert(ledger).values(entry).returning(ledger)).one()


@dataclass(frozen=True)
class Entries:
    """Some of a tenant's entries, and the order of the index that finds them: oldest first."""

    conditions: list[ColumnElement[bool]]
    order: list[ColumnElement[Any]]

    def where(self, condition: ColumnElement[bool]) -> "Entries":
        return Entries([*self.conditions, condition], self.order)


def entries_with(owner: Mapping[str, str], work_id: str | None, kind: str | None) -> Entries:
    """A tenant's entries, or a scope's, in a form that only the narrowest index can serve.

    SQLite would as soon read through all of the tenant's entries, and PostgreSQL through the ledger by its ids.
    """
    equal = {name: value for name, value in {**owner, "work_id": work_id, "kind": kind}.items() if value}
    if work_id:
        first, *rest = ["work_id"]
    elif kind:
        first, *rest = ["tenant_id", "kind"]
    else:
        first, *rest = owner.keys() - {"tenant_id"} or ["tenant_id"]
    # As a list, so that the planner cannot leave the column out of the order.
    conditions: list[ColumnElement[bool]] = [ledger.c[first].in_([equal.pop(first)] * 2)]
    for name, value in equal.items():
        conditions.append((ledger.c[name] if name in rest else func.coalesce(ledger.c[name], "")) == value)
    return Entries(conditions, [ledger.c[first], ledger.c.id])


def list_entries(conn: Connection, entries: Entries, after: int, limit: int, newest_first: bool) -> list[Record]:
    """Going oldest first, a reader who keeps its cursor sees each later entry once."""
    query = select(ledger).where(*entries.conditions).limit(limit)
    if after:
        query = query.where(ledger.c.id < after if newest_first else ledger.c.id > after)
    return list(conn.execute(query.order_by(*(each.desc() if newest_first else each for each in entries.order))))
