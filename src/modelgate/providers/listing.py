"""Walks a provider's list, for a batch or an upload whose id we never learned."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, Protocol, TypeVar

from modelgate.providers.base import Undecided

CLOCK_SKEW_SECONDS = 600
MAX_PAGES = 200


class Listed(Protocol):
    @property
    def created_at(self) -> Any: ...


T = TypeVar("T", bound=Listed)
# Takes a cursor (None at first), and gives a page and the next cursor (None at the end).
PageReader = Callable[[str | None], Awaitable[tuple[Sequence[T], str | None]]]


async def walk(read_page: PageReader[T], since: float = 0) -> AsyncIterator[T]:
    """Every entry made since then, and some older ones. Raises `Undecided` if the list is too long to be sure."""
    cursor = None
    first = None
    for _ in range(MAX_PAGES):
        entries, cursor = await read_page(cursor)
        for entry in entries:
            yield entry
        if not cursor:
            return
        times = [moment for entry in entries if (moment := read_time(entry.created_at)) is not None]
        if times:
            first = times[0] if first is None else first
            # No provider promises an order, so stop early only in a list that is seen to run from new to old.
            if times[-1] < first and all(is_before(entry, since) for entry in entries):
                return
    raise Undecided(f"The provider's list runs past {MAX_PAGES} pages.")


def is_before(entry: Listed, since: float) -> bool:
    """Whether the entry is surely older, though the provider's clock may differ from ours."""
    created = read_time(entry.created_at)
    return created is not None and created < since - CLOCK_SKEW_SECONDS


def read_time(stamp: Any) -> float | None:
    if isinstance(stamp, int | float):
        return stamp
    try:
        return datetime.fromisoformat(stamp).timestamp()
    except (TypeError, ValueError):
        return None
