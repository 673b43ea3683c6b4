"""`--finish-by`"""

import re
from datetime import UTC, datetime, time, timedelta
from typing import Annotated

import typer

from modelgate.clock import DAY, HOUR

SECONDS = {"d": DAY, "h": HOUR, "m": 60, "s": 1}
PART = r"([0-9]{1,9}(?:\.[0-9]+)?)([dhms])"


def read_deadline(text: str, now: datetime) -> datetime:
    """A time with no zone is local, and one with no date is its next occurrence."""
    if re.fullmatch(f"(?:{PART})+", text):
        return now + timedelta(seconds=sum(float(number) * SECONDS[unit] for number, unit in re.findall(PART, text)))
    if re.fullmatch(r"[0-9]?[0-9]:[0-9]{2}", text):
        local = now.astimezone().replace(tzinfo=None)
        today = datetime.combine(local, time.fromisoformat(text.zfill(5)))
        return (today if today > local else today + timedelta(days=1)).astimezone(UTC)
    return datetime.fromisoformat(text).astimezone(UTC)


def _as_time(text: str | None) -> str | None:
    try:
        return None if text is None else read_deadline(text, datetime.now(UTC)).isoformat()
    except (ValueError, OverflowError):
        raise typer.BadParameter("give a length, such as 6h or 1h30m, or a time: 17:00 or 2027-03-01T09:00Z") from None


FinishBy = Annotated[
    str | None,
    typer.Option(metavar="WHEN", callback=_as_time, help="6h, 17:00 or a date and time. Late items go by live calls."),
]
