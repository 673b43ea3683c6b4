"""What a request is expected to cost, what is held for it, and the most that it can cost."""

from modelgate.billing.prices import Rates
from modelgate.billing.terms import Tariff, Terms
from modelgate.catalog import Route
from modelgate.dialects.types import Usage
from modelgate.money import Money


class Pricing:
    """Every method takes a request's `input_tokens`, `capped_tokens` and `uncapped_answers`."""

    def __init__(self, route: Route, rates: Rates, terms: Terms) -> None:
        self.tariff = Tariff(rates, terms)
        self._terms = terms
        self._longest = route.longest_output
        self._expected = min(route.expected_output_tokens, self._longest)

    def expected_usage(self, input_tokens: int, capped_tokens: int, uncapped_answers: int) -> Usage:
        return Usage(input_tokens, 0, 0, capped_tokens + uncapped_answers * self._expected)

    def estimate(self, *size: int) -> Money:
        return self.tariff.cost(self.expected_usage(*size))

    def highest(self, input_tokens: int, capped_tokens: int, uncapped_answers: int) -> Money:
        return self.tariff.cost(Usage(input_tokens, 0, 0, capped_tokens + uncapped_answers * self._longest))

    def hold(self, *size: int) -> Money:
        """Where the operator would pay for an overrun, the worst case is held."""
        return self._terms.with_margin(self.highest(*size) if self._terms.absorbs_overage else self.estimate(*size))
