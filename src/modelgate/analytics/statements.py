"""A month's statement. It goes by the day of each charge, so that it agrees with the balance at any month's end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from sqlalchemy import ColumnElement, Connection, case, select

from modelgate.accounts.scopes import get_scope
from modelgate.accounts.tenants import get_tenant
from modelgate.billing.ledger import BalanceKind, entries_with
from modelgate.billing.tables import ledger
from modelgate.clock import DAY
from modelgate.money import Money
from modelgate.store.sql import Record, total
from modelgate.totals.tables import daily_totals


@dataclass(frozen=True)
class Month:
    opening_balance: Money
    entries: Sequence[Record]  # the operator's credits, refunds and adjustments
    charges_by_model: Sequence[Record]
    charged_for_earlier_work: Money
    charged_in_later_months: Money

    def entered(self, kind: str) -> Money:
        return sum(entry.amount for entry in self.entries if entry.kind == kind)

    @property
    def charges(self) -> Money:
        return sum(line.amount for line in self.charges_by_model)

    @property
    def closing_balance(self) -> Money:
        change: Money = sum(entry.balance_change for entry in self.entries) - self.charges
        return self.opening_balance + change


def read_month(conn: Connection, tenant_id: str, customer_id: str | None, days: range) -> Month:
    """A customer's is in its own price, and has nothing of its partner's balance."""
    get_tenant(conn, tenant_id)
    row = daily_totals.c
    own = [row.tenant_id == tenant_id]
    entries: Sequence[Record] = ()
    paid_in, amount = 0, row.settled
    if customer_id:
        get_scope(conn, tenant_id, "customer", customer_id)
        own.append(row.customer_id == customer_id)
        amount = row.customer_settled
    else:
        paid_in, entries = _entries(conn, tenant_id, days)

    def charged(condition: ColumnElement[bool]) -> ColumnElement[int]:
        return total(case((condition, amount), else_=0))

    in_month = row.charge_day.between(days[0], days[-1])
    before, for_earlier, later = conn.execute(
        select(
            charged(row.charge_day < days[0]),
            charged(in_month & ~row.day.between(days[0], days[-1])),
            charged(~in_month & row.day.between(days[0], days[-1])),
        ).where(*own)
    ).one()
    lines = select(row.model, row.kind, total(row.billed).label("items"), total(amount).label("amount"))
    lines = lines.where(*own, in_month, row.billed > 0).group_by(row.model, row.kind).order_by(row.model, row.kind)
    return Month(paid_in - before, entries, conn.execute(lines).all(), for_earlier, later)


def _entries(conn: Connection, tenant_id: str, days: range) -> tuple[Money, Sequence[Record]]:
    """What the operator had entered before the month, and its entries in it."""
    before, within, is_earlier = 0, list[Record](), ledger.c.created_at < days.start * DAY
    for kind in get_args(BalanceKind):
        own = entries_with({"tenant_id": tenant_id}, None, kind).conditions
        before += conn.scalars(select(total(ledger.c.balance_change)).where(*own, is_earlier)).one()
        within += conn.execute(select(ledger).where(*own, ~is_earlier, ledger.c.created_at < days.stop * DAY))
    return before, sorted(within, key=lambda entry: entry.id)
