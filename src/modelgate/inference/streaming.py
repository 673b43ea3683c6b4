"""Relays a streamed answer, and bills it however it ends."""

import asyncio
from contextlib import suppress
from typing import Protocol

import aiohttp

from modelgate.dialects.streams import open_relay
from modelgate.gateway import Gateway
from modelgate.inference.failures import CUT, HUNG_UP, INTERRUPTED
from modelgate.inference.records import Part
from modelgate.inference.ticket import Ticket
from modelgate.providers.base import ProviderError
from modelgate.providers.live import next_chunk

LINGER_SECONDS = 0.1


class Listener(Protocol):
    async def begin_stream(self) -> None: ...

    async def write(self, events: bytes) -> None: ...

    async def hung_up(self) -> None:
        """Returns once the caller has gone."""


async def stream(gate: Gateway, ticket: Ticket, response: aiohttp.ClientResponse, listener: Listener) -> bytes:
    """Returns the last bytes, which are to be sent now that the charge is durable."""
    exchange, request = ticket.exchange, ticket.request
    relay = open_relay(
        request.endpoint,
        exchange.target.wire,
        model=request.model,
        now=int(gate.clock()),
        wants_usage=exchange.ask.wants_usage,
        clean=exchange.clean,
    )
    kept: list[bytes] | None = [] if request.idempotency_key else None
    writes = 0  # odd while one waits for the caller to read

    async def pump() -> None:
        nonlocal writes
        await listener.begin_stream()
        with suppress(ProviderError):
            while not relay.over and (chunk := await next_chunk(response)):
                if events := relay.feed(chunk):
                    if kept is not None:
                        kept.append(events)
                    writes += 1
                    await listener.write(events)
                    writes += 1
        if not response.content.is_eof():
            # A reply that is read to its very end leaves its connection fit for the next call.
            with suppress(ProviderError, TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await next_chunk(response)

    pumping, leaving = asyncio.create_task(pump()), asyncio.create_task(listener.hung_up())
    cut = INTERRUPTED
    try:
        seen, patience = 0, gate.config.live.timeout_seconds
        while not (await asyncio.wait((pumping, leaving), timeout=patience, return_when=asyncio.FIRST_COMPLETED))[0]:
            if writes % 2 and writes == seen:
                break  # a caller who stopped reading would keep the money held for ever
            seen = writes
        cut = CUT if pumping.done() else HUNG_UP
        if pumping.done():
            pumping.result()
    finally:
        pumping.cancel()
        leaving.cancel()
        # This closes the connection unless the reply was read whole, which tells the provider to stop.
        response.release()
        last, reply = relay.end(), relay.reply()
        if relay.complete or relay.started or not reply.estimated or cut is HUNG_UP:
            content = None if kept is None else {Part.STREAM: b"".join([*kept, last])}
            await ticket.settle(reply, last, content, None if relay.complete else cut)
        else:
            await ticket.release(cut)
    return last
