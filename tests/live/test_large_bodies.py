"""Calls with large bodies share a bounded amount of memory."""

import json

import pytest

from modelgate.inference import calls
from tests.live.calls import CHAT, ask, on_sqlite, picture_question, refusal, until

pytestmark = on_sqlite
LARGE = picture_question(300_000)


@pytest.fixture
async def open_calls(world, acme, later):
    """Two large calls of acme's, which the provider keeps waiting and which use up all the room."""
    await world.start(live={"max_open_bytes": 500_000})
    fault = world.sandbox.openai.fault("live", "hold", times=2)
    started = [later(acme.call("POST", CHAT, LARGE)) for _ in range(2)]

    async def both_arrived():
        return len(world.sandbox.openai.calls) == 2

    await until(both_arrived)
    return fault, started


async def test_a_large_call_waits_for_room_and_nobody_else_does(world, acme, later, open_calls):
    fault, started = open_calls
    waiting = later(acme.call("POST", CHAT, LARGE))
    assert (await ask(acme)).status == 200
    assert (await (await world.tenant("other")).call("POST", CHAT, LARGE)).status == 200
    assert len(world.sandbox.openai.calls) == 4 and not waiting.done()
    fault.release()
    assert [(await call).status for call in (*started, waiting)] == [200] * 3


@pytest.mark.parametrize("declares_its_length", [True, False])
async def test_a_large_call_that_gets_no_room_is_refused_unbilled(acme, open_calls, monkeypatch, declares_its_length):
    async def in_pieces():
        yield body

    monkeypatch.setattr(calls, "ROOM_WAIT_SECONDS", 0)
    body, before = json.dumps(LARGE).encode(), await acme.money()
    reply = await acme.call("POST", CHAT, data=body if declares_its_length else in_pieces())
    assert (refusal(reply), reply.headers["Retry-After"]) == ((429, "too_many_large_calls"), "1")
    assert await acme.money() == before
