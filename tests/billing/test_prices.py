from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

import genai_prices
import msgspec
import pytest
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

from modelgate.billing.price_book import find_price, priced_models
from modelgate.billing.prices import EXACT_PER_UNIT, Price
from modelgate.dialects.types import Usage
from modelgate.money import UNITS_PER_USD, divide, format_money
from modelgate.settings import PriceSettings

CATALOGUE_IDS = {"openai": "openai", "anthropic": "anthropic", "gemini": "google"}
CATALOGUES = {kind: next(p for p in providers if p.id == name) for kind, name in CATALOGUE_IDS.items()}
NOW = datetime(2027, 1, 2, tzinfo=UTC)
MILLION = 1_000_000


def price_of(kind, model, price=None, batch_price=None, moment=NOW):
    configured = [rates and PriceSettings(**rates) for rates in (price, batch_price)]
    return find_price(kind, model, *configured, moment.timestamp())


def usd(rates, **usage):
    return Decimal(rates.exact(Usage(**usage))) / (EXACT_PER_UNIT * UNITS_PER_USD)


def models_of(kind):
    fine_tuned = ["ft:gpt-3.5-turbo-0125:x", "ft:gpt-4o-2024-08-06:x", "ft:gpt-4o-mini-2024-07-18:x"]
    return priced_models(kind) + (fine_tuned if kind == "openai" else [])


def moments_of(entry):
    """Now, and both sides of each change in the model's price."""
    dated = [*(entry.prices if isinstance(entry.prices, list) else []), *(entry.price_variants or [])]
    days = {each.constraint.start_date for each in dated if each.constraint}
    starts = [datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() for day in days]
    return [NOW, *(datetime.fromtimestamp(start + offset, UTC) for start in starts for offset in (-1, 0))]


def catalogue_usd(kind, model, usage, moment, context=None):
    theirs = genai_prices.Usage(
        input_tokens=usage.input + usage.cache_read + usage.cache_write,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_long,
        input_audio_tokens=usage.input_audio + usage.cache_read_audio,
        cache_audio_read_tokens=usage.cache_read_audio,
        input_image_tokens=usage.input_image,
        cache_image_read_tokens=0,
        input_video_tokens=usage.input_video,
        output_tokens=usage.output,
        output_audio_tokens=usage.output_audio,
        output_image_tokens=usage.output_image,
        output_video_tokens=usage.output_video,
        web_searches=usage.web_searches,
        storage_searches=usage.file_searches,
    )
    return genai_prices.calc_price(
        theirs, model, provider_id=CATALOGUE_IDS[kind], genai_request_timestamp=moment, price_context=context
    ).total_price


def assert_agrees(kind, model, usage, moment):
    entry = CATALOGUES[kind].find_model(model)
    listed = entry.get_prices(moment)
    # Where the catalogue lacks one of these rates we use the documented one, which is tested on its own.
    usage = msgspec.structs.replace(
        usage,
        cache_write_long=usage.cache_write_long if listed.cache_write_1h_mtok or not listed.cache_write_mtok else 0,
        web_searches=usage.web_searches if listed.web_searches_kcount else 0,
        file_searches=usage.file_searches if listed.storage_searches_kcount else 0,
    )
    price = price_of(kind, model, moment=moment)
    ours = {"default": price.live, "batch": price.batch, **price.tiers}
    contexts = {"default": None}
    for variant in entry.price_variants or []:
        if variant.constraint is None or variant.constraint.active(moment):
            contexts |= dict.fromkeys(variant.when.values(), variant.when)
    expected = {name: catalogue_usd(kind, model, usage, moment, context) for name, context in contexts.items()}
    if "batch" not in expected:
        fees = Usage(web_searches=usage.web_searches, file_searches=usage.file_searches)
        expected["batch"] = (expected["default"] + catalogue_usd(kind, model, fees, moment)) / 2
    actual = {name: usd(ours[name], **msgspec.structs.asdict(usage)) for name in expected}
    assert actual == expected, (model, moment)


def usage_with_every_part(total_input):
    return Usage(total_input - 1700, 1100, 600, 900, 400, 70, 13, 17, 19, 23, 29, 31, 2, 3, output_video=37)


@pytest.mark.parametrize("kind", CATALOGUES)
def test_every_model_agrees_with_genai_prices_on_both_sides_of_each_date_and_threshold(kind):
    for model in models_of(kind):
        for moment in moments_of(CATALOGUES[kind].find_model(model)):
            threshold = price_of(kind, model, moment=moment).live.long_above
            for total_input in (threshold, threshold + 1) if threshold else (2000, 500_000):
                assert_agrees(kind, model, usage_with_every_part(total_input), moment)


@st.composite
def usages(draw):
    total = draw(st.sampled_from([0, 100_000, 128_000, 200_000, 272_000])) + draw(st.integers(-2, 3000))

    def split(whole, parts):
        cuts = sorted(draw(st.integers(0, max(whole, 0))) for _ in range(parts))
        return [high - low for low, high in zip([0, *cuts], cuts, strict=False)]

    cache_read, cache_write = split(total, 2)
    uncached, output = max(total, 0) - cache_read - cache_write, draw(st.integers(0, 200_000))
    return Usage(
        *(uncached, cache_read, cache_write, output),
        *split(output, 1),
        *split(cache_write, 1),
        *split(uncached, 3),
        *split(cache_read, 1),
        *split(output, 2),
        *split(20, 2),
    )


@pytest.mark.parametrize("kind", CATALOGUES)
@settings(derandomize=True, max_examples=12, deadline=None)
@given(usage=usages())
def test_any_usage_agrees_with_genai_prices_on_every_model(kind, usage):
    for model in models_of(kind):
        assert_agrees(kind, model, usage, NOW)


@pytest.mark.parametrize("kind", CATALOGUES)
def test_only_entries_with_no_token_rate_and_other_makers_models_are_left_out(kind):
    covered = {CATALOGUES[kind].find_model(model).id for model in models_of(kind)}
    for entry in CATALOGUES[kind].models:
        is_own = kind != "gemini" or entry.id.startswith(("gemini", "gemma", "genie"))
        has_rates = entry.get_prices(NOW).input_mtok is not None or entry.id == "moderation"
        assert (entry.id in covered) == (is_own and has_rates), entry.id


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("openai", "no-such-model"),
        ("openai", "whisper-1"),
        ("openai", "claude-haiku-4-5"),
        ("gemini", "claude-haiku-4-5"),
        ("gemini", "gemma-3"),
        ("openai-compatible", "gpt-4o-mini"),
    ],
)
def test_a_model_with_no_token_price_is_unpriced(kind, model):
    """B7"""
    assert price_of(kind, model) is None
    assert model not in priced_models(kind)


def test_a_price_of_zero_is_a_price():
    """B7"""
    for price in (price_of("openai", "mine", {"input": "0"}), price_of("openai", "omni-moderation-latest")):
        assert usd(price.live, input=9, cache_read=9, cache_write=9, output=9) == 0
        assert usd(price.batch, input=9, cache_read=9, cache_write=9, output=9) == 0


def test_a_dated_name_has_its_models_price():
    """B7"""
    assert price_of("openai", "gpt-4o-mini-2024-07-18") == price_of("openai", "gpt-4o-mini") is not None
    assert price_of("gemini", "models/gemini-2.5-flash") == price_of("gemini", "gemini-2.5-flash") is not None


def test_cached_tokens_are_charged_once_at_their_own_batch_rate():
    """B6"""
    price = price_of("anthropic", "mine", batch_price={"input": "1", "output": "4", "cache_read": "0.10"})
    assert format_money(divide(price.batch.exact(Usage(input=200, cache_read=800)), EXACT_PER_UNIT)) == "0.0002800000"


def test_the_long_context_tier_is_chosen_per_item_and_counts_cached_input():
    """B6"""
    batch = price_of("anthropic", "claude-haiku-5-5").batch
    assert usd(batch, input=1000, cache_read=99_000) == Decimal("0.000545")
    assert usd(batch, input=1000, cache_read=99_000, cache_write=1) == Decimal("0.0027253125")


def test_a_missing_batch_rate_is_half_the_live_rate_and_says_so():
    price = price_of("gemini", "gemini-3.5-flash")
    assert usd(price.batch, input=MILLION, web_searches=1000) == Decimal("0.75") + 14
    assert (price.live.source, price.batch.source) == ("genai-prices", "genai-prices, documented batch discount")
    assert price_of("openai", "gpt-4o-mini").batch.source == "genai-prices"


def test_charges_that_the_catalogue_lacks_follow_the_documentation():
    assert usd(price_of("openai", "gpt-6-sol").live, cache_write=1000, cache_write_long=1000) == Decimal("0.004")
    haiku = price_of("anthropic", "claude-haiku-4-5")
    assert usd(haiku.batch, input=MILLION, web_searches=1000, us_only=True) == Decimal("0.55") + 10
    assert usd(price_of("anthropic", "claude-3-haiku").live, web_searches=1) == Decimal("0.01")
    flash = price_of("gemini", "gemini-3.5-flash")
    assert {name: usd(rates, input=MILLION) for name, rates in flash.tiers.items()} == {
        "flex": Decimal("0.75"),
        "priority": Decimal("2.7"),
    }


@pytest.mark.parametrize(
    ("kind", "model", "output", "cache_read", "cache_write", "cache_write_long"),
    [
        ("openai", "gpt-4o-mini", "8", "1", "2", "2"),
        ("openai", "gpt-6.1-sol", "10", "0.1", "2.5", "4"),
        ("openai", "text-embedding-3-small", "0", "2", "2", "2"),
        ("openai", "mine", "10", "0.2", "2.5", "4"),
        ("anthropic", "claude-fable-5-1", "10", "0.05", "2.5", "4"),
        ("anthropic", "mine", "10", "0.2", "2.5", "4"),
        ("gemini", "mine", "10", "0.2", "2", "2"),
        ("openai-compatible", "mine", "2", "2", "2", "2"),
    ],
)
def test_rates_left_out_follow_the_providers_ratios(kind, model, output, cache_read, cache_write, cache_write_long):
    assert price_of(kind, model, {"input": "2"}).live.as_usd_per_million() == {
        "input": "2",
        "output": output,
        "cache_read": cache_read,
        "cache_write": cache_write,
        "cache_write_long": cache_write_long,
    }


def test_a_configured_price_is_flat_and_sets_the_batch_price_and_the_tiers():
    price = price_of("openai", "gpt-6-sol", {"input": "1", "output": "4", "web_search": "3"})
    usage = {"input": MILLION, "output": MILLION, "output_audio": 500, "web_searches": 1000}
    assert (usd(price.live, **usage), usd(price.batch, **usage)) == (5 + 3, Decimal("2.5") + 3)
    assert usd(price.tiers["priority"], **usage) == 10 + 3
    assert (price.live.source, price.batch.source) == ("configured", "configured, documented batch discount")


def test_a_batch_price_takes_the_ratios_of_the_configured_live_price():
    price = price_of("openai", "gpt-4o-mini", {"input": "1", "output": "7", "cache_read": "0.1"}, {"input": "0.4"})
    assert (usd(price.batch, output=MILLION), usd(price.batch, cache_read=MILLION)) == (Decimal("2.8"), Decimal("0.04"))


def test_a_batch_price_alone_stands_beside_the_listed_price_or_implies_one():
    batch_price = {"input": "1", "output": "3"}
    known = price_of("openai", "gpt-4o-mini", batch_price=batch_price)
    assert (known.live, usd(known.batch, output=MILLION)) == (price_of("openai", "gpt-4o-mini").live, 3)
    assert usd(price_of("openai", "mine", batch_price=batch_price).live, output=MILLION) == 6


def test_a_model_server_of_ones_own_has_no_discount():
    price = price_of("openai-compatible", "mine", {"input": "1", "output": "2"})
    assert (price.batch, price.tiers) == (price.live, {})


@pytest.mark.parametrize("rate", ["0.0000000001", "1000000"])
def test_the_smallest_and_largest_rates_stay_exact_through_json(rate):
    price = price_of("anthropic", "mine", {"input": rate, "web_search": rate})
    stored = msgspec.json.decode(msgspec.json.encode(price), type=Price)
    assert stored == price
    assert usd(stored.batch, input=1, us_only=True) == Decimal(rate) * Decimal("0.55") / MILLION


def test_long_context_tiers_survive_json():
    price = price_of("openai", "gpt-6.2-sol")
    assert price.tiers["ultrafast"].long is not None
    assert msgspec.json.decode(msgspec.json.encode(price), type=Price) == price


def test_shown_rates_include_the_markup():
    shown = price_of("openai", "gpt-4o-mini").live.as_usd_per_million(Fraction(6, 5))
    assert (shown["input"], shown["output"]) == ("0.18", "0.72")
