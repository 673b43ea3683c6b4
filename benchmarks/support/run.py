"""What the rows of one run share."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from benchmarks.support.stores import Store, new_store


@dataclass(frozen=True)
class Sizes:
    scale: float
    line_bytes: int
    random_ids: bool
    seed: int

    def count(self, full):
        return max(round(full * self.scale), 1)

    def seconds(self, full):
        return max(full * self.scale, 1)


@dataclass(frozen=True)
class Run:
    sizes: Sizes
    peers: Path | None  # None: leave them out
    on_postgres: bool
    large_store: Store  # the large jobs fill it

    def open_store(self, place):
        """A place is "large", or "sqlite" or "postgres" for an empty database."""
        if place == "large":
            return nullcontext(self.large_store)
        return new_store(place == "postgres")

    @property
    def empty(self):
        return "postgres" if self.on_postgres else "sqlite"
