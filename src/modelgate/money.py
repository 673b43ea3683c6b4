"""Money is an integer count of 10^-10 USD: exact, and summable in both databases."""

from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

Money = int

PLACES = 10
UNITS_PER_USD = 10**10
# Just under what a signed 64-bit column holds.
MAX_MONEY = 922_000_000 * UNITS_PER_USD


def parse_money(amount: Decimal | str) -> Money:
    units = Fraction(Decimal(amount)) * UNITS_PER_USD
    if units.denominator != 1:
        raise ValueError(f"an amount has at most {PLACES} decimal places")
    if abs(units) > MAX_MONEY:
        raise ValueError("an amount is at most 922 million USD")
    return units.numerator


def format_money(amount: Money) -> str:
    if amount < 0:
        return "-" + format_money(-amount)
    return "%d.%010d" % divmod(amount, UNITS_PER_USD)  # noqa: UP031 - runs once per item, and is the quickest form


def divide(numerator: int, denominator: int) -> int:
    """Integer division that rounds half to even."""
    quotient, remainder = divmod(numerator, denominator)
    return quotient + (2 * remainder + (quotient & 1) > denominator)


@lru_cache(maxsize=1024)
def markup_factor(percent: str) -> Fraction:
    return 1 + Fraction(percent) / 100
