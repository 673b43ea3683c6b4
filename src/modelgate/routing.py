"""Chooses the model that serves a request: the one that it names, or the first alternative that fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from modelgate.accounts.access import Policy
from modelgate.catalog import Catalog, Route
from modelgate.dialects import wire_endpoint
from modelgate.dialects.types import BadRequest, Endpoint, ModelProfile

MODEL_NOT_ALLOWED = "model_not_allowed"


@dataclass(frozen=True)
class Target:
    """A route, and how it is spoken to for one endpoint."""

    route: Route
    profile: ModelProfile
    wire: Endpoint

    @staticmethod
    def of(route: Route, endpoint: Endpoint) -> "Target":
        profile = route.profile
        wire = wire_endpoint(endpoint, profile)
        if wire is None:
            raise BadRequest("endpoint_not_supported", "model", f"The model {route.name} does not serve {endpoint}.")
        return Target(route, profile, wire)


@dataclass(frozen=True)
class Router:
    catalog: Catalog
    policy: Policy
    endpoint: Endpoint
    now: float

    def targets(self, name: str) -> list[Target]:
        """The models that may serve a request that names `name`, in the order to try them. Never empty."""
        self.require_allowed(name)
        settings = self.catalog.settings(name)
        if settings is None:
            raise BadRequest("model_not_found", "model", f"There is no model {name[:200]!r}. See GET /v1/models.")
        targets, reasons = [], []
        for candidate in name, *settings.alternatives:
            try:
                targets.append(self.target(candidate))
            except BadRequest as reason:
                reasons.append(reason)
        if not targets:
            raise reasons[0]
        return targets

    def require_allowed(self, name: str) -> None:
        """Allowed models are the names that callers use. Which alternatives stand behind one is the operator's say."""
        if not self.policy.allows_model(name):
            raise BadRequest(MODEL_NOT_ALLOWED, "model", f"This key may not use the model {name[:200]!r}.")

    def target(self, name: str) -> Target:
        route = self.catalog.route(name, self.now)
        if route is None:
            raise BadRequest("model_not_priced", "model", f"The model {name} has no price. The operator can set one.")
        if not self.policy.allows_region(route.region):
            message = f"The model {name} runs in region {route.region or 'unknown'}, which this account may not use."
            raise BadRequest("region_not_allowed", "model", message)
        return Target.of(route, self.endpoint)


def usable_routes(
    catalog: Catalog, policy: Policy, now: float, names: Sequence[str] = ()
) -> Iterator[tuple[str, Route]]:
    """Each name that the policy allows, with the first route behind it that has a price and is in an allowed region."""
    for name in filter(policy.allows_model, names or catalog.names()):
        if settings := catalog.settings(name):
            routes = (catalog.route(candidate, now) for candidate in (name, *settings.alternatives))
            if route := next((route for route in routes if route and policy.allows_region(route.region)), None):
                yield name, route
