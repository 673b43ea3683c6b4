"""Time, as seconds since the epoch. Everything takes a `Clock`, so that tests can supply their own."""

from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], float]

HOUR = 3600
DAY = 24 * HOUR


def rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
