"""Finds a model's price: the operator's if there is one, else the catalogue's (the data bundled in genai-prices)."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

from genai_prices.data import providers
from genai_prices.types import ModelInfo, Provider
from msgspec.structs import replace

from modelgate.billing.prices import USD_PER_MILLION, USD_PER_THOUSAND, Price, Rates
from modelgate.settings import PriceSettings, ProviderKind

CONFIGURED = "configured"
CATALOGUE = "genai-prices"
BATCH_DISCOUNT = "documented batch discount"
TIER_FACTOR = "documented tier factor"

# Our name for each token rate, the catalogue's, and the rate that applies where it has none.
TOKEN_RATES = {
    "input": ("input_mtok", ""),
    "output": ("output_mtok", ""),
    "cache_read": ("cache_read_mtok", "input"),
    "cache_write": ("cache_write_mtok", "input"),
    "cache_write_long": ("cache_write_1h_mtok", "cache_write"),
    "input_audio": ("input_audio_mtok", "input"),
    "input_image": ("input_image_mtok", "input"),
    "input_video": ("input_video_mtok", "input"),
    "cache_read_audio": ("cache_audio_read_mtok", "cache_read"),
    "output_audio": ("output_audio_mtok", "output"),
    "output_image": ("output_image_mtok", "output"),
    "output_video": ("output_video_mtok", "output"),
}
# The one entry whose lack of rates means "free". The others are priced by the hour or the page, or not at all.
MODERATION_ENTRY, MODERATION_MODEL = "moderation", "omni-moderation-latest"


@dataclass(frozen=True)
class Terms:
    """What a kind of provider documents for all its models. It fills the catalogue's gaps."""

    catalogue_id: str | None = None
    own_models: tuple[str, ...] = ("",)  # prefixes; Google's list also holds other makers' models on Vertex
    batch_factor: Fraction = Fraction(1, 2)
    tier_factors: dict[str, str] = field(default_factory=dict)
    ratios: dict[str, str] = field(default_factory=dict)  # to the input rate, as on its current models
    web_search: str = "0"
    file_search: str = "0"


TERMS: dict[ProviderKind, Terms] = {
    "openai": Terms(
        "openai",
        tier_factors={"flex": "0.5", "priority": "2", "fast": "2"},
        ratios={"output_mtok": "5", "cache_read_mtok": "0.1", "cache_write_mtok": "1.25"},
        web_search="10",
        file_search="2.5",
    ),
    "anthropic": Terms(
        "anthropic",
        tier_factors={"fast": "2"},
        ratios={"output_mtok": "5", "cache_read_mtok": "0.1", "cache_write_mtok": "1.25"},
        web_search="10",
    ),
    "gemini": Terms(
        "google",
        own_models=("gemini", "gemma", "genie"),
        tier_factors={"flex": "0.5", "priority": "1.8"},
        ratios={"output_mtok": "5", "cache_read_mtok": "0.1"},
        web_search="14",
    ),
    "openai-compatible": Terms(batch_factor=Fraction(1), ratios={"output_mtok": "1"}),
}


def find_price(
    kind: ProviderKind, model: str, price: PriceSettings | None, batch_price: PriceSettings | None, now: float
) -> Price | None:
    """None means that the model has no price, and must be refused."""
    terms = TERMS[kind]
    entry = _find_entry(terms, model)
    listed = _listed_price(terms, entry, datetime.fromtimestamp(now, UTC)) if entry else None
    if price is None and batch_price is None:
        return listed

    pattern = listed if listed and listed.live.input else _usual_price(terms)
    if batch_price is None:
        assert price is not None
        live = _configured(price, pattern.live)
        batch = _discounted(terms, live)
    elif price is not None:
        live = _configured(price, pattern.live)
        batch = _configured(batch_price, _batch_pattern(price, live, pattern.batch))
    else:
        batch = _configured(batch_price, pattern.batch)
        if listed:
            return replace(listed, batch=batch)
        live = _scaled(batch, 1 / terms.batch_factor, f"{CONFIGURED} batch price, before the discount")
    tiers = {
        name: _scaled(live, Fraction(rates.input, pattern.live.input), f"{CONFIGURED}, {TIER_FACTOR}")
        for name, rates in pattern.tiers.items()
    }
    return Price(live, batch, tiers)


def priced_models(kind: ProviderKind) -> list[str]:
    """The provider's own models that the catalogue prices. It also matches their dated names."""
    terms = TERMS[kind]
    provider = _catalogue(terms)
    return [
        MODERATION_MODEL if entry.id == MODERATION_ENTRY else entry.id
        for entry in (provider.models if provider else [])
        # The fine-tuning entries are patterns, not names.
        if entry.id.startswith(terms.own_models) and not entry.id.startswith("ft:") and _has_price(entry)
    ]


def _catalogue(terms: Terms) -> Provider | None:
    return next((provider for provider in providers if provider.id == terms.catalogue_id), None)


def _find_entry(terms: Terms, model: str) -> ModelInfo | None:
    provider = _catalogue(terms)
    entry = provider.find_model(model.removeprefix("models/")) if provider else None
    return entry if entry and entry.id.startswith(terms.own_models) and _has_price(entry) else None


def _has_price(entry: ModelInfo) -> bool:
    periods = [period.prices for period in entry.prices] if isinstance(entry.prices, list) else [entry.prices]
    return entry.id == MODERATION_ENTRY or all(prices.input_mtok is not None for prices in periods)


def _listed_price(terms: Terms, entry: ModelInfo, moment: datetime) -> Price:
    def rates(context: dict[str, str]) -> Rates:
        return _read_rates(terms, vars(entry.get_prices(moment, context)))

    price = _with_documented_terms(terms, rates({}))
    batch, tiers = price.batch, dict(price.tiers)
    # Asked for a variant that it lacks, the catalogue silently gives the live price. So ask only for those it has.
    contexts = {
        name: variant.when
        for variant in entry.price_variants or []
        if variant.constraint is None or variant.constraint.active(moment)
        for name in variant.when.values()
        if name != "default"
    }
    if "batch" in contexts:
        batch = rates(contexts.pop("batch"))
        if "flex" in tiers:
            tiers["flex"] = batch
    return Price(price.live, batch, tiers | {name: rates(context) for name, context in contexts.items()})


def _usual_price(terms: Terms) -> Price:
    """The shape of a price at this kind of provider, for a model that the catalogue does not know."""
    ratios = {key: Decimal(ratio) for key, ratio in terms.ratios.items()}
    return _with_documented_terms(terms, _read_rates(terms, {"input_mtok": Decimal(1), **ratios}))


def _with_documented_terms(terms: Terms, live: Rates) -> Price:
    tiers = {
        name: _scaled(live, Fraction(factor), f"{live.source}, {TIER_FACTOR}")
        for name, factor in terms.tier_factors.items()
    }
    return Price(live, _discounted(terms, live), tiers)


def _read_rates(terms: Terms, listed: dict[str, Any], input_tokens: int = 0) -> Rates:
    """The catalogue's rates for a request of this size, chained to those of the next long-context tier."""
    usd: dict[str, Decimal] = {}
    thresholds = []
    for key, price in listed.items():
        if isinstance(price, Decimal):
            usd[key] = price
        elif price is not None:
            usd[key] = next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base)
            thresholds += [tier.start for tier in price.tiers if tier.start >= input_tokens]
    if "cache_write_mtok" in usd:
        # The catalogue lacks OpenAI's 12-hour writes. Like Anthropic's 1-hour ones, they cost twice the input.
        usd.setdefault("cache_write_1h_mtok", 2 * usd["input_mtok"])
    if "input_audio_mtok" in usd and "cache_read_mtok" not in usd:
        usd["cache_audio_read_mtok"] = usd["input_audio_mtok"]

    tokens: dict[str, int] = {}
    for name, (key, otherwise) in TOKEN_RATES.items():
        tokens[name] = round(usd[key] * USD_PER_MILLION) if key in usd else tokens.get(otherwise, 0)
    return Rates(
        source=CATALOGUE,
        web_search=round(usd.get("web_searches_kcount", Decimal(terms.web_search)) * USD_PER_THOUSAND),
        file_search=round(usd.get("storage_searches_kcount", Decimal(terms.file_search)) * USD_PER_THOUSAND),
        long_above=min(thresholds, default=0),
        long=_read_rates(terms, listed, min(thresholds) + 1) if thresholds else None,
        **tokens,
    )


def _configured(price: PriceSettings, pattern: Rates) -> Rates:
    """A flat price. Each rate left out keeps the ratio that it has in `pattern` to the rate that it follows."""
    given = {name: Fraction(usd) for name, usd in price.model_dump(exclude_none=True).items()}
    tokens: dict[str, int] = {}
    for name, (_, follows) in TOKEN_RATES.items():
        if name in given:
            tokens[name] = round(given[name] * USD_PER_MILLION)
            continue
        anchor = follows if follows in given and getattr(pattern, follows) else "input"
        tokens[name] = round(Fraction(tokens[anchor] * getattr(pattern, name), getattr(pattern, anchor)))
    web_search = round(given["web_search"] * USD_PER_THOUSAND) if "web_search" in given else pattern.web_search
    return replace(pattern, source=CONFIGURED, web_search=web_search, long_above=0, long=None, **tokens)


def _batch_pattern(price: PriceSettings, live: Rates, listed_batch: Rates) -> Rates:
    """The ratios for a configured batch price: the operator's own where the live price states them."""
    stated = price.model_dump(exclude_none=True).keys() & TOKEN_RATES.keys() if live.input else set()
    tokens = {name: round(Fraction(getattr(live, name) * listed_batch.input, live.input)) for name in stated}
    return replace(listed_batch, web_search=live.web_search, **tokens)


def _discounted(terms: Terms, live: Rates) -> Rates:
    return live if terms.batch_factor == 1 else _scaled(live, terms.batch_factor, f"{live.source}, {BATCH_DISCOUNT}")


def _scaled(rates: Rates, factor: Fraction, source: str) -> Rates:
    """Tool fees stay as they are: no discount or service tier touches them."""
    tokens = {name: round(getattr(rates, name) * factor) for name in TOKEN_RATES}
    return replace(rates, source=source, long=rates.long and _scaled(rates.long, factor, source), **tokens)
