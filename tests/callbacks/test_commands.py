import asyncio
import json
import os
import sys
import time
from asyncio.subprocess import PIPE

import pytest

from modelgate.callbacks.courier import delivering

pytestmark = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


async def start(*words, **variables):
    return await asyncio.create_subprocess_exec(
        sys.executable, "-m", "modelgate", "events", *words, stdout=PIPE, stderr=PIPE, env={**os.environ, **variables}
    )


async def run(client, *words):
    process = await start(*words, MODELGATE_URL=client.url, MODELGATE_API_KEY=client.secret)
    printed, _ = await process.communicate()
    return process.returncode, printed.decode()


async def test_test_and_replay_say_how_the_attempt_went(world, acme, receiver):
    await receiver.subscribe(acme)
    receiver.script = [500]
    async with delivering(world.gate):
        status, table = await run(acme, "test")
        assert status == 1 and "The receiver answered 500." in table
        event_id = receiver.calls[0].event["event_id"]
        assert (await run(acme, "replay", event_id))[0] == 0
    _, listed = await run(acme, "list", "--status", "delivered", "--json")
    assert [(event["event_id"], len(event["attempts"])) for event in json.loads(listed)["data"]] == [(event_id, 2)]


async def test_listen_prints_what_verifies_and_refuses_the_rest(world, acme, receiver):
    world.clock.now = time.time()  # the listener reads the real clock
    secret = await receiver.subscribe(acme)
    await receiver.stop()
    listener = await start("listen", "--port", str(receiver.port), "--json", MODELGATE_CALLBACK_SECRET=secret)
    try:
        assert b"Listening" in await listener.stderr.readline()
        async with world.session.post(receiver.url, data=b"{}") as unsigned:
            assert unsigned.status == 400
        async with delivering(world.gate):
            queued = await acme.post("/v1/callback/test")
            assert json.loads(await listener.stdout.readline())["event_id"] == queued["event_id"]
    finally:
        listener.terminate()
    assert await listener.wait() == 0
