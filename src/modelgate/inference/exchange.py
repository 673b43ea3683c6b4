"""Sends one request to one model, and reads what came of it. It knows nothing of money or of serving HTTP."""

from typing import Literal

import aiohttp
import msgspec
from msgspec import Struct
from yarl import URL

from modelgate.dialects import check_fit, read_reply, render_request, translate_reply
from modelgate.dialects.fit import NOT_ON_MODEL
from modelgate.dialects.shape import too_deep
from modelgate.dialects.streams import can_stream
from modelgate.dialects.types import BadRequest, Reply, UnreadableReply
from modelgate.gateway import Gateway
from modelgate.inference.asks import Ask
from modelgate.inference.embeddings import GEMINI_TEXTS_PER_CALL, read_several, render_several
from modelgate.providers.base import (
    AccountFault,
    ErrorClass,
    OutcomeUnknown,
    ProviderError,
    Rejected,
    Throttled,
    Unreachable,
)
from modelgate.providers.faults import SAFETY_CODES
from modelgate.providers.live import LiveClient, addressed
from modelgate.providers.redact import clean_message
from modelgate.routing import Target

_encode = msgspec.json.Encoder().encode


class Answer(Struct, gc=False):
    body: bytes  # in the caller's dialect
    reply: Reply


class BrokenAnswer(OutcomeUnknown):
    """The provider charged for an answer that the caller's dialect cannot show as the failure that it is."""

    def __init__(self, reply: Reply) -> None:
        super().__init__("unusable_answer", f"The model's answer was unusable ({reply.broken}).")
        self.reply = reply


class Fault(Struct, frozen=True, gc=False):
    """Why a request has no answer, in words that a tenant may read."""

    error_class: ErrorClass | Literal["cancelled"]
    code: str
    message: str
    status: int = 502  # for a live caller
    retry_after: float | None = None


class Exchange:
    """A request written for one model. Making it raises BadRequest if that model cannot take it."""

    __slots__ = ("_bodies", "_gate", "_several", "answered_share", "ask", "target")

    def __init__(self, gate: Gateway, ask: Ask, target: Target) -> None:
        self._gate, self.ask, self.target = gate, ask, target
        self.answered_share = 0.0  # of its texts, if a later call of several failed
        source, wire, body = ask.form.endpoint, target.wire, ask.body
        check_fit(ask.demand, target.profile, batch=False)
        if ask.stream and not can_stream(source, wire):
            message = f"The model {target.route.name} cannot stream in this dialect. Call it without streaming."
            raise BadRequest(NOT_ON_MODEL, "stream", message)
        self._several = ask.form.several or (wire == "embed_content" and ask.demand.inputs > 1)
        if self._several:
            bodies = render_several(source, body, target)
        else:
            bodies = [render_request(source, wire, body, target.profile, target.route.max_output_tokens, batch=False)]
        try:
            # Written from what was checked, so that no other parser reads more.
            self._bodies = [_encode(addressed(wire, target.route.model, each, ask.stream)) for each in bodies]
        except RecursionError:
            raise too_deep() from None

    async def answer(self) -> Answer:
        """Raises ProviderError."""
        ask, source, wire = self.ask, self.ask.form.endpoint, self.target.wire
        client, url = self._address()
        raws: list[bytes] = []
        for body in self._bodies:
            self.answered_share = len(raws) * GEMINI_TEXTS_PER_CALL / ask.demand.inputs if raws else 0
            raws.append(await client.call(url, body, ask.form.headers if source == wire else {}))
        try:
            if self._several:
                return Answer(*read_several(source, wire, raws, ask.demand, ask.model))
            (raw,) = raws
            reply = read_reply(wire, raw)
            if source == wire:
                return Answer(raw, reply)
            if reply.broken:
                raise BrokenAnswer(reply)
            now = int(self._gate.clock())
            return Answer(translate_reply(wire, source, raw, ask.demand.reply_form, model=ask.model, now=now), reply)
        except UnreadableReply as error:
            raise OutcomeUnknown("unreadable_reply", "The provider's reply could not be read.") from error

    async def open_stream(self) -> aiohttp.ClientResponse:
        """Raises ProviderError."""
        client, url = self._address()
        form = self.ask.form
        return await client.open(url, self._bodies[0], form.headers if form.endpoint == self.target.wire else {})

    def clean(self, message: str) -> str:
        """A provider's words, without its key or ids."""
        provider = self._gate.config.providers.get(self.target.route.provider)
        return clean_message(message, [provider.api_key] if provider else [])

    def fault(self, error: ProviderError) -> Fault:
        if isinstance(error, AccountFault):
            # Never a 401 or a 402: the caller's own key and balance are in order.
            message = "The gateway's account at this model's provider is unavailable. The operator has been told."
            return Fault("provider_account", "provider_account_unavailable", message, 503)
        if isinstance(error, Unreachable):
            return Fault("provider", error.code, "This model's provider cannot be reached.", 503)
        message, status = self.clean(error.message), error.status or 0
        if isinstance(error, Throttled):
            return Fault("rate_limit", error.code, message, 429, error.retry_after)
        if isinstance(error, Rejected):
            error_class: ErrorClass = "safety" if SAFETY_CODES.search(error.code) else "validation"
            return Fault(error_class, error.code, message, status if status in (404, 413, 422) else 400)
        status = status if status >= 500 else 504 if error.code == "timeout" else 502
        return Fault("provider", error.code, message, status, error.retry_after)

    def _address(self) -> tuple[LiveClient, URL]:
        route = self.target.route
        client = self._gate.live.get(route.provider)
        if client is None:
            raise AccountFault("provider_not_configured", f"The settings no longer have a provider {route.provider}.")
        return client, client.url(self.target.wire, route.model, self.ask.stream, self._several)
