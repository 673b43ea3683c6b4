"""What an item is expected to cost, what is held for it, and the most that it can cost."""

from functools import lru_cache

import msgspec

from modelgate.billing.terms import Tariff, Terms
from modelgate.catalog import Route
from modelgate.dialects.types import Usage
from modelgate.money import Money
from modelgate.store.sql import Record


def terms_of(job: Record) -> Terms:
    return msgspec.convert(job.terms, Terms)


def route_of(job: Record, name: str) -> Route:
    return msgspec.convert(job.routes[name], Route)


class ItemPricing:
    """Every method takes an item's `input_tokens`, `capped_tokens` and `uncapped_answers`."""

    def __init__(self, route: Route, terms: Terms) -> None:
        self.tariff = Tariff(route.price.batch, terms)
        self._terms = terms
        self._longest = route.longest_output
        self._expected = min(route.expected_output_tokens, self._longest)
        # The items of a job have few distinct sizes.
        self.share = lru_cache(maxsize=8192)(self._share)
        self.exposure = lru_cache(maxsize=8192)(self._exposure)

    def expected_usage(self, input_tokens: int, capped_tokens: int, uncapped_answers: int) -> Usage:
        return Usage(input_tokens, 0, 0, capped_tokens + uncapped_answers * self._expected)

    def estimate(self, *size: int) -> Money:
        return self.tariff.cost(self.expected_usage(*size))

    def highest(self, input_tokens: int, capped_tokens: int, uncapped_answers: int) -> Money:
        return self.tariff.cost(Usage(input_tokens, 0, 0, capped_tokens + uncapped_answers * self._longest))

    def _share(self, *size: int) -> Money:
        """The item's part of the hold. Where the operator would pay for an overrun, the worst case is held."""
        return self._terms.with_margin(self.highest(*size) if self._terms.absorbs_overage else self.estimate(*size))

    def _exposure(self, *size: int) -> Money:
        """How far the item could cost past its share."""
        return max(self.highest(*size) - self.share(*size), 0)
