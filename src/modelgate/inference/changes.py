"""The changes that a request goes through, and how any number of them are made in one transaction."""

from collections.abc import Collection, Mapping, Sequence
from math import ceil

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, delete, select

from modelgate.accounts.access import Owner
from modelgate.alerts import raise_alert
from modelgate.billing.ledger import LOSS, Books, Move, Purse
from modelgate.billing.limits import Budget
from modelgate.billing.terms import Terms
from modelgate.callbacks.outbox import EndedRequest, report_requests
from modelgate.clock import DAY
from modelgate.dialects.types import BadRequest
from modelgate.errors import Refusal, TooLittleMoney, TooManyRequests
from modelgate.gateway import Gateway
from modelgate.inference.failures import error_of
from modelgate.inference.passes import Pass, rules_of
from modelgate.inference.records import Loss, Part, Request, Status, load_requests, save_content, save_requests
from modelgate.inference.tables import contents, provider_objects, request_rates, requests
from modelgate.inference.tallies import RequestTallies
from modelgate.money import Money
from modelgate.store.database import announce
from modelgate.store.receipts import KEPT_SECONDS
from modelgate.store.rows import OverRows, in_one_trip, insert_many, saving

QUEUED_TOPIC = "requests_queued"
RATE_SECONDS = 60
# Under `metadata` storage, for an answer of which no provider keeps a copy.
ANSWER_KEPT_SECONDS = DAY

_moved_on = OverRows(
    (requests.c.id, requests.c.node, requests.c.attempts),
    lambda given, _: select(given.c.id).where(
        select(requests.c.attempts)
        .where(requests.c.id == given.c.id, requests.c.node.is_not_distinct_from(given.c.node))
        .where(requests.c.cancel_requested_at.is_(None))
        .scalar_subquery()
        .is_distinct_from(given.c.attempts)
    ),
)
_twins = select(requests).where(
    requests.c.idempotency_key.in_(bindparam("keys", expanding=True)), requests.c.created_at > bindparam("since")
)
_rates = OverRows(
    [request_rates.c.key_id],
    lambda given, _: select(request_rates).where(request_rates.c.key_id.in_(select(given.c.key_id))),
)
_save_rates = saving(request_rates, ("ends_at", "used"))


class Stale(Exception):
    """The key's rules have changed since its pass was loaded. Nothing was done."""


class Admit(Struct, gc=False):
    """Accept a request and hold its money. The result is its row, or that of an earlier twin."""

    owner: Owner
    request: Request
    key: Pass
    terms: Terms
    prompt: bytes | None = None


class Raise(Struct, gc=False):
    """Hold more, for a dearer alternative. The result is the row as it now stands."""

    owner: Owner
    request: Request
    terms: Terms
    hold: Money


class End(Struct, gc=False):
    """End a request, or put it back in the queue, as its status says. The result is the row as it now stands."""

    owner: Owner
    request: Request
    is_billed: bool = False
    losses: Sequence[Loss] = ()
    content: Mapping[Part, bytes] | None = None
    objects: Sequence[tuple[str, int]] = ()
    account_faults: Mapping[str, str] | None = None  # each provider's words
    provider_cost: Money = 0  # of the answer that is billed


class Refused(Struct, gc=False):
    """Count a call that was turned away as invalid. It has no row; the result is the reason."""

    owner: Owner
    endpoint: str
    model: str | None
    is_async: bool
    reason: BadRequest


Change = Admit | Raise | End | Refused


def commit(conn: Connection, gate: Gateway, changes: Sequence[Change]) -> list[Request | Exception]:
    """Each change's result. No change is altered, so the transaction can run again."""
    shared = SharedCommit(conn, gate, {change.owner for change in changes})
    shared.read_ahead(changes)
    results: list[Request | Exception] = []
    for change in changes:
        try:
            if isinstance(change, Refused):
                results.append(shared.refuse(change))
            else:
                results.append(shared.admit(change) if isinstance(change, Admit) else shared.go_on(change))
        except (Refusal, Stale) as refusal:
            results.append(refusal.with_traceback(None))
    shared.close()
    return results


class SharedCommit:
    """Every change to a request's money is made here, under its tenant's lock."""

    def __init__(self, conn: Connection, gate: Gateway, owners: Collection[Owner]) -> None:
        self._conn, self._gate, self.now = conn, gate, gate.clock()
        self._books = Books(conn, owners, self.now)
        self.purses = self._books.purses
        self._tallies = RequestTallies(gate.config, self.now)
        self._moved_on: dict[str, Request] = {}
        self._twins: dict[str | None, Request] = {}
        self._rates: dict[str, tuple[float, int]] = {}
        self._current: dict[Pass, Purse | None] = {}
        self._rows: list[Request] = []
        self._contents: list[tuple[str, str, bytes]] = []
        self._objects: list[tuple[object, ...]] = []
        self._ended_async: list[tuple[Request, Mapping[Part, bytes]]] = []
        self._account_faults: dict[str, str] = {}

    def read_ahead(self, changes: Sequence[Change]) -> None:
        conn = self._conn
        running, keys, limited = [], [], set()
        for change in changes:
            if isinstance(change, Refused):
                continue
            request = change.request
            if not isinstance(change, Admit):
                running.append((request.id, request.node, request.attempts))
                continue
            if request.idempotency_key:
                keys.append(request.idempotency_key)
            if change.key.requests_per_minute:
                limited.add((request.key_id,))
        if running and (ids := [row.id for row in _moved_on(conn, running)]):
            self._moved_on = {row.id: row for row in load_requests(conn, requests.c.id.in_(ids))}
        if keys:
            twins = conn.execute(_twins, {"keys": keys, "since": self.now - KEPT_SECONDS}).all()
            self._twins = {row.idempotency_key: Request(*row) for row in twins}
        if limited:
            self._rates = {key_id: (ends_at, used) for key_id, ends_at, used in _rates(conn, list(limited))}

    def admit(self, change: Admit) -> Request:
        request, key = change.request, change.key
        if key not in self._current:
            found = self.purses[change.owner]
            self._current[key] = found if rules_of(found.policy) == key.rules else None
        if (purse := self._current[key]) is None:
            raise Stale
        if request.idempotency_key in self._twins:
            return replace(self._twins[request.idempotency_key])
        Budget(purse.limits, change.terms).require(request.reserved, key.caller.customer_id is not None)
        if key.requests_per_minute:
            self._count(request.key_id, key.requests_per_minute)
        hold = (request.reserved, request.customer_reserved)
        purse.post(request.id, request.day, "request.reserved", *hold, Move(*hold))
        self._rows.append(request)
        if request.idempotency_key:
            self._twins[request.idempotency_key] = request
        if change.prompt:
            self._contents.append((request.id, Part.PROMPT, change.prompt))
        return request

    def refuse(self, change: Refused) -> BadRequest:
        self._tallies.refused(change.owner, change.is_async, change.endpoint, change.model, change.reason)
        return change.reason

    def go_on(self, change: Raise | End) -> Request:
        request = replace(change.request)
        if stored := self._moved_on.get(request.id):
            if (stored.node, stored.attempts) != (request.node, request.attempts):
                # This very change was committed before, or the node was taken for dead and its work booked as lost.
                return stored
            request.cancel_requested_at = stored.cancel_requested_at
        return self.end(request, change) if isinstance(change, End) else self._raise(request, change)

    def end(self, request: Request, end: End) -> Request:
        """`request` is this transaction's own copy of the row."""
        purse, stamp = self.purses[end.owner], (request.id, request.day)
        for loss in end.losses:
            purse.post(*stamp, LOSS, loss.amount, 0, reference=loss.reason)
            self._tallies.lost(end.owner, request, loss)
        if end.account_faults:
            self._account_faults.update(end.account_faults)
        request.node = None
        self._rows.append(request)
        if request.status == Status.QUEUED:
            if request.cancel_requested_at is None:
                return request
            request.status, request.error_class, request.error_code = Status.CANCELLED, "cancelled", "request_cancelled"
        request.due_at, request.ended_at = None, self.now
        self._tallies.ended(end.owner, request, end.is_billed, end.provider_cost)
        move = Move(-request.reserved, -request.customer_reserved, request.cost, request.customer_cost)
        if end.is_billed:
            purse.post(*stamp, "request.settled", request.cost, request.customer_cost, move)
            if (overage := request.cost - request.reserved) > 0:
                purse.post(*stamp, "request.overage", overage, request.customer_cost - request.customer_reserved)
        else:
            if request.status == Status.EXPIRED:
                purse.post(*stamp, "request.expired", 0, 0)
            purse.post(*stamp, "request.refunded", 0, 0, move)
            if not request.is_async:
                # The caller got nothing and paid nothing, so the same key may try again.
                request.idempotency_key = None
        if end.content or request.is_async:
            self._keep_content(request, end.content or {}, purse)
        for object_id, tokens in end.objects:
            owner = (request.tenant_id, request.key_id, request.project_id, request.customer_id)
            self._objects.append((object_id, request.provider, *owner, tokens, self.now))
        return request

    def ask_to_cancel(self, request: Request) -> None:
        request.cancel_requested_at = self.now
        self.purses[request.owner].post(request.id, request.day, "request.cancel_requested", 0, 0)
        if request.status == Status.QUEUED:
            self.end(request, End(request.owner, request))
        else:
            self._rows.append(request)

    def close(self) -> None:
        conn = self._conn
        with in_one_trip(conn):
            if self._rows:
                save_requests(conn, self._rows)
            self._books.close()
            self._tallies.save(conn)
            if self._rates:
                _save_rates(conn, [(key_id, *minute) for key_id, minute in self._rates.items()])
        if any(request.due_at for request in self._rows):
            announce(conn, QUEUED_TOPIC)
        if self._contents:
            save_content(conn, self._gate.vault, self._contents)
        if self._objects:
            insert_many(conn, provider_objects, {}, provider_objects.c.keys(), self._objects)
        for provider, message in sorted(self._account_faults.items()):
            raise_alert(conn, "provider_account", provider, message, self.now)
        if self._ended_async:
            self._close_async(self._ended_async)

    def _close_async(self, ended: list[tuple[Request, Mapping[Part, bytes]]]) -> None:
        """Every async request passes here once, with its plain content, in the transaction that ends it."""
        if ids := [request.id for request, _ in ended if request.storage == "metadata"]:
            self._conn.execute(delete(contents).where(contents.c.request_id.in_(ids), contents.c.part == Part.PROMPT))
        reports = [
            EndedRequest(
                request.id,
                request.owner,
                request.status,
                request.response_status,
                content.get(Part.ANSWER) if request.storage == "full" else None,
                error_of(request, content.get(Part.REASON, b"")),
            )
            for request, content in ended
        ]
        report_requests(self._conn, self._gate.vault, reports, self.now)

    def _keep_content(self, request: Request, content: Mapping[Part, bytes], purse: Purse) -> None:
        tenant = purse.policy.tenant
        kept = tenant.retention_days * DAY
        if "metadata" in (request.storage, tenant.storage):
            request.storage, kept = "metadata", ANSWER_KEPT_SECONDS
        request.delete_at = self.now + (kept if request.is_async else min(kept, KEPT_SECONDS))
        self._contents += [(request.id, part, plain) for part, plain in content.items()]
        if request.is_async:
            self._ended_async.append((request, content))

    def _raise(self, request: Request, change: Raise) -> Request:
        purse, customer_hold = self.purses[change.owner], change.terms.for_customer(change.hold)
        more = (change.hold - request.reserved, customer_hold - request.customer_reserved)
        try:
            Budget(purse.limits, change.terms).require(more[0], for_customer=True)
        except TooLittleMoney:
            return request
        purse.post(request.id, request.day, "request.hold_adjusted", *more, Move(*more))
        request.reserved, request.customer_reserved = change.hold, customer_hold
        self._rows.append(request)
        return request

    def _count(self, key_id: str, allowed: int) -> None:
        """A key's minute starts with its first request after the last one ended."""
        ends_at, used = self._rates.get(key_id, (0, 0))
        if ends_at <= self.now:
            ends_at, used = self.now + RATE_SECONDS, 0
        if used >= allowed:
            wait = ceil(ends_at - self.now)
            message = f"This key may make {allowed:,} requests a minute. Try again in {wait} seconds."
            raise TooManyRequests("rate_limit_exceeded", message, retry_after=wait)
        self._rates[key_id] = ends_at, used + 1
