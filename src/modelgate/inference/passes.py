"""What a node remembers of a key: who it is, its rules, and the prices of the models that it has used.

None of it is trusted for long. Each commit compares the rules with the database's, and turns a stale pass away.
"""

from functools import cached_property
from typing import Any

import msgspec
from sqlalchemy import Connection

from modelgate.accounts.access import Policy
from modelgate.accounts.keys import authenticate
from modelgate.billing.terms import Terms
from modelgate.clock import DAY
from modelgate.dialects.types import Endpoint
from modelgate.gateway import Gateway
from modelgate.pricing import Pricing
from modelgate.routing import Router, Target

MAX_PASSES = 10_000
MAX_MODELS_PER_PASS = 100

# A secret, and the project and the customer that the call chose.
Credentials = tuple[str, str | None, str | None]


class Option:
    """A model that may serve a request, at one owner's terms."""

    def __init__(self, target: Target, terms: Terms) -> None:
        self.target = target
        self.terms = terms
        self._by_tier: dict[str | None, Pricing] = {}

    def pricing(self, tier: str | None) -> Pricing:
        route = self.target.route
        tier = tier if tier in route.price.tiers else None
        if tier not in self._by_tier:
            self._by_tier[tier] = Pricing(route, route.price.tiers[tier] if tier else route.price.live, self.terms)
        return self._by_tier[tier]

    @cached_property
    def frozen(self) -> bytes:
        """What an async request keeps, so that its price stays as it was at submit."""
        return msgspec.json.encode((self.target.route, self.terms))


class Pass:
    def __init__(self, conn: Connection, gate: Gateway, credentials: Credentials) -> None:
        secret, project_id, customer_id = credentials
        self.caller = authenticate(conn, secret)
        self.owner = self.caller.owner_of_new_work(conn, project_id, customer_id)
        self.policy = Policy.load(conn, self.owner)
        self.rules = rules_of(self.policy)
        self.is_suspended = self.policy.suspended is not None
        self.storage: str = self.policy.tenant.storage
        self.requests_per_minute: int | None = next(
            scope.requests_per_minute for scope in self.policy.scopes if scope.kind == "key"
        )
        self._gate = gate
        self._options: dict[tuple[Endpoint, str, float], list[Option]] = {}

    def options(self, endpoint: Endpoint, model: str, now: float) -> list[Option]:
        """In the order to try them. Raises BadRequest if there are none."""
        key = (endpoint, model, now // DAY)
        options = self._options.get(key)
        if options is None:
            terms = Terms.under(self.policy, self._gate.config.jobs.hold_margin_percent, now)
            targets = Router(self._gate.catalog, self.policy, endpoint, now).targets(model)
            if len(self._options) == MAX_MODELS_PER_PASS:
                self._options.clear()
            options = self._options[key] = [Option(target, terms) for target in targets]
        return options


class Passes:
    def __init__(self, gate: Gateway) -> None:
        self._gate = gate
        self._known: dict[Credentials, Pass] = {}
        self.remembered = self._known.get

    async def load(self, credentials: Credentials) -> Pass:
        self._known.pop(credentials, None)
        loaded = await self._gate.db.read(Pass, self._gate, credentials)
        if len(self._known) >= MAX_PASSES:
            del self._known[next(iter(self._known))]
        self._known[credentials] = loaded
        return loaded


def rules_of(policy: Policy) -> list[Any]:
    """All of a policy but its running totals."""
    return [
        {name: value for name, value in zip(row._fields, row, strict=True) if name not in ("balance", "held")}
        for row in (policy.tenant, *policy.scopes)
    ]
