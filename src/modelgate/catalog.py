"""The models that the gateway offers: the operator's aliases, and each provider's models under their own names."""

import re
from functools import lru_cache

from msgspec import Struct

from modelgate.billing.price_book import find_price, priced_models
from modelgate.billing.prices import Price
from modelgate.clock import DAY
from modelgate.dialects.types import ModelProfile
from modelgate.providers.capabilities import model_profile, owns_model, provider_profile
from modelgate.settings import Config, ModelSettings, ProviderKind

# A model's own name goes into providers' URLs, so it may hold nothing that means something there.
OWN_NAME = re.compile(r"[A-Za-z0-9._-]{1,128}")


class Route(Struct, frozen=True):
    """A model at one provider account, with its price. A submitted job keeps a copy."""

    name: str
    provider: str
    kind: ProviderKind
    region: str | None
    model: str
    price: Price
    max_output_tokens: int
    expected_output_tokens: int

    @property
    def profile(self) -> ModelProfile:
        return model_profile(self.kind, self.model)

    @property
    def longest_output(self) -> int:
        """The most tokens that one answer to a request with no cap can have."""
        profile = self.profile
        if profile.requires_output_cap:
            return min(self.max_output_tokens, profile.output_limit or self.max_output_tokens)
        return profile.output_limit or self.max_output_tokens


class Catalog:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._route_on = lru_cache(maxsize=1024)(self._resolve)

    def settings(self, name: str) -> ModelSettings | None:
        if name in self._config.models:
            return self._config.models[name]
        model = name.removeprefix("models/")
        providers = self._config.providers
        owners = [account for account, provider in providers.items() if owns_model(provider.kind, model)]
        if not owners or not OWN_NAME.fullmatch(model):
            return None
        # Another service of the same shape may be listed first; the account that bears the kind's name is the real one.
        return ModelSettings(provider=min(owners, key=lambda account: account != providers[account].kind), model=model)

    def route(self, name: str, now: float) -> Route | None:
        """None for a model that is unknown or has no price."""
        # Published prices change at midnight UTC.
        return self._route_on(name, int(now // DAY))

    def names(self) -> list[str]:
        kinds = {provider.kind for provider in self._config.providers.values()}
        return list(dict.fromkeys([*self._config.models, *(name for k in sorted(kinds) for name in priced_models(k))]))

    def _resolve(self, name: str, day: int) -> Route | None:
        model = self.settings(name)
        if model is None:
            return None
        provider = self._config.providers[model.provider]
        price = find_price(provider.kind, model.model, model.price, model.batch_price, day * DAY)
        if price is None:
            return None
        return Route(
            name=name,
            provider=model.provider,
            kind=provider.kind,
            region=provider.region or provider_profile(provider.kind).default_region,
            model=model.model,
            price=price,
            max_output_tokens=model.max_output_tokens,
            expected_output_tokens=model.expected_output_tokens,
        )
