"""Runs async requests. They are claimed in bulk, and end through the same shared commits as live calls."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache

import msgspec
import structlog
from msgspec import Raw, Struct
from sqlalchemy import Boolean, Connection, bindparam, func, select

from modelgate.accounts.access import Owner, Policy
from modelgate.billing.terms import Terms
from modelgate.catalog import Route
from modelgate.dialects.types import BadRequest, Endpoint
from modelgate.errors import Outage
from modelgate.inference.asks import Ask, Form, read_ask
from modelgate.inference.changes import QUEUED_TOPIC, End
from modelgate.inference.desk import Desk
from modelgate.inference.exchange import Exchange
from modelgate.inference.failures import INTERRUPTED
from modelgate.inference.passes import Option
from modelgate.inference.records import Part, Request, Status, save_requests
from modelgate.inference.tables import contents, requests
from modelgate.inference.ticket import NoAnswer, Ticket
from modelgate.providers.base import OutcomeUnknown, Rejected
from modelgate.routing import Target
from modelgate.store.sql import total
from modelgate.store.worker import IDLE_SECONDS

SLOTS = 512
# A tenant that has this many running waits, so that its backlog leaves room for the others.
TENANT_SLOTS = 256
PROMPT_BYTES_IN_HAND = 32_000_000
# These go on while larger ones have taken all the room. All slots together hold less of them than that room.
SMALL_PROMPT_BYTES = 50_000
MAX_FAULTS = 5
FIRST_PAUSE_SECONDS = 1
LONGEST_PAUSE_SECONDS = 300

log = structlog.get_logger()

_own_prompt = (contents.c.request_id == requests.c.id, contents.c.part == Part.PROMPT)
_size = select(total(func.length(contents.c.content))).where(*_own_prompt).scalar_subquery()
_is_due = (
    requests.c.due_at <= bindparam("now"),
    requests.c.tenant_id.not_in(bindparam("crowding", expanding=True)),
    bindparam("has_room", type_=Boolean) | (_size <= SMALL_PROMPT_BYTES),
)
_any_due = select(requests.c.due_at).where(*_is_due).limit(1)
_longest_due = (
    select(requests, _size)
    .where(*_is_due)
    .order_by(requests.c.due_at)
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True, of=requests)
)
_prompts = (
    select(contents.c.request_id, contents.c.content)
    .where(contents.c.request_id.in_(bindparam("ids", expanding=True)), contents.c.part == Part.PROMPT)
    .order_by(contents.c.piece.desc())
)


class Prompt(Struct, array_like=True):
    """All that is needed to run a request on any node."""

    form: Form
    body: Raw
    input_tokens: int
    options: list[Raw]


class Claim(Struct, gc=False):
    owner: Owner
    request: Request
    sealed_pieces: list[bytes]  # of its prompt, last first
    size: int
    is_suspended: bool


_decode_prompt = msgspec.json.Decoder(Prompt).decode


def pack_prompt(form: Form, body: bytes, input_tokens: int, options: Sequence[Option]) -> bytes:
    frozen = [Raw(option.frozen) for option in options]
    return msgspec.json.encode(Prompt(form, Raw(body), input_tokens, frozen))


def body_of(prompt: bytes) -> Raw:
    return _decode_prompt(prompt).body


@lru_cache(maxsize=1024)
def _thaw(frozen: bytes, endpoint: Endpoint) -> Option:
    route, terms = msgspec.json.decode(frozen, type=tuple[Route, Terms])
    return Option(Target.of(route, endpoint), terms)


class Runner:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._gate = desk.gate
        self._running: set[asyncio.Task[None]] = set()
        self._by_tenant: Counter[str] = Counter()
        self._bytes_in_hand = 0
        self._crowded_look_at = 0.0
        self._look_again = asyncio.Event()
        desk.gate.db.listen(QUEUED_TOPIC, self._look_again)

    @asynccontextmanager
    async def running(self, shutdown_seconds: float) -> AsyncIterator[None]:
        """Work in the background. On leaving, running requests get a moment to end; the rest go back to the queue."""
        stopping = asyncio.Event()
        claiming = asyncio.create_task(self._claim_until(stopping))
        try:
            yield
        finally:
            stopping.set()
            self._look_again.set()
            await claiming
            if self._running:
                _, unfinished = await asyncio.wait(self._running, timeout=shutdown_seconds)
                for task in unfinished:
                    task.cancel()
                await asyncio.gather(*unfinished, return_exceptions=True)

    async def run_due(self) -> bool:
        """Give one attempt to the requests that are due; False if none is."""
        started = await self._start_due()
        await asyncio.gather(*self._running)
        return started

    async def _claim_until(self, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            self._look_again.clear()
            try:
                await self._start_due()
            except Exception as error:
                log.error("claim_failed", exc_info=not isinstance(error, Outage))
                await asyncio.sleep(1)
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_SECONDS):
                    await self._look_again.wait()

    async def _start_due(self) -> bool:
        gate, node = self._gate, self._desk.node
        crowding = [tenant for tenant, count in self._by_tenant.items() if count >= TENANT_SLOTS]
        busiest = max((count for count in self._by_tenant.values() if count < TENANT_SLOTS), default=0)
        most = min(SLOTS - self._by_tenant.total(), TENANT_SLOTS - busiest)
        if not most:
            return False
        if crowding:
            # Looking past a tenant's backlog reads all of it, so that is done only now and then.
            if time.monotonic() < self._crowded_look_at:
                return False
            self._crowded_look_at = time.monotonic() + IDLE_SECONDS
        due = {"now": gate.clock(), "crowding": crowding, "has_room": self._bytes_in_hand < PROMPT_BYTES_IN_HAND}
        # An idle node looks before it takes the write lock.
        if (crowding or not self._running) and await gate.db.read(lambda conn: conn.scalar(_any_due, due)) is None:
            return False
        name, in_doubt = node.enter(), True
        try:
            claims = await gate.db.write(self._claim, name, {**due, "most": most})
            for claim in claims:
                node.enter(name)
                self._by_tenant[claim.request.tenant_id] += 1
                self._bytes_in_hand += claim.size
                task = asyncio.create_task(self._run_in_slot(claim, name))
                self._running.add(task)
                task.add_done_callback(self._running.discard)
            in_doubt = False
        finally:
            node.leave(name, in_doubt)
        if len(claims) == most:
            self._look_again.set()
        return bool(claims)

    def _claim(self, conn: Connection, name: str, due: dict[str, object]) -> list[Claim]:
        now, room, claimed = self._gate.clock(), PROMPT_BYTES_IN_HAND - self._bytes_in_hand, []
        for *columns, size in conn.execute(_longest_due, due).all():
            if room <= 0 and size > SMALL_PROMPT_BYTES:
                continue
            room -= size
            request = Request(*columns)
            request.status, request.node, request.due_at = Status.RUNNING, name, None
            request.attempts, request.started_at = request.attempts + 1, request.started_at or now
            claimed.append(Claim(request.owner, request, [], size, False))
        if not claimed:
            return []
        save_requests(conn, [claim.request for claim in claimed])
        pieces = {claim.request.id: claim.sealed_pieces for claim in claimed}
        for request_id, piece in conn.execute(_prompts, {"ids": list(pieces)}):
            pieces[request_id].append(piece)
        policies = Policy.load_each(conn, {claim.owner for claim in claimed})
        for claim in claimed:
            claim.is_suspended = bool(policies[claim.owner].suspended)
        self._desk.node.renew(conn, [name])
        return claimed

    async def _run_in_slot(self, claim: Claim, name: str) -> None:
        in_doubt, tenant = True, claim.request.tenant_id
        try:
            await self._attempt(claim)
            in_doubt = False
        except Exception as error:
            log.error("request_failed", request_id=claim.request.id, exc_info=not isinstance(error, Outage))
        finally:
            self._desk.node.leave(name, in_doubt)
            self._bytes_in_hand -= claim.size
            self._by_tenant[tenant] -= 1
            if not self._by_tenant[tenant]:
                del self._by_tenant[tenant]
            self._look_again.set()

    async def _attempt(self, claim: Claim) -> None:
        request, gate = claim.request, self._gate
        if request.expires_at <= gate.clock():
            return await self._leave_unsent(claim, Status.EXPIRED, "expired", "request_expired")
        if claim.is_suspended:
            request.due_at = min(self._retry_time(request, None), request.expires_at)
            return await self._leave_unsent(claim, Status.QUEUED, None, None)
        try:
            ticket = Ticket(self._desk, claim.owner, request, *self._unpack(claim))
        except BadRequest:
            # It was accepted by a version of the gateway with other rules.
            return await self._leave_unsent(claim, Status.FAILED, "validation", "request_not_sendable")
        try:
            answer = await ticket.first_answer(Exchange.answer)
        except NoAnswer as failed:
            request.faults += any(isinstance(error, OutcomeUnknown) for error in failed.all_errors)
            is_final = all(isinstance(error, Rejected) for error in failed.all_errors) or request.faults >= MAX_FAULTS
            await ticket.release(
                failed.fault, None if is_final else self._retry_time(request, failed.error.retry_after)
            )
        except asyncio.CancelledError:
            ticket.lose(request.estimated_provider_cost, INTERRUPTED.code)
            await ticket.release(INTERRUPTED, gate.clock())
            raise
        else:
            await ticket.settle(answer.reply, answer.body, {Part.ANSWER: answer.body})
        return None

    def _unpack(self, claim: Claim) -> tuple[Ask, list[Option]]:
        """Each form of the prompt is let go once the next is made, as it may be large."""
        plain = bytearray()
        while claim.sealed_pieces:
            plain += self._gate.vault.open(claim.sealed_pieces.pop())
        prompt = _decode_prompt(plain)
        ask = read_ask(prompt.form, prompt.body)
        ask.demand.input_tokens = prompt.input_tokens
        return ask, [_thaw(bytes(frozen), claim.request.endpoint) for frozen in prompt.options]

    async def _leave_unsent(self, claim: Claim, status: Status, error_class: str | None, code: str | None) -> None:
        request = claim.request
        request.status, request.error_class, request.error_code = status, error_class, code
        await self._desk.end(End(claim.owner, request))

    def _retry_time(self, request: Request, retry_after: float | None) -> float:
        first = min(self._gate.config.jobs.retry_backoff_seconds, FIRST_PAUSE_SECONDS) or 0.01
        pause: float = min(first * 4 ** min(request.attempts - 1, 10), LONGEST_PAUSE_SECONDS)
        return self._gate.clock() + max(pause, retry_after or 0)
