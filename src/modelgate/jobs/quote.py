"""Prices a draft under today's rules. Holds nothing and sends nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection, bindparam, func, select

from modelgate.accounts.access import Owner, Policy
from modelgate.billing.terms import Terms
from modelgate.catalog import Route
from modelgate.dialects.types import BadRequest
from modelgate.errors import Invalid, Refusal
from modelgate.gateway import Gateway
from modelgate.jobs.deadline import live_from
from modelgate.jobs.preflight import MAX_PROBLEMS, as_problem, refusal
from modelgate.jobs.pricing import ItemPricing
from modelgate.jobs.tables import items
from modelgate.money import Money
from modelgate.routing import Router
from modelgate.store.sql import Record

_ALIKE = items.c["model", "route", "input_tokens", "capped_tokens", "uncapped_answers"]
_GROUPS = (
    select(func.count(), func.min(items.c.position), func.max(items.c.position), *_ALIKE)
    .where(items.c.job == bindparam("job"), items.c.position <= bindparam("last"))
    .group_by(*_ALIKE)
    .execution_options(yield_per=2000)
)


@dataclass
class RouteQuote:
    """The items that one model will serve."""

    route: Route
    pricing: ItemPricing
    first_position: int
    last_position: int = 0
    items: int = 0
    reused: int = 0  # of the items; the amounts leave them out
    input_tokens: int = 0
    estimated: Money = 0
    hold: Money = 0
    highest: Money = 0

    def add_cost(self, count: int, size: Sequence[int]) -> None:
        self.input_tokens += count * size[0]
        self.estimated += count * self.pricing.estimate(*size)
        self.hold += count * self.pricing.share(*size)
        self.highest += count * self.pricing.highest(*size)

    def leave_out(self, count: int, size: Sequence[int]) -> None:
        self.reused += count
        self.add_cost(-count, size)


@dataclass
class Quote:
    owner: Owner
    terms: Terms
    live_from_for: Callable[[int], float | None]  # so many items to run
    routes: dict[str, RouteQuote] = field(default_factory=dict)

    @property
    def live_from(self) -> float | None:
        return self.live_from_for(sum(part.items - part.reused for part in self.routes.values()))

    @property
    def reused(self) -> int:
        return sum(part.reused for part in self.routes.values())

    @property
    def estimated(self) -> Money:
        return sum(part.estimated for part in self.routes.values())

    @property
    def hold(self) -> Money:
        return sum(part.hold for part in self.routes.values())

    @property
    def highest(self) -> Money:
        return sum(part.highest for part in self.routes.values())


def quote_job(conn: Connection, gate: Gateway, job: Record, owner: Owner) -> Quote:
    """Lines were checked as they arrived. What can have changed since is checked again: models, regions and prices."""
    if not job.submitted:
        raise Invalid("empty_job", "This job has no items. Append some first.", "items")
    now = gate.clock()
    policy = Policy.load(conn, owner)
    router = Router(gate.catalog, policy, job.endpoint, now)
    terms = Terms.under(policy, gate.config.jobs.hold_margin_percent, now)
    quote = Quote(owner, terms, partial(live_from, gate, job))
    has_deadline = job.finish_by is not None
    for count, first, last, model, name, *size in conn.execute(_GROUPS, {"job": job.no, "last": job.last_position}):
        try:
            router.require_allowed(model)
            if name not in quote.routes:
                route = router.target(name).route
                pricing = ItemPricing(route, quote.terms, has_deadline or route.profile.live_only, has_deadline)
                quote.routes[name] = RouteQuote(route, pricing, first)
        except BadRequest as reason:
            raise _refuse_lines(conn, job, model, name, reason) from None
        part = quote.routes[name]
        part.first_position, part.last_position = min(part.first_position, first), max(part.last_position, last)
        part.items += count
        part.add_cost(count, size)
    return quote


def _refuse_lines(conn: Connection, job: Record, model: str, route: str, reason: BadRequest) -> Refusal:
    lines = select(items.c.position, items.c.custom_id).order_by(items.c.position).limit(MAX_PROBLEMS)
    found = conn.execute(lines.where(items.c.job == job.no, items.c.model == model, items.c.route == route))
    return refusal([as_problem(position, custom_id, reason) for position, custom_id in found])
