"""Time, as seconds since the epoch. Everything takes a `Clock`, so that tests can supply their own."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

Clock = Callable[[], float]

HOUR = 3600
DAY = 24 * HOUR
EPOCH = date(1970, 1, 1)
# A batch's completion window, as OpenAI's API writes it.
WINDOW_PATTERN = r"^[1-9][0-9]{0,2}[hd]$"


def window_seconds(window: str) -> int:
    return int(window[:-1]) * (HOUR if window.endswith("h") else DAY)


def rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def day_number(day: date) -> int:
    """Days since the epoch, which is how a day is stored."""
    return (day - EPOCH).days


def iso_day(number: int) -> str:
    return (EPOCH + timedelta(number)).isoformat()


def month_days(year: int, month: int) -> range:
    return range(day_number(date(year, month, 1)), day_number(date(year + month // 12, month % 12 + 1, 1)))
