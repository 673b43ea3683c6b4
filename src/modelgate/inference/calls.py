"""Takes a call from its key and body to its answer: check, hold, send, settle."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from typing import Protocol

from msgspec import Struct

from modelgate.dialects.types import BadRequest
from modelgate.errors import Conflict, Outage, Refusal, TooManyRequests
from modelgate.inference.asks import Ask, Form, named_model, read_ask
from modelgate.inference.background import pack_prompt
from modelgate.inference.changes import Admit, Refused, Stale
from modelgate.inference.desk import Desk
from modelgate.inference.exchange import Exchange
from modelgate.inference.failures import INTERRUPTED
from modelgate.inference.passes import Credentials, Option, Pass, Passes
from modelgate.inference.records import Part, Request, Status, load_requests, read_content
from modelgate.inference.references import look_up, unknown_object
from modelgate.inference.streaming import Listener, stream
from modelgate.inference.tables import requests
from modelgate.inference.ticket import NoAnswer, Ticket
from modelgate.money import Money
from modelgate.room import Room
from modelgate.store.receipts import receipt_key

# A body is in memory three times over while its call is open, so those above this size share `max_open_bytes`.
LARGE_BODY_BYTES = 250_000
ASSURED_SHARE = 0.1
ROOM_WAIT_SECONDS = 30
FIRST_TWIN_PAUSE_SECONDS = 0.01
LONGEST_TWIN_PAUSE_SECONDS = 0.5


class Call(Struct, gc=False):
    id: str
    credentials: Credentials
    form: Form
    is_async: bool
    path: str
    idempotency_key: str | None


class Line(Listener, Protocol):
    """The connection to a caller."""

    async def most_bytes(self, read_up_to: int) -> int:
        """How large the body can be, after reading about so much of it."""

    async def read(self) -> bytes: ...


class Outcome(Struct, gc=False):
    """What is left to tell the caller."""

    request: Request
    body: bytes = b""
    cost: Money = 0  # in the caller's own price
    is_stream: bool = False
    is_replay: bool = False


class Calls:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._gate = desk.gate
        self._passes = Passes(desk.gate)
        open_bytes = desk.gate.config.live.max_open_bytes
        self._room = Room(open_bytes, assured=open_bytes * ASSURED_SHARE)

    async def serve(self, call: Call, line: Line) -> Outcome:
        """Raises Refusal, BadRequest or NoAnswer, and then nothing is held or billed."""
        # The key comes first, so that a stranger's body is never read.
        key = self._passes.remembered(call.credentials) or await self._passes.load(call.credentials)
        size = await line.most_bytes(LARGE_BODY_BYTES)
        if size <= LARGE_BODY_BYTES:
            return await self._answer(call, line, key, await line.read())
        tenant_id = key.owner.tenant_id
        await self._wait_for_room(tenant_id)
        with self._room.taken(tenant_id, size):
            body = await line.read()
        with self._room.taken(tenant_id, len(body)):
            return await self._answer(call, line, key, body)

    async def _wait_for_room(self, tenant_id: str) -> None:
        try:
            async with asyncio.timeout(ROOM_WAIT_SECONDS):
                await self._room.wait(tenant_id)
        except TimeoutError:
            message = "Too many calls with large bodies are open on this node. Send fewer at once, or try again soon."
            raise TooManyRequests("too_many_large_calls", message, retry_after=1) from None

    async def _answer(self, call: Call, line: Line, key: Pass, body: bytes) -> Outcome:
        while True:
            try:
                if outcome := await self._attempt(call, line, key, body):
                    return outcome
            except Stale:
                key = await self._passes.load(call.credentials)

    async def _attempt(self, call: Call, line: Line, key: Pass, body: bytes) -> Outcome | None:
        """None if a twin came first and failed, so that this call may have its own try."""
        try:
            ticket, options = await self._prepare(call, key, body)
        except (BadRequest, Refusal) as reason:
            if (await self._passes.load(call.credentials)).rules != key.rules:
                raise Stale from None
            if isinstance(reason, BadRequest):
                await self._count_refusal(call, key, body, reason)
            raise
        request, node = ticket.request, self._desk.node
        if call.is_async:
            request.due_at = request.created_at
            terms, input_tokens = ticket.option.terms, ticket.exchange.ask.demand.input_tokens
            del ticket  # it has two more copies of the body
            prompt = pack_prompt(call.form, body, input_tokens, options)
            stored = await self._desk.submit(Admit(key.owner, request, key, terms, prompt))
            return Outcome(request) if stored is request else await self._replay(key, request, stored)

        name = request.node = node.enter()
        request.status, request.attempts, request.started_at = Status.RUNNING, 1, request.created_at
        in_doubt = True
        try:
            stored = await self._desk.submit(Admit(key.owner, request, key, ticket.option.terms))
            outcome = await self._run(ticket, line, key) if stored is request else None
            in_doubt = False
        except (Stale, NoAnswer, Refusal) as error:
            in_doubt = isinstance(error, Outage)
            raise
        finally:
            node.leave(name, in_doubt)
        return outcome or await self._replay(key, request, stored)

    async def _count_refusal(self, call: Call, key: Pass, body: bytes, reason: BadRequest) -> None:
        """Through the shared commit, so that a flood of bad calls costs no more commits than good ones."""
        refused = Refused(key.owner, call.form.endpoint, call.form.model or named_model(body), call.is_async, reason)
        with suppress(BadRequest, Outage):
            await self._desk.submit(refused)

    async def _prepare(self, call: Call, key: Pass, body: bytes) -> tuple[Ticket, list[Option]]:
        if key.is_suspended:
            key.policy.require_active()
        ask, owner, now = read_ask(call.form, body), key.owner, self._gate.clock()
        if ask.stream and call.is_async:
            raise BadRequest("invalid_request", "stream", "An async request cannot stream. Remove one or the other.")
        options = key.options(call.form.endpoint, ask.model, now)
        if ask.references:
            options = await self._where_references_are(ask, key, options)
        whose = (owner.tenant_id, owner.key_id, owner.group_id, owner.project_id, owner.customer_id)
        what = (call.form.endpoint, ask.model, call.is_async, key.storage)
        request = Request(call.id, *whose, *what, now, options[0].terms.day)
        if call.idempotency_key:
            request.idempotency_key = receipt_key(owner.key_id, call.path, call.idempotency_key)
            request.request_hash = sha256(repr((whose, call.is_async)).encode() + body).hexdigest()
        ticket = Ticket(self._desk, owner, request, ask, options)
        ticket.quote()
        return ticket, options

    async def _where_references_are(self, ask: Ask, key: Pass, options: list[Option]) -> list[Option]:
        provider, tokens = await self._gate.db.read(look_up, key.caller, ask.references)
        ask.demand.input_tokens += tokens
        if found := [option for option in options if option.target.route.provider == provider]:
            return found
        raise unknown_object(next(iter(ask.references.values())))

    async def _run(self, ticket: Ticket, line: Line, key: Pass) -> Outcome:
        keeps_answer = ticket.request.idempotency_key is not None
        is_stream = ticket.exchange.ask.stream
        try:
            if is_stream:
                response = await ticket.first_answer(Exchange.open_stream)
            else:
                # A caller who hangs up does not stop this: the provider would charge all the same.
                answer = await ticket.first_answer(Exchange.answer)
        except NoAnswer as failed:
            await ticket.release(failed.fault)
            raise
        except asyncio.CancelledError:
            ticket.lose(ticket.request.estimated_provider_cost, INTERRUPTED.code)
            await ticket.release(INTERRUPTED)
            raise
        if is_stream:
            return Outcome(ticket.request, await stream(self._gate, ticket, response, line), is_stream=True)
        ended = await ticket.settle(answer.reply, answer.body, {Part.ANSWER: answer.body} if keeps_answer else None)
        return Outcome(ended, answer.body, _cost_for(key, ended))

    async def _replay(self, key: Pass, request: Request, twin: Request) -> Outcome | None:
        gate = self._gate
        if twin.request_hash != request.request_hash:
            raise Conflict("idempotency_key_reused", "This Idempotency-Key was used with another body.")
        if twin.is_async:
            return Outcome(twin, is_replay=True)
        pause, patience = FIRST_TWIN_PAUSE_SECONDS, gate.config.live.timeout_seconds
        while twin.ended_at is None:
            if patience <= 0:
                raise Conflict("idempotency_key_in_use", "A call with this Idempotency-Key is still running.")
            await asyncio.sleep(pause)
            pause, patience = min(2 * pause, LONGEST_TWIN_PAUSE_SECONDS), patience - pause
            (twin,) = await gate.db.read(load_requests, requests.c.id == twin.id)
        if twin.idempotency_key is None:
            return None
        for part, content in (await gate.db.read(read_content, gate.vault, twin, gate.clock())).items():
            return Outcome(twin, content, _cost_for(key, twin), part == Part.STREAM, is_replay=True)
        message = f"This Idempotency-Key was answered and billed as {twin.id}, whose answer is no longer stored."
        raise Conflict("answer_not_stored", message)


def _cost_for(key: Pass, request: Request) -> Money:
    return request.customer_cost if key.caller.customer_id else request.cost
