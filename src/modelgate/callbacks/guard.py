"""Decides where callbacks may go: over HTTPS to public addresses, unless the operator allows the host."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from ipaddress import ip_address

from yarl import URL

from modelgate.callbacks.addresses import special_kind
from modelgate.errors import Invalid
from modelgate.settings import host_and_port

Resolve = Callable[[str], Awaitable[list[str]]]

MAX_URL_CHARACTERS = 2000
LOOKUP_SECONDS = 10
ADVICE = "Only the operator can allow it, in callbacks.allow_hosts."

# A look-up cannot be cut short. On the loop's own few threads, slow ones would hold up calls to providers.
_lookup_threads = ThreadPoolExecutor(256, "callback-dns")


class RefusedUrl(Invalid):
    def __init__(self, reason: str) -> None:
        super().__init__("callback_url_refused", reason, "url")


async def look_up(host: str) -> list[str]:
    found = await asyncio.get_running_loop().run_in_executor(
        _lookup_threads, socket.getaddrinfo, host, None, socket.AF_UNSPEC, socket.SOCK_STREAM
    )
    return [str(address[0]) for *_, address in found]


@lru_cache(maxsize=4096)
def parse_url(text: str, base: URL | None = None) -> URL:
    """The one reading of a URL, for the check and for the connection. `base` is where a redirect came from."""
    if len(text) > MAX_URL_CHARACTERS or not text.isprintable() or " " in text:
        raise RefusedUrl(f"A URL has at most {MAX_URL_CHARACTERS:,} characters, and no spaces or control characters.")
    try:
        url = base.join(URL(text)) if base else URL(text)
        is_whole = url.scheme in ("http", "https") and url.host and url.port
    except (ValueError, IndexError):
        is_whole = False
    if not is_whole:
        raise RefusedUrl("The URL must be HTTPS, and look like https://example.com/path.")
    if url.raw_user is not None or url.raw_password is not None:
        raise RefusedUrl("The URL may not hold a user name or password. The signature says who is calling.")
    return url


class Guard:
    def __init__(self, allow_hosts: Iterable[str], resolve: Resolve = look_up) -> None:
        self._allowed = set(map(host_and_port, allow_hosts))
        self._resolve = resolve
        self._lookups: dict[str, asyncio.Future[list[str]]] = {}

    async def addresses(self, url: URL) -> list[str]:
        """Where a connection for this URL may go. One address that is not public refuses the whole host."""
        host = url.raw_host or ""
        is_allowed = (host, None) in self._allowed or (host, url.port) in self._allowed
        if url.scheme != "https" and not is_allowed:
            raise RefusedUrl("The URL must be HTTPS. Only the operator can allow HTTP, in callbacks.allow_hosts.")
        found = [host] if _is_address(host) else await self._look_up(host)
        if not is_allowed and (kind := next(filter(None, map(special_kind, found)), None)):
            # The address is left out: it would tell a tenant about the operator's network.
            raise RefusedUrl(f"The host's address is not public: it is {kind}. {ADVICE}")
        return found

    async def _look_up(self, host: str) -> list[str]:
        """Nothing is cached, but attempts that start together share one look-up."""
        if host not in self._lookups:
            self._lookups[host] = asyncio.ensure_future(self._resolve_or_nothing(host))
        if found := await asyncio.shield(self._lookups[host]):
            return found
        raise RefusedUrl("The host's name cannot be resolved.")

    async def _resolve_or_nothing(self, host: str) -> list[str]:
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                return await self._resolve(host)
        except (OSError, UnicodeError):
            return []
        finally:
            del self._lookups[host]


@lru_cache(maxsize=4096)
def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
