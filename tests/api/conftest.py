from functools import partial

import pytest

from modelgate.callbacks.guard import Guard
from tests.api.estate import HOOK_HOST, WEBHOOK_SECRET, build_estate


@pytest.fixture
def database_url():
    """Who sees what is decided by the same conditions in both databases."""


@pytest.fixture
async def description(world):
    return await world.admin.get("/openapi.json")


@pytest.fixture
async def estate(world, monkeypatch):
    """No callback's host is looked up, and a gateway in the role `api` delivers nothing."""

    async def resolve(host):
        return ["127.0.0.1"]

    monkeypatch.setattr("modelgate.api.callbacks.Guard", partial(Guard, resolve=resolve))
    monkeypatch.setenv("TEST_WEBHOOK_SECRET", WEBHOOK_SECRET)
    await world.start(
        callbacks={"allow_hosts": [HOOK_HOST]}, providers={"openai": {"webhook_secret_env": "TEST_WEBHOOK_SECRET"}}
    )
    return await build_estate(world)
