"""Prices one manifest on many models, in batches and live. Stores, holds and sends nothing.

The work does not grow with the number of models. Those that take the same requests share a trial, requests with the
same outline are tried once, and sizes are summed before they are priced.
"""

from bisect import bisect_left
from collections.abc import AsyncIterable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from modelgate.accounts.access import Owner, Policy
from modelgate.billing.prices import Rates
from modelgate.billing.terms import Terms
from modelgate.dialects import inspect_request
from modelgate.dialects.fit import NOT_IN_BATCH
from modelgate.dialects.types import BadRequest, Body, Demand, Endpoint
from modelgate.errors import Invalid, Problem
from modelgate.gateway import Gateway
from modelgate.inference.asks import Ask, Form
from modelgate.inference.exchange import Exchange
from modelgate.jobs.intake import require_within_limits
from modelgate.jobs.manifest import BadLine, Chunk, read_line
from modelgate.jobs.outline import outline
from modelgate.jobs.preflight import MAX_PROBLEMS, Candidate, as_problem, refusal, takes_batches
from modelgate.money import Money
from modelgate.pricing import Pricing
from modelgate.routing import Router, Target, usable_routes

MAX_OUTLINES = 20_000
# No translation makes a request this many times as large.
MOST_GROWTH = 50

_encode = msgspec.json.Encoder().encode


@dataclass(frozen=True)
class Offer:
    estimated: Money
    highest: Money


@dataclass(frozen=True)
class Compared:
    """A problem on line 0 concerns the model, whatever the lines."""

    model: str
    batch: Offer | Problem
    live: Offer | Problem


@dataclass(eq=False)
class Trial:
    """The check of a request for all the models that take the same ones. With no `candidate`, as a live call."""

    target: Target
    candidate: Candidate | None

    def objection(self, gate: Gateway, ask: Ask, size: int) -> BadRequest | None:
        try:
            if self.candidate:
                self.candidate.check(ask.form.endpoint, ask.body, ask.demand, size)
            else:
                Exchange(gate, ask, self.target)
        except BadRequest as reason:
            return reason
        return None


@dataclass
class Group:
    """The lines that fail the same trials."""

    problems: dict[Trial, Problem]  # of the first of them
    sizes: dict[int, list[int]] = field(default_factory=dict)  # summed, by how many price steps the input is past


# The models behind a name, in the order that they are tried.
Choices = list[tuple[Target, Trial]]


class Comparison:
    def __init__(self, gate: Gateway, policy: Policy, endpoint: Endpoint, names: Sequence[str]) -> None:
        now = gate.clock()
        self._gate, self.endpoint = gate, endpoint
        self.terms = Terms.under(policy, gate.config.jobs.hold_margin_percent, now)
        self.items = self.input_tokens = 0
        self.problems: list[Problem] = []
        self._trials: dict[Hashable, Trial] = {}
        self._groups: dict[frozenset[Trial], Group] = {}
        self._by_outline: dict[bytes, Group] = {}
        self._choices: dict[tuple[str, bool], Choices] = {}
        self._ruled_out: dict[tuple[str, bool], Problem] = {}
        self._names = list(dict.fromkeys(names or (name for name, _ in usable_routes(gate.catalog, policy, now))))
        router = Router(gate.catalog, policy, endpoint, now)
        for name in self._names:
            for in_batch in True, False:
                try:
                    self._choices[name, in_batch] = self._choices_of(router.targets(name), in_batch)
                except BadRequest as reason:
                    self._ruled_out[name, in_batch] = Problem(0, None, reason.code, "model", reason.message)
        prices = [target.route.price for choices in self._choices.values() for target, _ in choices]
        steps = {tier.long_above for price in prices for rates in (price.batch, price.live) for tier in _tiers(rates)}
        self._steps = sorted(steps - {0})
        self._open = list(self._trials.values())
        limits = [trial.candidate.max_request_bytes for trial in self._open if trial.candidate]
        self._surely_small = min(limits, default=float("inf")) / MOST_GROWTH

    def add(self, chunk: Chunk) -> None:
        for number, line in chunk.take():
            custom_id = None
            try:
                if item := read_line(line, self.endpoint):
                    custom_id, body = item
                    body.pop("model", None)
                    self._add(number, custom_id, body, len(line))
            except (BadLine, BadRequest, RecursionError) as error:
                self.problems.append(as_problem(number, custom_id, error))

    def results(self) -> list[Compared]:
        """Cheapest first, and then those that cannot run it."""

        def least(row: Compared) -> float:
            return min(each.estimated if isinstance(each, Offer) else float("inf") for each in (row.batch, row.live))

        return sorted(
            (Compared(name, self._offer(name, True), self._offer(name, False)) for name in self._names), key=least
        )

    def _choices_of(self, targets: list[Target], in_batch: bool) -> Choices:
        choices = []
        for target in targets:
            if in_batch and not (target.profile.batch and takes_batches(self._gate, target)):
                continue
            candidate = Candidate.of(self._gate, target, has_deadline=False) if in_batch else None
            # The framing of a line differs by a few bytes with the model's name, which only a submit counts.
            account = target.route.provider if in_batch else None
            alike = (target.profile, target.wire, target.route.max_output_tokens, account)
            choices.append((target, self._trials.setdefault(alike, Trial(target, candidate))))
        if not choices:
            raise BadRequest(NOT_IN_BATCH, "model", f"This model has no batch API for {self.endpoint}.")
        return choices

    def _add(self, number: int, custom_id: str, body: Body, line_bytes: int) -> None:
        demand = inspect_request(self.endpoint, body)
        key = sha256(_encode(outline(body) if line_bytes < self._surely_small else body)).digest()
        if (group := self._by_outline.get(key)) is None:
            if len(self._by_outline) == MAX_OUTLINES:
                self._by_outline.clear()
            group = self._by_outline[key] = self._try(number, custom_id, body, demand)
        sums = group.sizes.setdefault(bisect_left(self._steps, demand.input_tokens), [0, 0, 0])
        sums[0] += demand.input_tokens
        if demand.output_cap is None:
            sums[2] += demand.answers
        else:
            sums[1] += demand.output_cap * demand.answers
        self.items += 1
        self.input_tokens += demand.input_tokens

    def _try(self, number: int, custom_id: str, body: Body, demand: Demand) -> Group:
        ask, size = (
            Ask(Form(self.endpoint), "", body, demand, "stream" in (demand.features or ()), {}),
            len(_encode(body)),
        )
        failed = {trial: why for trial in self._open if (why := trial.objection(self._gate, ask, size))}
        key = frozenset(failed)
        if key not in self._groups:
            self._groups[key] = Group({trial: as_problem(number, custom_id, why) for trial, why in failed.items()})
            self._rule_out(self._groups[key])
        return self._groups[key]

    def _rule_out(self, group: Group) -> None:
        """A name with no model for these lines is out, and a trial that no other name needs is dropped."""
        for option, choices in list(self._choices.items()):
            if all(trial in group.problems for _, trial in choices):
                self._ruled_out[option] = group.problems[choices[0][1]]
                del self._choices[option]
        self._open = list(dict.fromkeys(trial for choices in self._choices.values() for _, trial in choices))

    def _offer(self, name: str, in_batch: bool) -> Offer | Problem:
        if (name, in_batch) in self._ruled_out:
            return self._ruled_out[name, in_batch]
        estimated = highest = 0
        for group in self._groups.values():
            route = next(target.route for target, trial in self._choices[name, in_batch] if trial not in group.problems)
            for steps, sums in group.sizes.items():
                tiers = _tiers(route.price.batch if in_batch else route.price.live)
                rates = next(tier for tier in tiers if tier.long is None or tier.long_above not in self._steps[:steps])
                pricing = Pricing(route, replace(rates, long=None), self.terms)
                estimated, highest = estimated + pricing.estimate(*sums), highest + pricing.highest(*sums)
        return Offer(estimated, highest)


def _tiers(rates: Rates | None) -> Iterator[Rates]:
    while rates:
        yield rates
        rates = rates.long


async def compare(
    gate: Gateway, owner: Owner, endpoint: Endpoint, names: Sequence[str], chunks: AsyncIterable[Chunk]
) -> Comparison:
    """A line that no model could read is refused, as in an append."""
    comparison = await gate.off_loop(Comparison, gate, await gate.db.read(Policy.load, owner), endpoint, names)
    size = 0
    async for chunk in chunks:
        size += sum(map(len, chunk.lines))
        await gate.off_loop(comparison.add, chunk)
        require_within_limits(gate, comparison.items, size)
        if len(comparison.problems) >= MAX_PROBLEMS:
            break
    if comparison.problems:
        raise refusal(comparison.problems)
    if not comparison.items:
        raise Invalid("empty_job", "There are no requests to price.", "items")
    return comparison
