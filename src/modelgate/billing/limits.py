"""How much more may be held: under the tenant's balance, and under the limit of each scope."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from modelgate.accounts.access import Policy
from modelgate.billing.tables import spend
from modelgate.billing.terms import Terms
from modelgate.clock import DAY
from modelgate.errors import TooLittleMoney
from modelgate.money import MAX_MONEY, Money, format_money, markup_factor
from modelgate.store.rows import OverRows
from modelgate.store.sql import Record, total


def in_customer_price(scope: Record) -> bool:
    """A customer and its keys count in the customer's price; all else in the tenant's."""
    return scope.kind == "customer" or scope.customer_id is not None


def available(tenant: Record) -> Money | None:
    return None if tenant.credit_limit is None else tenant.balance + tenant.credit_limit - tenant.held


def period_start(period: str, now: float) -> int:
    """The first day of the current UTC calendar period, in days since the epoch. Weeks start on Monday."""
    today = datetime.fromtimestamp(now, UTC)
    day = int(now // DAY)
    return {"total": 0, "day": day, "week": day - today.weekday(), "month": day - today.day + 1}[period]


_SPENT_SINCE = OverRows(
    (spend.c.scope_id, spend.c.day),
    lambda given, _: select(
        given.c.scope_id,
        select(total(spend.c.amount))
        .where(spend.c.scope_id == given.c.scope_id, spend.c.day >= given.c.day)
        .label("spent"),
    ),
)


def spent(conn: Connection, scope: Record, now: float) -> Money:
    """What the scope has spent in its current period."""
    amount: Money = _SPENT_SINCE(conn, [(scope.id, period_start(scope.spend_period, now))])[0].spent
    return amount


@dataclass(slots=True)
class Limit:
    id: str
    name: str  # account, key, group, project or customer
    ceiling: Money
    spent: Money
    held: Money
    in_customer_price: bool = False
    first_day: int = 0  # of the period that `spent` is for

    @property
    def left(self) -> Money:
        return self.ceiling - self.spent - self.held


def load_limits(conn: Connection, policies: Iterable[Policy], now: float) -> dict[str, Limit]:
    """Every limit that these policies set. A scope's is under its id, and a tenant's under `account_key`."""
    limits, periods = {}, {}
    for policy in policies:
        tenant = policy.tenant
        # A tenant with no credit limit still may not owe more than a column holds.
        credit = MAX_MONEY // 2 if tenant.credit_limit is None else tenant.credit_limit
        ceiling, owed = max(tenant.balance, 0) + credit, max(-tenant.balance, 0)
        limits[account_key(tenant.id)] = Limit(tenant.id, "account", ceiling, owed, tenant.held)
        for scope in policy.scopes:
            if scope.spend_limit is not None:
                periods[scope.id] = since = period_start(scope.spend_period, now)
                own_price = in_customer_price(scope)
                limits[scope.id] = Limit(scope.id, scope.kind, scope.spend_limit, 0, scope.held, own_price, since)
    if periods:
        for scope_id, amount in _SPENT_SINCE(conn, list(periods.items())):
            limits[scope_id].spent = amount
    return limits


def account_key(tenant_id: str) -> str:
    # The operator chooses tenants' ids, so one could be the same as a scope's.
    return f"account {tenant_id}"


def limits_of(policy: Policy, limits: Mapping[str, Limit]) -> list[Limit]:
    return [*(limits[scope.id] for scope in policy.scopes if scope.id in limits), limits[account_key(policy.tenant.id)]]


@dataclass(slots=True)
class Budget:
    """Every limit that a piece of work draws on. To act on it, load the policy with `lock`."""

    limits: list[Limit]
    terms: Terms

    @staticmethod
    def load(conn: Connection, policy: Policy, terms: Terms, now: float) -> "Budget":
        return Budget(limits_of(policy, load_limits(conn, [policy], now)), terms)

    def room(self, set_aside: Mapping[str, Money]) -> Money:
        """The most that can be held now, in the tenant's price, after what is set aside under each limit's id.

        It is below zero once a limit has been passed.
        """
        factor = markup_factor(self.terms.customer_markup_percent)
        return min(
            (limit.left // factor if limit.in_customer_price else limit.left) - set_aside.get(limit.id, 0)
            for limit in self.limits
        )

    def require(self, amount: Money, for_customer: bool) -> None:
        """Refuse unless `amount` can be held. A customer is never told its partner's amounts."""
        for limit in self.limits:
            needed = self.terms.for_customer(amount) if limit.in_customer_price else amount
            if needed > max(limit.left, 0):
                raise _refusal(limit, needed, show_amounts=limit.in_customer_price or not for_customer)


def _refusal(limit: Limit, needed: Money, show_amounts: bool) -> TooLittleMoney:
    is_account = limit.name == "account"
    code = "insufficient_funds" if is_account else "spend_limit_exceeded"
    what = "the account's balance" if is_account else f"the {limit.name}'s spend limit"
    if not show_amounts:
        return TooLittleMoney(code, f"Too little is left of {what}. Ask the account's owner.", limit=limit.name)
    amounts = {"spend_limit": limit.ceiling, "spent": limit.spent, "held": limit.held, "needed": needed}
    shown = {name: format_money(amount) for name, amount in {**amounts, "available": limit.left}.items()}
    message = (
        "This needs a hold of {needed} USD, but only {available} is left of {what} "
        "(limit {spend_limit}, spent {spent}, held {held})."
    )
    return TooLittleMoney(code, message.format(what=what, **shown), limit=limit.name, **shown)
