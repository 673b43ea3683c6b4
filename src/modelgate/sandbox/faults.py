"""Faults that a test has ordered, and whose turn it is."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

OPERATIONS = ("upload_start", "upload", "file", "create", "list", "poll", "cancel", "download", "delete", "live")
ROW_KINDS = ("omit", "repeat", "garble", "empty", "stranger", "no_keys")
# These wait for a batch to publish its results, whatever operation they were ordered under.
RESULT_KINDS = (*ROW_KINDS, "inline", "file")
CALL_KINDS = ("error", "error_after", "drop_reply", "drop_request", "hold", "no_credit", "queue_full", "cut", "stale")
_ONLY_FOR = {"queue_full": "create", "stale": "list"}


@dataclass(eq=False)
class Fault:
    """`times` counts down as the fault strikes; None strikes for ever. The first `after` chances pass unharmed."""

    operation: str
    kind: str
    times: int | None = 1
    after: int = 0
    status: int = 500
    code: str | None = None
    message: str = "The sandbox was told to fail this call."
    retry_after: float | None = None
    row: int = 1
    rows: Sequence[int] | None = None
    reached: asyncio.Event = field(default_factory=asyncio.Event, init=False)
    released: asyncio.Event = field(default_factory=asyncio.Event, init=False)

    def __post_init__(self) -> None:
        if self.kind in RESULT_KINDS:
            return
        if self.kind not in CALL_KINDS:
            raise ValueError(f"Unknown fault {self.kind!r}. Use one of: {', '.join(CALL_KINDS + RESULT_KINDS)}.")
        allowed = (_ONLY_FOR[self.kind],) if self.kind in _ONLY_FOR else OPERATIONS
        if self.operation not in allowed:
            raise ValueError(f"{self.kind!r} cannot strike {self.operation!r}. Use one of: {', '.join(allowed)}.")

    def release(self) -> None:
        """Let a held reply go."""
        self.released.set()

    def strikes(self) -> bool:
        if self.times == 0:
            return False
        if self.after:
            self.after -= 1
            return False
        if self.times is not None:
            self.times -= 1
        return True


def fault_for_call(faults: list[Fault], operation: str) -> Fault | None:
    """One fault strikes a call: the first, in the order given, that is due."""
    for fault in faults:
        if fault.operation == operation and fault.kind in CALL_KINDS and fault.strikes():
            return fault
    return None


def faults_for_results(faults: list[Fault]) -> list[Fault]:
    """All the waiting faults on results strike the same batch."""
    return [fault for fault in faults if fault.kind in RESULT_KINDS and fault.strikes()]
