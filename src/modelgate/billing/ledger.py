"""Moving money. A move, and the entries that explain it, go in one transaction under the tenant's lock."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Select, insert, literal, select, update

from modelgate.accounts.access import Owner, Policy
from modelgate.accounts.tables import scopes, tenants
from modelgate.accounts.tenants import get_tenant
from modelgate.billing.limits import in_customer_price
from modelgate.billing.tables import ledger, spend
from modelgate.billing.terms import Terms
from modelgate.errors import Invalid
from modelgate.money import MAX_MONEY, Money
from modelgate.store.sql import Record, upsert

# What the provider charged for and no tenant pays. Only the operator sees these entries.
LOSS = "loss"

BalanceKind = Literal["credit", "refund", "adjustment"]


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
        self.conn.execute(insert(ledger), {**self.stamp, "kind": kind, "amount": amount, **usual, **columns})

    def note_each(self, entries: Select[*tuple[Any, ...]]) -> None:
        """Write an entry for each row of a query whose columns are named as the ledger's."""
        stamp = [literal(value).label(name) for name, value in self.stamp.items() if value is not None]
        entries = entries.add_columns(*stamp)
        self.conn.execute(insert(ledger).from_select(entries.selected_columns.keys(), entries))

    def move(self, held_before: Money, held_after: Money, cost: Money = 0, customer_cost: Money = 0) -> None:
        """Change what the work holds, and charge it, on the tenant and on each of its scopes."""
        held_change = held_after - held_before
        self.conn.execute(
            update(tenants)
            .where(tenants.c.id == self.policy.tenant.id)
            .values(balance=tenants.c.balance - cost, held=tenants.c.held + held_change)
        )
        # From the totals and not the change, so that rounding cannot leave anything held at the end.
        customer_held_change = self.terms.for_customer(held_after) - self.terms.for_customer(held_before)
        for scope in self.policy.scopes:
            held, charged = (customer_held_change, customer_cost) if in_customer_price(scope) else (held_change, cost)
            if held:
                self.conn.execute(update(scopes).where(scopes.c.id == scope.id).values(held=scopes.c.held + held))
            if charged:
                first = upsert(self.conn, spend).values(scope_id=scope.id, day=self.terms.day, amount=charged)
                more = {"amount": spend.c.amount + charged}
                self.conn.execute(first.on_conflict_do_update(index_elements=["scope_id", "day"], set_=more))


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


def list_entries(conn: Connection, conditions: list[ColumnElement[bool]], after: int, limit: int) -> list[Record]:
    """Oldest first, so that a reader who keeps its cursor sees each later entry once."""
    return list(conn.execute(select(ledger).where(*conditions, ledger.c.id > after).order_by(ledger.c.id).limit(limit)))
