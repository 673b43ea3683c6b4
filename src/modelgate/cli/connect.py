"""Finds the gateway that a command talks to: the one at MODELGATE_URL, or else an embedded one."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from modelgate.cli.failures import Failure
from modelgate.cli.process import execute
from modelgate.cli.terminal import say

if TYPE_CHECKING:
    from modelgate.cli.client import Client

Credential = Literal["MODELGATE_API_KEY", "MODELGATE_ADMIN_TOKEN"]


def with_gateway(
    action: Callable[["Client"], Awaitable[int | None]],
    data: Path | None,
    config: Path | None,
    *,
    credential: Credential = "MODELGATE_API_KEY",
    workers: bool = False,
) -> None:
    """The whole of most commands: run the action with a client, and exit with the status that it returns."""

    async def command() -> int | None:
        async with connect(data, config, credential=credential, workers=workers) as api:
            return await action(api)

    execute(command)


@asynccontextmanager
async def connect(
    data: Path | None, config: Path | None, *, credential: Credential = "MODELGATE_API_KEY", workers: bool = False
) -> AsyncIterator["Client"]:
    """`workers` says that the command needs jobs to move, which an embedded gateway must then see to."""
    from modelgate.cli.client import open_client

    secret = os.environ.get(credential, "").strip()
    if not (secret.isascii() and secret.isprintable()):
        raise Failure(f"{credential} holds characters that no key has.")
    if url := os.environ.get("MODELGATE_URL", "").strip():
        if not secret:
            raise Failure(f"Set {credential} to use the gateway at MODELGATE_URL.")
        if data or config:
            say("MODELGATE_URL is set, so --data and --config are not used.")
        async with open_client(_checked(url), secret) as api:
            yield api
    else:
        from modelgate.cli.embedded import embedded_gateway, stored_credential

        async with (
            embedded_gateway(data, config, workers) as url,
            open_client(url, secret or stored_credential(data, credential), is_embedded=True) as api,
        ):
            yield api


def _checked(url: str) -> str:
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
        raise Failure("MODELGATE_URL must look like http://127.0.0.1:8080, with no password or query.")
    # The OpenAI SDK's base URL is the one that people have at hand.
    return url.rstrip("/").removesuffix("/v1")
