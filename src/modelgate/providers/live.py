"""One live call to a provider. It is sent once, and every failure leaves as a `ProviderError`."""

from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO

import aiohttp
from yarl import URL

from modelgate.dialects.types import Body, Endpoint
from modelgate.providers import anthropic, gemini
from modelgate.providers.faults import call_error
from modelgate.providers.http import CONNECT_SECONDS, NETWORK_ERRORS, FileSlice, error_body, network_fault
from modelgate.settings import ProviderSettings

# A larger body can fill the connection's buffers, and then waits for the provider to take it.
BUFFERED_BYTES = 60_000

_PATHS: dict[Endpoint, str] = {
    "chat.completions": "chat/completions",
    "responses": "responses",
    "embeddings": "embeddings",
    "moderations": "moderations",
    "messages": "v1/messages",
}


def addressed(wire: Endpoint, model: str, body: Body, stream: bool) -> Body:
    """The request with its model and its stream flags, in the dialects that do not give those in the URL."""
    if wire not in _PATHS:
        return body
    body = {"model": model, **body}
    if stream:
        body["stream"] = True
        if wire == "chat.completions":
            body["stream_options"] = {**body.get("stream_options", {}), "include_usage": True}
    return body


class LiveClient:
    """One account at one provider."""

    def __init__(self, settings: ProviderSettings, session: aiohttp.ClientSession, silence_seconds: float) -> None:
        self._session = session
        self._base = URL(settings.base_url)
        self._headers = {"Content-Type": "application/json", **_account_headers(settings)}
        self._timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence_seconds)
        self.url = lru_cache(maxsize=1024)(self._url)

    async def call(self, url: URL, body: bytes, headers: Mapping[str, str]) -> bytes:
        response = await self.open(url, body, headers)
        try:
            return await response.read()
        except NETWORK_ERRORS as error:
            raise network_fault(error, url) from error

    async def open(self, url: URL, body: bytes, headers: Mapping[str, str]) -> aiohttp.ClientResponse:
        """A successful reply, still unread."""
        data: bytes | FileSlice = body
        if len(body) > BUFFERED_BYTES:
            data = FileSlice(BytesIO(body), "application/json", silence_seconds=self._timeout.sock_read)
        try:
            response = await self._session.post(
                url, data=data, headers={**self._headers, **headers}, allow_redirects=False, timeout=self._timeout
            )
        except NETWORK_ERRORS as error:
            raise network_fault(error, url) from error
        if response.status >= 300:
            async with response:
                raise call_error(response.status, response.headers, await error_body(response))
        return response

    def _url(self, wire: Endpoint, model: str, stream: bool, several: bool) -> URL:
        """With `several`, an `embed_content` body is a list of requests."""
        if wire in _PATHS:
            return self._base / _PATHS[wire]
        if wire == "embed_content":
            action = "batchEmbedContents" if several else "embedContent"
        else:
            action = "streamGenerateContent" if stream else "generateContent"
        url = self._base / f"{gemini.API_VERSION}/models/{model.removeprefix('models/')}:{action}"
        return url.with_query(alt="sse") if stream else url


async def next_chunk(response: aiohttp.ClientResponse) -> bytes:
    """Whatever has come of a streamed reply; empty at its end."""
    try:
        return await response.content.readany()
    except NETWORK_ERRORS as error:
        raise network_fault(error, response.url) from error


def _account_headers(settings: ProviderSettings) -> dict[str, str]:
    if settings.kind == "anthropic":
        return {"x-api-key": settings.api_key, "anthropic-version": anthropic.API_VERSION}
    if settings.kind == "gemini":
        return {"x-goog-api-key": settings.api_key}
    # A server of one's own may need no key.
    return {"Authorization": f"Bearer {settings.api_key}"} if settings.api_key else {}
