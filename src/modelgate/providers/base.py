"""The seam between the gateway and a provider's batch API. Adapters know nothing of tenants, money or policy."""

from collections.abc import AsyncIterator, Callable, Container, Mapping
from dataclasses import dataclass
from typing import BinaryIO, Literal, Protocol

from msgspec import Raw, Struct

from modelgate.dialects.types import Endpoint

ErrorClass = Literal["validation", "safety", "provider", "rate_limit", "expired", "provider_account", "lost"]


class ProviderError(Exception):
    """A call failed. The subclass says what may happen next. `message` is the provider's own, for the operator."""

    def __init__(self, code: str, message: str, retry_after: float | None = None, status: int | None = None) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.status = status  # of the HTTP reply, if there was one


class Rejected(ProviderError):
    """Not accepted, and would fail again."""


class Unknown(Rejected):
    """The provider denies knowing the batch or file."""


class Throttled(ProviderError):
    """Not accepted: a rate limit or a full queue. Safe to send later."""


class AccountFault(ProviderError):
    """Not accepted: the operator's key or credit. Safe to send once that is mended."""


class Unreachable(ProviderError):
    """No connection was made, so nothing was accepted. Safe to send later."""


class OutcomeUnknown(ProviderError):
    """A 5xx, a timeout, or a broken or unreadable reply. A create may have worked: look before sending again."""


class Undecided(Exception):
    """`find` sees a batch that may be ours, and cannot prove it either way yet."""


class BadWebhook(Exception):
    """The signature is wrong or missing, or the timestamp is outside the replay window."""


class Failure(Struct, frozen=True, gc=False):
    """Why an item, or a whole batch, has no answer. `message` is the provider's own: clean it for tenants."""

    error_class: ErrorClass | Literal["cancelled"]
    code: str
    message: str


class Progress(Struct, frozen=True):
    """A provider batch as last polled. It is stored, and handed back to `results` and `delete_output`."""

    # `accepted` may still be refused (OpenAI's validation); `queue_full` ended without running anything.
    phase: Literal["accepted", "running", "ended", "queue_full"]
    native_status: str
    counts: dict[str, int] = {}  # the provider's own, for the operator; they need not add up
    files: list[str] = []  # where the results are, in the adapter's own terms; empty if there are none
    # For an ended batch that was cancelled, expired or failed: what became of the items that have no result line.
    rest: Failure | None = None
    bad_lines: dict[int, Failure] = {}  # the manifest lines, from 1, that a failed batch blames
    expires_at: float | None = None  # the end of its window, where the provider states it
    answered: int = 0  # how many items of an ended batch succeeded, by the provider's count


@dataclass(frozen=True)
class Order:
    """One provider batch to be made. The tag is random, and each item's id is `{tag}-{position}`."""

    tag: str
    endpoint: Endpoint
    model: str
    items: int


@dataclass(frozen=True)
class Framing:
    """How a manifest is written: head, then the lines with a separator between them, then tail."""

    line: Callable[[bytes, bytes], bytes]  # (item id, the request as a JSON object with no model) -> line
    head: bytes = b""
    separator: bytes = b"\n"
    tail: bytes = b"\n"


@dataclass(frozen=True)
class Cue:
    """A verified webhook: a reason to poll, never a source of facts."""

    event_id: str
    batch_id: str | None  # None for an event that is not about a batch


class BatchAdapter(Protocol):
    def framing(self, endpoint: Endpoint, model: str) -> Framing: ...

    async def upload(self, order: Order, manifest: BinaryIO) -> str | None:
        """Store the manifest at the provider under the tag and return its id; None if `create` carries it."""

    async def create(self, order: Order, manifest: BinaryIO, file_id: str | None) -> str:
        """Send exactly one create request, and return the batch's id."""

    async def find(self, order: Order, since: float, others: Container[str]) -> str | None:
        """The id of the batch made for this order, if any. `others` are ids known to belong to other orders."""

    async def poll(self, batch_id: str) -> Progress: ...

    async def cancel(self, batch_id: str) -> None:
        """Ask the provider to stop. A batch that has ended, or is stopping already, is no error."""

    def results(self, batch_id: str, progress: Progress) -> AsyncIterator[bytes]:
        """Every result as JSON Lines, in chunks cut anywhere. Raises unless each download ended cleanly."""

    def item_id(self, line: bytes) -> str | None:
        """The id on a result line; None if it has none or is not JSON."""

    def read_line(self, line: bytes) -> Raw | Failure:
        """The body of the answer, untouched, or why there is none. Never raises."""

    async def delete_input(self, order: Order, file_id: str | None) -> None:
        """Delete the upload. With no id, look for it by the tag. What is gone already is no error."""

    async def delete_output(self, batch_id: str, progress: Progress) -> None:
        """Delete the results, and the batch where it can be. What is gone already is no error."""

    def read_webhook(self, headers: Mapping[str, str], body: bytes, secret: str, now: float) -> Cue: ...
