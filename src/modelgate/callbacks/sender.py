"""Makes one attempt: a guarded POST, its redirects, and a bounded look at the reply, all within one deadline."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from modelgate.callbacks.guard import Guard, RefusedUrl, parse_url

DEADLINE_SECONDS = 15
FOLLOWED_REDIRECTS = (307, 308)
MAX_REDIRECTS = 3
MAX_REPLY_BYTES = 1024
EXCERPT_CHARACTERS = 200
# Under the 5 seconds after which many servers close an idle connection, perhaps just as it is used again.
KEEP_ALIVE_SECONDS = 1.5

_checked_addresses: ContextVar[list[str]] = ContextVar("checked_addresses")


@dataclass(slots=True)
class Outcome:
    status: int | None = None
    error: str | None = None  # None if the receiver accepted
    reply: bytes = b""

    @property
    def excerpt(self) -> str:
        text = " ".join(self.reply.decode(errors="replace").split())
        return "".join(filter(str.isprintable, text))[:EXCERPT_CHARACTERS]


class _CheckedResolver(AbstractResolver):
    """Answers with the addresses that the guard has just passed, so that no second look-up can differ."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in _checked_addresses.get()
        ]

    async def close(self) -> None:
        """It holds nothing."""


@dataclass(frozen=True)
class Sender:
    session: aiohttp.ClientSession
    guard: Guard
    deadline_seconds: float

    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> Outcome:
        outcome = Outcome()
        try:
            async with asyncio.timeout(self.deadline_seconds):
                outcome.error = await self._follow(url, headers, body, outcome)
        except RefusedUrl as refusal:
            outcome.error = f"The {'redirect' if outcome.status else 'URL'} was refused. {refusal.message}"
        except TimeoutError:
            outcome.error = f"The attempt timed out after {self.deadline_seconds:g} seconds."
        except (aiohttp.ClientError, OSError) as error:
            outcome.error = _describe(error)
        if outcome.status and 200 <= outcome.status < 300:
            outcome.error = None  # whatever became of the rest of the reply
        return outcome

    async def _follow(self, text: str, headers: Mapping[str, str], body: bytes, outcome: Outcome) -> str:
        """Notes the replies in `outcome` as they come. Returns why the last one fails, unless it is a 2xx."""
        url = parse_url(text)
        for redirects in range(MAX_REDIRECTS + 1):
            _checked_addresses.set(await self.guard.addresses(url))
            async with self.session.post(url, data=body, headers=headers, allow_redirects=False) as response:
                status = outcome.status = response.status
                if status not in FOLLOWED_REDIRECTS or "Location" not in response.headers:
                    while piece := await response.content.read(MAX_REPLY_BYTES - len(outcome.reply)):
                        outcome.reply += piece
                    advice = " Only 307 and 308 redirects with a Location are followed." if status // 100 == 3 else ""
                    return f"The receiver answered {status}.{advice}"
            if redirects < MAX_REDIRECTS:
                url = parse_url(response.headers["Location"], url)
        return f"The receiver redirected more than {MAX_REDIRECTS} times."


@asynccontextmanager
async def open_sender(guard: Guard, deadline_seconds: float = DEADLINE_SECONDS) -> AsyncIterator[Sender]:
    connector = aiohttp.TCPConnector(
        limit=0,
        resolver=_CheckedResolver(),
        use_dns_cache=False,
        keepalive_timeout=KEEP_ALIVE_SECONDS,
        ssl=await asyncio.to_thread(ssl.create_default_context),
    )
    async with aiohttp.ClientSession(
        connector=connector,
        headers={"User-Agent": "Model-Gate", "Accept-Encoding": "identity"},
        timeout=aiohttp.ClientTimeout(),
        trust_env=False,  # a proxy would make its own look-up, past the guard
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    ) as session:
        yield Sender(session, guard, deadline_seconds)


def _describe(error: Exception) -> str:
    """In our own words: the library's can quote an address, or what the receiver sent."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"The TLS certificate was not accepted: {getattr(error.certificate_error, 'verify_message', 'invalid')}."
    if isinstance(error, aiohttp.ClientSSLError):
        return "The TLS handshake failed."
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"Cannot connect: {os.strerror(error.errno) if error.errno else 'no address answered'}."
    if isinstance(error, aiohttp.ClientResponseError):
        return "The reply was not valid HTTP."
    return "The connection broke before the reply ended."
