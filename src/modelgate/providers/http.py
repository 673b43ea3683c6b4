"""Calls to a provider. Nothing here resends a POST, and the key goes to the provider's own address alone."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO, TypeVar

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from modelgate.providers.base import OutcomeUnknown, ProviderError, Rejected, Unknown, Unreachable
from modelgate.providers.faults import NOT_JSON, call_error

T = TypeVar("T")

CONNECT_SECONDS = 30
# The longest silence, not the longest call: a large transfer takes as long as it takes.
SILENCE_SECONDS = 300
CHUNK_BYTES = 1 << 18
MAX_ERROR_BYTES = 1 << 16
MAX_REDIRECTS = 3
NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)


class FileSlice(aiohttp.Payload):
    """Part of a file as a body of known length. It is read off the event loop, and the file is left open."""

    _autoclose = True

    def __init__(
        self,
        file: BinaryIO,
        content_type: str,
        start: int = 0,
        length: int | None = None,
        silence_seconds: float | None = None,
    ) -> None:
        super().__init__(file, content_type=content_type)
        self._silence_seconds = silence_seconds or SILENCE_SECONDS
        end = file.seek(0, os.SEEK_END)
        self._span = range(start, end if length is None else min(end, start + length), CHUNK_BYTES)
        self._size = self._span.stop - start

    async def write(self, writer: AbstractStreamWriter) -> None:
        for offset in self._span:
            chunk = await asyncio.to_thread(self._read, offset)
            # aiohttp times reads only, and a peer can also stop taking what we send.
            async with asyncio.timeout(self._silence_seconds):
                await writer.write(chunk)

    def _read(self, offset: int) -> bytes:
        file: BinaryIO = self._value
        file.seek(offset)
        return file.read(min(CHUNK_BYTES, self._span.stop - offset))

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("a manifest is too large to read whole")


class Client:
    """One account at one provider. Every failure leaves as a `ProviderError`."""

    def __init__(self, session: aiohttp.ClientSession, base_url: str, account_headers: Mapping[str, str]) -> None:
        self._session = session
        self._base = URL(base_url)
        self._account_headers = account_headers

    def url(self, path: str, **query: str | int) -> URL:
        """The path is quoted, so an id in it cannot add a query."""
        return (self._base / path).with_query(query)

    @asynccontextmanager
    async def open(
        self, method: str, url: URL, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful reply, still unread. `body` is a payload, or else a value to send as JSON."""
        if body is not None and not isinstance(body, aiohttp.Payload):
            body = aiohttp.BytesPayload(msgspec.json.encode(body), content_type="application/json")
        try:
            for _ in range(MAX_REDIRECTS + 1):
                async with self._send(method, url, body, headers or {}) as response:
                    if method == "GET" and 300 <= response.status < 400 and "location" in response.headers:
                        url = self.resolve(response.headers["location"], url)
                        continue
                    if response.status >= 300:
                        raise call_error(response.status, response.headers, await error_body(response))
                    yield response
                    return
        except NETWORK_ERRORS as error:
            raise network_fault(error, url) from error
        raise OutcomeUnknown("too_many_redirects", "The provider kept redirecting the call.")

    def _send(
        self, method: str, url: URL, body: aiohttp.Payload | None, headers: Mapping[str, str]
    ) -> "aiohttp.client._RequestContextManager":
        is_own = (url.scheme, url.host, url.port) == (self._base.scheme, self._base.host, self._base.port)
        return self._session.request(
            method,
            url,
            data=body,
            headers={**self._account_headers, **headers} if is_own else headers,
            allow_redirects=False,
            raise_for_status=False,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
        )

    def resolve(self, address: str, against: URL) -> URL:
        """An address that a reply gave. It is kept byte for byte, as it may be signed."""
        try:
            return against.join(URL(address, encoded=True))
        except ValueError as error:
            raise OutcomeUnknown("unreadable_reply", "The provider gave an address that is not a URL.") from error

    async def call(self, method: str, url: URL, shape: type[T], body: Any = None) -> T:
        async with self.open(method, url, body) as response:
            return read_reply(await response.read(), shape)

    async def download(self, url: URL, chunk_bytes: int = CHUNK_BYTES) -> AsyncGenerator[bytes]:
        """A JSON Lines file. Raises `OutcomeUnknown` if it is cut short."""
        async with self.open("GET", url) as response:
            # With neither a length nor chunks, a cut looks like the end, and only half a last line betrays it.
            is_framed = "content-length" in response.headers or "transfer-encoding" in response.headers
            last_line = b""
            while chunk := await _read_up_to(response, chunk_bytes):
                if not is_framed:
                    last_line = (last_line + chunk).rpartition(b"\n")[2]
                yield chunk
            if last_line.strip():
                read_reply(last_line, msgspec.Raw)

    async def cancel(self, url: URL) -> None:
        try:
            async with self.open("POST", url, {}):
                pass
        except (Rejected, OutcomeUnknown) as error:
            # These are how the providers say that the batch has ended, or is stopping already.
            if error.status not in (400, 409):
                raise

    async def delete(self, urls: Iterable[URL]) -> None:
        """What is gone already is no error, and one refusal does not spare the others."""
        refusal: ProviderError | None = None
        for url in urls:
            try:
                async with self.open("DELETE", url):
                    pass
            except Unknown:
                continue
            except Rejected as error:
                refusal = error
        if refusal:
            raise refusal


def network_fault(error: Exception, url: URL) -> ProviderError:
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Unreachable("unreachable", f"No connection could be made to {url.host}: {error}")
    if isinstance(error, TimeoutError):
        return OutcomeUnknown("timeout", "The provider went silent.")
    return OutcomeUnknown("connection_broken", f"The connection broke ({type(error).__name__}).")


def read_reply(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape, strict=False)
    except NOT_JSON as error:
        raise OutcomeUnknown("unreadable_reply", f"The provider's reply could not be read: {error}") from error


async def _read_up_to(response: aiohttp.ClientResponse, size: int) -> bytes:
    try:
        return await response.content.readexactly(size)
    except asyncio.IncompleteReadError as end:
        return end.partial


async def error_body(response: aiohttp.ClientResponse) -> bytes:
    # The status has said what happened, even if the body that explains it is lost.
    with suppress(*NETWORK_ERRORS):
        return await _read_up_to(response, MAX_ERROR_BYTES)
    return b""
