import asyncio
import contextlib

import pytest

from tests.live.sdks import SDKS
from tests.support.world import KINDS


@pytest.fixture
async def sdks(world, acme):
    """The three official SDKs, aimed at the gateway with acme's key."""
    async with contextlib.AsyncExitStack() as stack:
        yield {kind: await stack.enter_async_context(SDKS[kind](world.url, acme.secret)) for kind in KINDS}


@pytest.fixture
async def later(world):
    """Starts a call without waiting for it."""
    started = []
    yield lambda call: started.append(asyncio.ensure_future(call)) or started[-1]
    for provider in world.sandbox.providers.values():
        provider.clear_faults()
    await asyncio.gather(*started, return_exceptions=True)
