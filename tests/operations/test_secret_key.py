"""The key that encrypts stored secrets. The reply kept for an `Idempotency-Key` is one of them."""

from contextlib import AsyncExitStack
from itertools import count

import pytest

from modelgate.first_start import SECRET_KEY_FILE
from modelgate.settings import SettingsError
from tests.operations.helpers import changed, node, on_postgres, through

NEW = "a new long random string"


def present_key(world):
    given = world.environment.secret_key
    return given.get_secret_value() if given else (world.data / SECRET_KEY_FILE).read_text().strip()


async def issue_key(client, name):
    """A second call with the same name opens the sealed reply of the first."""
    return (await client.post("/v1/keys", {"name": name}, headers={"Idempotency-Key": name}))["api_key"]


@pytest.mark.parametrize("old_key", [None, "another wrong key"])
async def test_a_wrong_secret_key_is_refused(world, old_key):
    with pytest.raises(SettingsError, match="not the one that this database was set up with"):
        async with node(world, "api", changed(world.environment, secret_key=NEW, old_secret_key=old_key)):
            pass


async def test_one_start_with_both_keys_moves_every_secret_to_the_new_one(world, acme, monkeypatch):
    monkeypatch.setattr("modelgate.store.vault.RESEAL_ROWS", 2)
    issued = {name: await issue_key(acme, name) for name in "abcde"}
    old, before = present_key(world), world.environment
    for old_key in old, None:
        world.environment = changed(before, secret_key=NEW, old_secret_key=old_key)
        await world.start()
        assert {name: await issue_key(acme, name) for name in issued} == issued
    with pytest.raises(SettingsError, match="MODELGATE_OLD_SECRET_KEY"):
        async with node(world, "api", before):
            pass


@on_postgres
async def test_three_rolling_restarts_change_the_key_with_every_secret_readable_throughout(world, acme):
    old, names, issued = present_key(world), map(str, count()), {}
    async with AsyncExitStack() as first, AsyncExitStack() as second:
        nodes = {slot: await slot.enter_async_context(node(world, "api")) for slot in (first, second)}
        for key, other_key in (old, NEW), (NEW, old), (NEW, None):
            environment = changed(world.environment, secret_key=key, old_secret_key=other_key)
            for slot in nodes:
                await slot.aclose()
                nodes[slot] = await slot.enter_async_context(node(world, "api", environment))
                clients = [through(each, acme) for each in nodes.values()]
                for client, name in zip(clients, names, strict=False):
                    issued[name] = await issue_key(client, name)
                for client in clients:
                    assert {name: await issue_key(client, name) for name in issued} == issued
