"""Calls with large bodies share a bounded amount of memory."""

import json

import pytest

from modelgate.inference import calls
from tests.live.calls import CHAT, ask, on_sqlite, picture_question, refusal, until

pytestmark = on_sqlite
LARGE = picture_question(300_000)


async def in_pieces(body):
    yield body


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
    monkeypatch.setattr(calls, "ROOM_WAIT_SECONDS", 0)
    body, before = json.dumps(LARGE).encode(), await acme.money()
    reply = await acme.call("POST", CHAT, data=body if declares_its_length else in_pieces(body))
    assert (refusal(reply), reply.headers["Retry-After"]) == ((429, "too_many_large_calls"), "1")
    assert await acme.money() == before


@pytest.mark.parametrize("first_call", ["fills the room", "declares no length"])
async def test_each_tenant_has_its_share_and_a_call_takes_only_its_true_size(world, acme, later, first_call):
    async def arrived():
        return len(world.sandbox.openai.calls) == len(started)

    await world.start(live={"max_open_bytes": 4_000_000})
    fault, other, started = world.sandbox.openai.fault("live", "hold", times=None), await world.tenant("other"), []
    if first_call == "fills the room":
        started.append(later(other.call("POST", CHAT, picture_question(4_000_000))))
    else:
        started.append(later(acme.call("POST", CHAT, data=in_pieces(json.dumps(LARGE).encode()))))
    await until(arrived)
    started += [later(acme.call("POST", CHAT, LARGE)) for _ in range(2)]
    await until(arrived)
    fault.release()
    assert [(await call).status for call in started] == [200] * 3
