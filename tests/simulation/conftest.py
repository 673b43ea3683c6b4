import pytest_asyncio

from tests.simulation.stage import open_stage


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage():
    async with open_stage() as opened:
        yield opened
