"""What one model's usage costs, in integers. A job stores its prices, so they survive a trip through JSON."""

from decimal import Decimal
from fractions import Fraction

from msgspec import Struct

from modelgate.dialects.types import Usage
from modelgate.money import UNITS_PER_USD

# Fine enough that a rate with ten decimal places is still whole when halved and raised by a tenth.
EXACT_PER_UNIT = 10**8
# One USD per million tokens, and one USD per thousand searches, as rates.
USD_PER_MILLION = UNITS_PER_USD * EXACT_PER_UNIT // 1_000_000
USD_PER_THOUSAND = UNITS_PER_USD * EXACT_PER_UNIT // 1_000


class Rates(Struct, frozen=True):
    """The cost of one token or one search, in 1/EXACT_PER_UNIT of a Money unit. Named as in `Usage`."""

    source: str
    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    input_audio: int
    input_image: int
    input_video: int
    cache_read_audio: int
    output_audio: int
    output_image: int
    web_search: int
    file_search: int
    output_video: int | None = None  # None: as other output
    # A request with more input than `long_above`, cached or not, is priced wholly by `long`.
    long_above: int = 0
    long: "Rates | None" = None

    def exact(self, usage: Usage) -> int:
        """The unrounded cost, in 1/EXACT_PER_UNIT of a Money unit."""
        if self.long is not None and usage.input + usage.cache_read + usage.cache_write > self.long_above:
            return self.long.exact(usage)
        cost = usage.input * self.input + usage.output * self.output
        # This runs once per item, and a test is cheaper than a product. A part pays the difference from its whole.
        if usage.cache_read:
            cost += usage.cache_read * self.cache_read
            cost += usage.cache_read_audio * (self.cache_read_audio - self.cache_read)
        if usage.cache_write:
            cost += usage.cache_write * self.cache_write
            cost += usage.cache_write_long * (self.cache_write_long - self.cache_write)
        if usage.input_audio or usage.input_image or usage.input_video:
            cost += usage.input_audio * (self.input_audio - self.input)
            cost += usage.input_image * (self.input_image - self.input)
            cost += usage.input_video * (self.input_video - self.input)
        if usage.output_audio or usage.output_image:
            cost += usage.output_audio * (self.output_audio - self.output)
            cost += usage.output_image * (self.output_image - self.output)
        if usage.output_video and self.output_video is not None:
            cost += usage.output_video * (self.output_video - self.output)
        if usage.us_only:
            cost += cost // 10
        if usage.web_searches or usage.file_searches:
            cost += usage.web_searches * self.web_search + usage.file_searches * self.file_search
        return cost

    def as_usd_per_million(self, markup: Fraction = Fraction(1)) -> dict[str, str]:
        """The main token rates below any long-context tier, as decimal strings."""
        return {
            name: f"{Decimal(round(getattr(self, name) * markup)) / USD_PER_MILLION:f}"
            for name in ("input", "output", "cache_read", "cache_write", "cache_write_long")
        }


class Price(Struct, frozen=True):
    live: Rates
    batch: Rates
    tiers: dict[str, Rates]  # live service tiers; one that is not here costs the same as `live`
