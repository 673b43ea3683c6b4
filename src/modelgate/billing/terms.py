"""The commercial terms of a piece of work, frozen when it is submitted."""

from typing import Self

from msgspec import Struct

from modelgate.accounts.access import Policy
from modelgate.billing.prices import EXACT_PER_UNIT, Rates
from modelgate.clock import DAY
from modelgate.dialects.types import Usage
from modelgate.money import Money, divide, markup_factor


class Terms(Struct, frozen=True):
    markup_percent: str
    customer_markup_percent: str
    absorbs_overage: bool
    hold_margin_percent: int
    day: int  # since the epoch; spend counts in the period of this day

    @classmethod
    def under(cls, policy: Policy, hold_margin_percent: int, now: float) -> Self:
        tenant = policy.tenant
        absorbs = tenant.overage_policy == "absorb"
        return cls(tenant.markup_percent, policy.customer_markup_percent, absorbs, hold_margin_percent, int(now // DAY))

    def for_customer(self, amount: Money) -> Money:
        """An amount in the tenant's price, as its customer sees it."""
        if self.customer_markup_percent == "0":
            return amount
        factor = markup_factor(self.customer_markup_percent)
        return divide(amount * factor.numerator, factor.denominator)

    def with_margin(self, amount: Money) -> Money:
        return -(-amount * (100 + self.hold_margin_percent) // 100)


class Tariff:
    """Turns usage into money, at one model's rates under one piece of work's terms."""

    def __init__(self, rates: Rates, terms: Terms) -> None:
        self._exact = rates.exact
        tenant = markup_factor(terms.markup_percent)
        customer = tenant * markup_factor(terms.customer_markup_percent)
        self._marked_up = tenant != 1 or customer != 1
        self._tenant = (tenant / EXACT_PER_UNIT).as_integer_ratio()
        self._customer = (customer / EXACT_PER_UNIT).as_integer_ratio()

    def charge(self, usage: Usage) -> tuple[Money, Money, Money]:
        """What the provider, the tenant and its customer are each due. Each is rounded once, half to even."""
        exact = self._exact(usage)
        provider = divide(exact, EXACT_PER_UNIT)
        if not self._marked_up:
            return provider, provider, provider
        tenant, customer = self._tenant, self._customer
        return provider, divide(exact * tenant[0], tenant[1]), divide(exact * customer[0], customer[1])

    def cost(self, usage: Usage) -> Money:
        """What the tenant is due to pay."""
        return divide(self._exact(usage) * self._tenant[0], self._tenant[1])
