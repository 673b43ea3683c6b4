"""Time, as seconds since the epoch. Everything takes a `Clock`, so that tests can supply their own."""

from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], float]

HOUR = 3600
DAY = 24 * HOUR
# A batch's completion window, as OpenAI's API writes it.
WINDOW_PATTERN = r"^[1-9][0-9]{0,2}[hd]$"


def window_seconds(window: str) -> int:
    return int(window[:-1]) * (HOUR if window.endswith("h") else DAY)


def rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
