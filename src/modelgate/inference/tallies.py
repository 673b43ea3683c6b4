"""Requests' part in the running totals. A request is counted as it ends, since its model can change until then."""

from collections import defaultdict

from sqlalchemy import Connection

from modelgate.accounts.access import Owner
from modelgate.clock import DAY
from modelgate.dialects.types import BadRequest
from modelgate.inference.records import ABSORBED, Loss, Request, Status
from modelgate.money import Money
from modelgate.settings import Config
from modelgate.totals.counting import ErrorCounts, count
from modelgate.totals.tally import Kind, Place, Tally

# The kind of a provider that the settings no longer have.
GONE = "unknown"


class RequestTallies:
    """What one shared commit adds."""

    def __init__(self, config: Config, now: float) -> None:
        self._providers, self._now = config.providers, now
        self._tallies: defaultdict[Place, Tally] = defaultdict(Tally)
        self._errors = ErrorCounts()

    def ended(self, owner: Owner, request: Request, is_billed: bool, provider_cost: Money) -> None:
        tally = self._at(owner, request, request.route, request.provider)
        tally.submitted += 1
        tally.add_ended(request.status)
        tally.add_times(request.created_at, request.started_at, self._now, self._now, 1)
        tally.estimated += request.estimated_cost
        tally.customer_estimated += request.customer_estimated_cost
        if is_billed:
            tally.billed += 1
            tally.settled += request.cost
            tally.customer_settled += request.customer_cost
            tally.provider_cost += provider_cost
            tally.input += request.input
            tally.cache_read += request.cache_read
            tally.cache_write += request.cache_write
            tally.output += request.output
            tally.reasoning += request.reasoning
        if request.attempts > 1:
            tally.retries += request.attempts - 1
            tally.retries_succeeded += request.status == Status.COMPLETED
        if request.error_class == "validation":
            kind = _kind(request.is_async)
            self._errors.add(owner, request.day, kind, request.endpoint, "failed", request.route, request.error_code)

    def lost(self, owner: Owner, request: Request, loss: Loss) -> None:
        tally = self._at(owner, request, loss.route, loss.provider)
        tally.losses += loss.amount
        if loss.reason != ABSORBED:
            tally.provider_cost += loss.amount

    def refused(self, owner: Owner, is_async: bool, endpoint: str, model: str | None, reason: BadRequest) -> None:
        day = int(self._now // DAY)
        self._errors.add(owner, day, _kind(is_async), endpoint, "refused", model, reason.code, reason.field)

    def save(self, conn: Connection) -> None:
        count(conn, self._tallies)
        self._errors.save(conn)

    def _at(self, owner: Owner, request: Request, route: str, account: str) -> Tally:
        provider = self._providers[account].kind if account in self._providers else GONE
        return self._tallies[Place.of(owner, request.day, _kind(request.is_async), route, account, provider, self._now)]


def _kind(is_async: bool) -> Kind:
    return "async" if is_async else "live"
