"""A batch's result lines: kept on disk in manifest order, published shuffled and, on request, spoiled."""

import os
import random
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from modelgate.sandbox.faults import ROW_KINDS, Fault
from modelgate.sandbox.files import BLOCK_BYTES
from modelgate.sandbox.wire import Json, encode

Spoiler = Callable[[str, Json], Json]
_HIDING = {"omit", "garble", "empty", "no_keys"}


class Results:
    def __init__(self, stem: Path) -> None:
        self.output = stem.with_suffix(".output")
        self.errors = stem.with_suffix(".errors")
        self.failed = bytearray()
        self._spool = stem.with_suffix(".spool")
        self._offsets = array("q", [0])

    def __len__(self) -> int:
        return len(self.failed)

    def extend(self, lines: Iterable[tuple[Json, bool]]) -> None:
        """Add lines, each with whether it reports a failure."""
        with self._spool.open("ab", buffering=BLOCK_BYTES) as out:
            for line, failed in lines:
                self._offsets.append(self._offsets[-1] + out.write(encode(line) + b"\n"))
                self.failed.append(failed)

    def publish(self, shuffler: random.Random | None, faults: list[Fault], spoil: Spoiler, split: bool) -> set[int]:
        """Write `output` (and, if split, `errors`), and return the rows that the faults hid."""
        order = list(range(len(self)))
        if shuffler is not None:
            shuffler.shuffle(order)
            if order == sorted(order):
                order.reverse()
        spoiled = _kinds_by_row(faults, len(self))
        offsets = self._offsets
        with (
            self._spool.open("rb") as spool,
            self.output.open("wb", buffering=BLOCK_BYTES) as output,
            self.errors.open("wb", buffering=BLOCK_BYTES) as errors,
        ):
            source = spool.fileno()
            for row in order:
                line = os.pread(source, offsets[row + 1] - offsets[row], offsets[row])
                if row in spoiled:
                    line = _spoiled(line, spoiled[row], spoil)
                (errors if split and self.failed[row] else output).write(line)
        self._spool.unlink()
        del offsets[:]
        return {row for row, kinds in spoiled.items() if kinds & _HIDING}

    def erase(self) -> None:
        self.output.unlink(missing_ok=True)
        self.errors.unlink(missing_ok=True)


def _kinds_by_row(faults: list[Fault], size: int) -> dict[int, set[str]]:
    kinds = defaultdict(set)
    for fault in faults:
        if fault.kind in ROW_KINDS:
            usual = range(size if fault.kind == "no_keys" else 1)
            for row in usual if fault.rows is None else fault.rows:
                kinds[row].add(fault.kind)
    return kinds


def _spoiled(line: bytes, kinds: set[str], spoil: Spoiler) -> bytes:
    def changed(kind: str, line: bytes) -> bytes:
        return encode(spoil(kind, msgspec.json.decode(line))) + b"\n"

    stranger = changed("stranger", line) if "stranger" in kinds else b""
    for kind in ("empty", "no_keys"):
        if kind in kinds:
            line = changed(kind, line)
    if "garble" in kinds:
        line = line[: len(line) // 2] + b"\n"
    copies = 0 if "omit" in kinds else 2 if "repeat" in kinds else 1
    return line * copies + stranger
