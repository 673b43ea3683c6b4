"""One accepted request on its way: it tries each model in turn, and keeps count of the money."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from modelgate.accounts.access import Owner
from modelgate.dialects.types import BadRequest, Reply, Usage
from modelgate.gateway import Gateway
from modelgate.inference.asks import Ask
from modelgate.inference.changes import End, Raise
from modelgate.inference.desk import Desk
from modelgate.inference.exchange import BrokenAnswer, Exchange, Fault
from modelgate.inference.passes import Option
from modelgate.inference.records import ABSORBED, Loss, Part, Request, Status
from modelgate.inference.references import objects_in
from modelgate.money import Money
from modelgate.providers.base import AccountFault, OutcomeUnknown, ProviderError, Rejected, Unknown

T = TypeVar("T")
Offer = tuple[Option, Exchange]

NOT_A_WORD = re.compile(r"\W")


class NoAnswer(Exception):
    """No model answered. `fault` and `error` are about the first that was tried."""

    def __init__(self, fault: Fault, error: ProviderError) -> None:
        self.fault = fault
        self.error = error
        self.all_errors: list[ProviderError] = []


def offers(gate: Gateway, ask: Ask, options: Sequence[Option]) -> Iterator[Offer]:
    """The request written for each model that can take it. Raises BadRequest if none can."""
    reasons = []
    for option in options:
        try:
            yield option, Exchange(gate, ask, option.target)
        except BadRequest as reason:
            reasons.append(reason)
    if len(reasons) == len(options):
        raise reasons[0]


class Ticket:
    """`request` is this ticket's working copy of the row. Only a commit makes it true."""

    def __init__(self, desk: Desk, owner: Owner, request: Request, ask: Ask, options: Sequence[Option]) -> None:
        self._desk, self._owner, self.request = desk, owner, request
        demand = self._demand = ask.demand
        cap = demand.output_cap
        self._size = (demand.input_tokens, (cap or 0) * demand.answers, demand.answers if cap is None else 0)
        self._offers = offers(desk.gate, ask, options)
        self.option, self.exchange = next(self._offers)
        self._losses: list[Loss] = []
        self._account_faults: dict[str, str] = {}
        self._note_model()

    def quote(self) -> None:
        """Fill in the hold for the first model."""
        request = self.request
        request.reserved = self._hold(self.option)
        request.customer_reserved = self.option.terms.for_customer(request.reserved)

    async def first_answer(self, send: Callable[[Exchange], Awaitable[T]]) -> T:
        """From the first model that is not down. Raises NoAnswer."""
        failed = None
        while True:
            throttle = self._desk.gate.throttles[self.request.provider]
            throttle.callers += 1
            try:
                return await send(self.exchange)
            except ProviderError as error:
                if not self.request.is_async:
                    throttle.caller_failed(error)
                self._note_failure(error)
                failed = failed or NoAnswer(self.exchange.fault(error), error)
                failed.all_errors.append(error)
                # An unknown model, or a request too large for its limit, may do on another. Any other refusal is final.
                is_final = isinstance(error, Rejected) and not isinstance(error, Unknown) and error.status != 429
            finally:
                throttle.callers -= 1
            if is_final or not await self._give_way():
                raise failed

    def settle(
        self, reply: Reply, answer: bytes, content: Mapping[Part, bytes] | None, cut: Fault | None = None
    ) -> Awaitable[Request]:
        """Bill what the model used. `answer` is the whole answer, or the last event of a stream."""
        request = self.request
        usage, (provider_cost, request.cost, request.customer_cost) = self._charge(reply)
        request.provider_cost += provider_cost
        if request.cost > request.reserved and self.option.terms.absorbs_overage:
            self._losses.append(Loss(request.cost - request.reserved, ABSORBED, request.route, request.provider))
            request.cost, request.customer_cost = request.reserved, request.customer_reserved
        request.input, request.cache_read, request.cache_write = usage.input, usage.cache_read, usage.cache_write
        request.output, request.reasoning, request.estimated = usage.output, usage.reasoning, reply.estimated
        request.tier = reply.tier and _word(reply.tier)
        request.response_status = 200
        if cut:
            self._note_fault(cut)
        elif reason := reply.blocked or reply.broken:
            self._note_fault(Fault("safety" if reply.blocked else "provider", _word(reason), ""))
        else:
            request.status, request.error_class, request.error_code = Status.COMPLETED, None, None
        objects = objects_in(answer, usage, self.exchange.ask.stream) if request.endpoint == "responses" else ()
        end = End(self._owner, request, True, self._losses, content, objects, self._account_faults, provider_cost)
        return self._desk.end(end)

    def release(self, fault: Fault, retry_at: float | None = None) -> Awaitable[Request]:
        """End unbilled; or, with `retry_at`, go back to the queue with the hold kept."""
        request = self.request
        self._note_fault(fault)
        content = None
        if retry_at is not None:
            request.status, request.due_at = Status.QUEUED, min(retry_at, request.expires_at)
        elif request.is_async:
            content = {Part.REASON: fault.message.encode()}
        return self._desk.end(End(self._owner, request, False, self._losses, content, (), self._account_faults))

    def lose(self, amount: Money, reason: str) -> None:
        """The provider charged this, or may have, for nothing that could be delivered."""
        if amount:
            self.request.provider_cost += amount
            self._losses.append(Loss(amount, reason, self.request.route, self.request.provider))

    async def _give_way(self) -> bool:
        """Turn to the next alternative whose money can be held."""
        for option, exchange in self._offers:
            if (hold := self._hold(option)) > self.request.reserved:
                await self._raise_hold(option, hold)
                if self.request.reserved < hold:
                    continue
            self.option, self.exchange = option, exchange
            self._note_model()
            return True
        return False

    async def _raise_hold(self, option: Option, hold: Money) -> None:
        request = self.request
        raising = self._desk.submit(Raise(self._owner, request, option.terms, hold))
        try:
            await asyncio.shield(raising)
        finally:
            # Even a call that is being stopped must learn what it holds, so as to give all of it back.
            stored = await raising
            if (stored.node, stored.attempts) == (request.node, request.attempts):
                request.reserved, request.customer_reserved = stored.reserved, stored.customer_reserved

    def _hold(self, option: Option) -> Money:
        return option.pricing(self._demand.tier).hold(*self._size)

    def _charge(self, reply: Reply) -> tuple[Usage, tuple[Money, Money, Money]]:
        usage, tier = reply.usage, reply.tier
        if reply.estimated:
            tier = tier or self._demand.tier
            if not (usage.input or usage.cache_read or usage.cache_write):
                usage = replace(usage, input=self._demand.input_tokens)
        return usage, (0, 0, 0) if reply.free else self.option.pricing(tier).tariff.charge(usage)

    def _note_model(self) -> None:
        request, route, pricing = self.request, self.option.target.route, self.option.pricing(self._demand.tier)
        request.route, request.provider = route.name, route.provider
        expected = pricing.tariff.charge(pricing.expected_usage(*self._size))
        request.estimated_provider_cost, request.estimated_cost, request.customer_estimated_cost = expected

    def _note_failure(self, error: ProviderError) -> None:
        request = self.request
        if isinstance(error, AccountFault):
            self._account_faults[request.provider] = f"{error.code}: {self.exchange.clean(error.message)}"
        if isinstance(error, BrokenAnswer):
            self.lose(self._charge(error.reply)[1][0], error.code)
        elif isinstance(error, OutcomeUnknown) and error.status is None:
            self.lose(request.estimated_provider_cost, error.code)
        elif share := self.exchange.answered_share:
            self.lose(round(request.estimated_provider_cost * share), error.code)
        if error.status:
            request.response_status = self.exchange.fault(error).status

    def _note_fault(self, fault: Fault) -> None:
        request = self.request
        request.status = Status.CANCELLED if fault.error_class == "cancelled" else Status.FAILED
        request.error_class, request.error_code = fault.error_class, fault.code


def _word(text: str) -> str:
    """A provider's code, fit to be stored in the clear."""
    return NOT_A_WORD.sub("_", text[:48])
