"""A job's frozen terms and prices, and each item's share of its hold."""

from functools import lru_cache

import msgspec

from modelgate.billing.terms import Tariff, Terms
from modelgate.catalog import Route
from modelgate.money import Money
from modelgate.pricing import Pricing
from modelgate.store.sql import Record


def terms_of(job: Record) -> Terms:
    return msgspec.convert(job.terms, Terms)


def route_of(job: Record, name: str) -> Route:
    return msgspec.convert(job.routes[name], Route)


class ItemPricing(Pricing):
    def __init__(self, route: Route, terms: Terms, live: bool, has_deadline: bool) -> None:
        super().__init__(route, route.price.live if live else route.price.batch, terms)
        # What a batch saves is measured against this.
        self.live_tariff = None if live else Tariff(route.price.live, terms)
        # A live reply names its service tier. A batch has one price.
        self.tiers = {name: Tariff(rates, terms) for name, rates in route.price.tiers.items() if live}
        # Under a deadline any item may go live, so that is what is held, whichever way it runs.
        held = Pricing(route, route.price.live, terms) if has_deadline else self
        # The items of a job have few distinct sizes.
        self.share = lru_cache(maxsize=8192)(held.hold)
        self.exposure = lru_cache(maxsize=8192)(self._exposure)

    def _exposure(self, *size: int) -> Money:
        """How far the item could cost past its share."""
        return max(self.highest(*size) - self.share(*size), 0)
