"""A request's row and its content: reading and saving them."""

import secrets
import time
from collections.abc import Sequence
from enum import StrEnum
from itertools import product

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import ColumnElement, Connection, select
from ulid import ULID

from modelgate.accounts.access import Caller, Owner
from modelgate.clock import DAY
from modelgate.dialects.types import Endpoint
from modelgate.errors import NotFound
from modelgate.inference.tables import contents, requests
from modelgate.money import Money
from modelgate.store.rows import insert_many, saving
from modelgate.store.vault import Vault

ID_PREFIX = "req"
LIFE_SECONDS = DAY
ABSORBED = "overage absorbed"
# Encrypting and storing a value each copy it several times, so content is kept in pieces.
PIECE_BYTES = 250_000


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


class Part(StrEnum):
    PROMPT = "prompt"
    ANSWER = "answer"
    STREAM = "stream"  # the events of a streamed answer
    REASON = "reason"  # why it failed; a provider's words may quote the prompt


class Request(Struct, gc=False):
    """A row of `requests`."""

    id: str
    tenant_id: str
    key_id: str
    group_id: str | None
    project_id: str | None
    customer_id: str | None
    endpoint: Endpoint
    model: str
    is_async: bool
    storage: str
    created_at: float
    day: int
    request_hash: str | None = None
    idempotency_key: str | None = None
    status: str = Status.QUEUED
    route: str = ""
    provider: str = ""
    node: str | None = None
    due_at: float | None = None
    attempts: int = 0
    faults: int = 0
    estimated_provider_cost: Money = 0
    estimated_cost: Money = 0
    customer_estimated_cost: Money = 0
    reserved: Money = 0
    customer_reserved: Money = 0
    provider_cost: Money = 0
    cost: Money = 0
    customer_cost: Money = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    estimated: bool = False
    tier: str | None = None
    response_status: int | None = None
    error_class: str | None = None
    error_code: str | None = None
    started_at: float | None = None
    cancel_requested_at: float | None = None
    ended_at: float | None = None
    delete_at: float | None = None

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant_id, self.key_id, self.group_id, self.project_id, self.customer_id)

    @property
    def expires_at(self) -> float:
        return self.created_at + LIFE_SECONDS

    def has_content(self, now: float) -> bool:
        return self.is_async if self.ended_at is None else (self.delete_at or 0) > now


class Loss(Struct, gc=False):
    """What the operator bears, at the model and provider where it arose."""

    amount: Money
    reason: str
    route: str
    provider: str


class RequestIds:
    """ULIDs that count up inside a millisecond, which costs a tenth of making each anew."""

    _TAILS = tuple(map("".join, product("0123456789ABCDEFGHJKMNPQRSTVWXYZ", repeat=2)))

    def __init__(self) -> None:
        self._head, self._millisecond, self._count = "", 0, 0

    def next(self) -> str:
        self._count += 1
        millisecond = time.time_ns() // 1_000_000
        if millisecond != self._millisecond or self._count == len(self._TAILS):
            # Not `ULID()`: two of those from one millisecond differ only in the tail, which is replaced here.
            fresh = ULID(millisecond.to_bytes(6) + secrets.token_bytes(10))
            self._head, self._millisecond, self._count = f"{ID_PREFIX}_{fresh}"[:-2], millisecond, 0
        return self._head + self._TAILS[self._count]


_FIELDS = Request.__struct_fields__
assert list(_FIELDS) == requests.c.keys()
_save = saving(requests, _FIELDS[_FIELDS.index("idempotency_key") :])


def save_requests(conn: Connection, rows: Sequence[Request]) -> None:
    _save(conn, list(map(astuple, rows)))


def load_requests(conn: Connection, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Request]:
    """Newest first."""
    query = select(requests).where(*conditions).order_by(requests.c.id.desc()).limit(limit)
    return [Request(*row) for row in conn.execute(query).all()]


def find_request(conn: Connection, caller: Caller, request_id: str) -> Request:
    for request in load_requests(conn, requests.c.id == request_id, caller.sees(requests)):
        return request
    raise NotFound("request")


def read_content(conn: Connection, vault: Vault, request: Request, now: float) -> dict[str, bytes]:
    if not request.has_content(now):
        return {}
    pieces = select(contents.c.part, contents.c.content).where(contents.c.request_id == request.id)
    parts: dict[str, list[bytes]] = {}
    for part, content in conn.execute(pieces.order_by(contents.c.piece)):
        parts.setdefault(part, []).append(vault.open(content))
    return {part: b"".join(plain) for part, plain in parts.items()}


def save_content(conn: Connection, vault: Vault, parts: Sequence[tuple[str, str, bytes]]) -> None:
    """Each is a request's id, a part and its plain content."""
    rows: list[tuple[str, str, int, bytes]] = []
    for request_id, part, plain in parts:
        for piece, start in enumerate(range(0, len(plain) or 1, PIECE_BYTES)):
            if piece:
                # A large part is never in memory whole in its encrypted form.
                insert_many(conn, contents, {}, contents.c.keys(), rows)
                rows = []
            rows.append((request_id, part, piece, vault.seal(plain[start : start + PIECE_BYTES])))
    insert_many(conn, contents, {}, contents.c.keys(), rows)
