"""A job's frozen terms and prices, and each item's share of its hold."""

from functools import lru_cache

import msgspec

from modelgate.billing.terms import Terms
from modelgate.catalog import Route
from modelgate.money import Money
from modelgate.pricing import Pricing
from modelgate.store.sql import Record


def terms_of(job: Record) -> Terms:
    return msgspec.convert(job.terms, Terms)


def route_of(job: Record, name: str) -> Route:
    return msgspec.convert(job.routes[name], Route)


class ItemPricing(Pricing):
    def __init__(self, route: Route, terms: Terms) -> None:
        super().__init__(route, route.price.batch, terms)
        # The items of a job have few distinct sizes.
        self.share = lru_cache(maxsize=8192)(self.hold)
        self.exposure = lru_cache(maxsize=8192)(self._exposure)

    def _exposure(self, *size: int) -> Money:
        """How far the item could cost past its share."""
        return max(self.highest(*size) - self.share(*size), 0)
