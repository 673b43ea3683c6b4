from contextlib import AsyncExitStack

import pytest
import trustme

from tests.callbacks.receivers import LOOPBACK, Receiver


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
async def new_receiver(world, authority, tmp_path, monkeypatch):
    """Starts receivers, which the gateway is allowed to call. It trusts `authority` and no other."""
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    await world.start(callbacks=LOOPBACK)
    async with AsyncExitStack() as stack:

        async def start(tls=None):
            receiver = Receiver(world.clock, tls)
            await receiver.start()
            stack.push_async_callback(receiver.stop)
            return receiver

        yield start


@pytest.fixture
async def receiver(new_receiver):
    return await new_receiver()
