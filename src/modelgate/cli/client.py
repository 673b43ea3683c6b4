"""The gateway's HTTP API. Every call is safe to repeat, so a brief outage is waited out."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec

from modelgate.cli.failures import Failure, Json, Refused
from modelgate.cli.terminal import say

T = TypeVar("T")
Query = Mapping[str, str | int | None]

PATIENCE_SECONDS = 120
# A gateway that has never answered is more likely a wrong address than an outage.
FIRST_PATIENCE_SECONDS = 2
LONGEST_PAUSE_SECONDS = 5
PAGE_ROWS = 1000
PASSING_STATUSES = (429, 502, 503, 504)
TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=300)


class Interruption(Exception):
    """The call did not get through whole. It may next time."""


class Client:
    def __init__(self, session: aiohttp.ClientSession, url: str, is_embedded: bool) -> None:
        self.is_embedded = is_embedded
        self._session = session
        self._url = url
        self._has_answered = False

    async def get(self, path: str, query: Query | None = None) -> Json:
        return await self.call("GET", path, _read_json, query)

    async def post(self, path: str, body: Json | None = None, once: str | None = None) -> Json:
        return await self.send("POST", path, body, once)

    async def send(self, method: str, path: str, body: Json | None = None, once: str | None = None) -> Json:
        """`once` is the Idempotency-Key, for a change that other processes may be making too."""
        headers = {"Idempotency-Key": once or secrets.token_hex(), "Content-Type": "application/json"}
        return await self.call(method, path, _read_json, headers=headers, body=lambda: msgspec.json.encode(body or {}))

    async def upload(self, path: str, pieces: Callable[[], AsyncIterator[bytes]], once: str | None = None) -> Json:
        headers = {"Idempotency-Key": once or secrets.token_hex(), "Content-Type": "application/jsonl"}
        return await self.call("POST", path, _read_json, headers=headers, body=pieces)

    async def delete(self, path: str) -> Json:
        return await self.call("DELETE", path, _read_json)

    async def list(self, path: str, query: Query, limit: int | None = None) -> Json:
        """The first `limit` rows of a list, or all, as one page."""
        rows: list[Json] = []
        after = None
        while True:
            wanted = min(limit - len(rows), PAGE_ROWS) if limit else PAGE_ROWS
            page = await self.get(path, {**query, "after": after, "limit": wanted})
            rows += page["data"]
            after = page["next"]
            if after is None or len(rows) == limit:
                return {"data": rows, "next": after}

    async def call(
        self,
        method: str,
        path: str,
        read: Callable[[aiohttp.ClientResponse], Awaitable[T]],
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        body: Callable[[], Any] = lambda: None,
    ) -> T:
        """`body` and `read` are called anew for each try."""
        given = urlencode({name: value for name, value in (query or {}).items() if value is not None})
        url = f"{self._url}{path}?{given}".removesuffix("?")
        failing_since = None
        pause = 0.1
        while True:
            try:
                async with self._session.request(
                    method, url, headers=headers, data=body(), allow_redirects=False
                ) as response:
                    self._has_answered = True
                    await _require_success(response)
                    return await read(response)
            except (aiohttp.ClientError, TimeoutError, Interruption) as error:
                cause = str(error) or "it took too long"
            if failing_since is None:
                failing_since = time.monotonic()
                if self._has_answered:
                    say(f"The gateway is unavailable ({cause}). Trying again for up to {PATIENCE_SECONDS} seconds.")
            if time.monotonic() - failing_since > (PATIENCE_SECONDS if self._has_answered else FIRST_PATIENCE_SECONDS):
                raise Failure(f"Cannot reach the gateway at {self._url}: {cause}")
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)


@asynccontextmanager
async def open_client(url: str, secret: str, is_embedded: bool = False) -> AsyncIterator[Client]:
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {secret}"}, timeout=TIMEOUT) as session:
        yield Client(session, url, is_embedded)


async def _read_json(response: aiohttp.ClientResponse) -> Json:
    try:
        return msgspec.json.decode(await response.read(), type=Json)
    except msgspec.DecodeError:
        raise _not_a_gateway(response) from None


async def _require_success(response: aiohttp.ClientResponse) -> None:
    if response.status < 300:
        return
    body: Json = {}
    with suppress(msgspec.DecodeError):
        body = msgspec.json.decode(await response.read(), type=Json)
    if response.status in PASSING_STATUSES or body.get("error") == "job_busy":
        raise Interruption(body.get("message") or f"HTTP {response.status}")
    if not {"error", "message"} <= body.keys():
        raise _not_a_gateway(response)
    if response.status >= 500:
        raise Failure(f"The gateway failed: {body['message']} ({body['error']})")
    raise Refused(response.status, body)


def _not_a_gateway(response: aiohttp.ClientResponse) -> Failure:
    return Failure(f"{response.url.origin()} answered HTTP {response.status}, but not as Model Gate does.")
