"""A live call's money is held first, and settled once however the call ends."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from decimal import Decimal
from types import SimpleNamespace

import pytest
from aiohttp import web
from sqlalchemy import update

from modelgate.accounts.access import Owner
from modelgate.clock import DAY
from modelgate.dialects.types import BadRequest
from modelgate.inference.asks import Form
from modelgate.inference.calls import Call, Calls
from modelgate.inference.changes import Admit, Refused
from modelgate.inference.desk import Desk
from modelgate.inference.tables import requests
from modelgate.server import serving
from modelgate.startup import open_gateway
from tests.live.calls import (
    ASYNC,
    CHAT,
    ask,
    charged_by,
    cost_of,
    on_sqlite,
    path_of,
    picture_question,
    question,
    refusal,
    story,
    until,
    until_nothing_is_held,
)
from tests.support.client import Client, chat

EXACT = "[sandbox: input_tokens=1000 output_tokens=50]"
EXACT_COST = Decimal("0.0024")
# Its hold is 0.30 USD and a little.
DEAR = {"max_tokens": 8550, "n": 4}


@asynccontextmanager
async def second_node(world):
    opening = open_gateway(world.gate.config, world.environment, world.data, world.clock)
    async with opening as gate, serving(gate, "api") as url:
        yield lambda client: Client(world.session, url, client.secret)


async def test_the_money_is_held_while_the_provider_works_and_charged_with_the_answer(world, acme, later):
    fault = world.sandbox.openai.fault("live", "hold")
    call = later(ask(acme))
    await fault.reached.wait()
    assert await acme.money() == (100, (6 * 2 + 100 * 8) * Decimal("1.1") / 10**6)
    fault.release()
    reply = await call
    assert await acme.money() == (100 - charged_by(world.sandbox.openai), 0)
    assert await story(acme, path_of(reply)) == ["request.reserved", "request.settled"]
    entry, request = (await acme.all("/v1/ledger"))[-1], await acme.get(path_of(reply))
    assert (entry["request_id"], entry["job_id"], entry["amount"]) == (request["request_id"], None, request["cost"])
    assert (request["mode"], request["response"], Decimal(request["cost"])) == ("live", None, cost_of(reply))


async def test_live_async_and_batch_work_share_one_balance_across_nodes(world, later):
    """B3"""
    poor = await world.tenant("poor", credit="1")
    world.sandbox.openai.fault("live", "hold", times=None)
    assert (await poor.try_submit([chat("batch", max_tokens=8550, n=8)])).status == 200
    async with second_node(world) as on_other:
        nodes = (poor, on_other(poor))
        calls = [later(ask(nodes[n % 2], headers=ASYNC if n % 4 < 2 else None, **DEAR)) for n in range(20)]

        async def all_are_decided():
            return sum(call.done() for call in calls) + len(world.sandbox.openai.calls) == 20

        await until(all_are_decided)
        world.sandbox.openai.clear_faults()
        replies = await asyncio.gather(*calls)
    refused = [reply.json["error"] for reply in replies if reply.status == 402]
    assert (len(refused), len(await poor.all("/v1/requests"))) == (18, 2)
    assert {"limit", "spent", "held", "needed"} <= refused[0].keys()


@pytest.mark.parametrize("kind", ["key", "group", "project", "customer"])
async def test_every_scope_limits_spend_models_and_activity(world, acme, kind):
    rules = {"spend_limit": "0.003", "spend_period": "day", "models": ["openai"]}
    if kind == "key":
        key = await acme.new_key(**rules)
        scope_id = key.key_id
    else:
        scope_id = (await acme.post(f"/v1/{kind}s", {"name": "team", **rules}))[f"{kind}_id"]
        key = await acme.new_key(**{f"{kind}_id": scope_id})
    assert (await ask(key, EXACT)).status == 200
    refused = (await ask(key)).json["error"]
    assert (refused["limit"], Decimal(refused["spent"])) == (kind, EXACT_COST)
    world.clock.now += DAY
    assert (await ask(key)).status == 200
    assert refusal(await ask(key, model="gemini")) == (403, "model_not_allowed")
    await acme.patch(f"/v1/{kind}s/{scope_id}", models=None)
    assert (await ask(key, model="gemini")).status == 200
    await acme.patch(f"/v1/{kind}s/{scope_id}", suspended=True)
    assert refusal(await ask(key)) == (403, "suspended")


async def test_a_revoked_or_rotated_key_stops_at_once_on_every_node(world, acme):
    async with second_node(world) as on_other:
        for action in "revoke", "rotate":
            key = await acme.new_key()
            assert (await ask(on_other(key))).status == 200
            await acme.post(f"/v1/keys/{key.key_id}/{action}")
            assert refusal(await ask(on_other(key))) == (401, "invalid_api_key")


async def test_requests_per_minute_are_counted_over_all_nodes(world, acme):
    key = await acme.new_key(requests_per_minute=3)
    async with second_node(world) as on_other:
        replies = await asyncio.gather(*(ask(node) for node in (key, on_other(key)) * 4))
    assert sorted(reply.status for reply in replies) == [200] * 3 + [429] * 5
    world.clock.now += 45
    assert (await ask(key)).headers["Retry-After"] == "15"
    world.clock.now += 15
    assert (await ask(key)).status == 200


async def test_a_customer_sees_its_own_price(world):
    partner = await world.tenant("partner", markup_percent="10")
    customer_id = (await partner.post("/v1/customers", {"name": "shop", "markup_percent": "50"}))["customer_id"]
    customer = await partner.new_key(customer_id=customer_id)
    own = await ask(customer, EXACT)
    on_behalf = await ask(partner, EXACT, {"X-Model-Gate-Customer-ID": customer_id})
    assert (cost_of(own), cost_of(on_behalf)) == (EXACT_COST * Decimal("1.65"), EXACT_COST * Decimal("1.1"))
    assert [Decimal(request["cost"]) for request in await customer.all("/v1/requests")] == [cost_of(own)] * 2
    assert await partner.money() == (100 - 2 * cost_of(on_behalf), 0)


async def test_use_past_the_hold_is_charged_or_absorbed(world, acme):
    charged = await ask(acme, EXACT)
    assert (cost_of(charged), (await story(acme, path_of(charged)))[-1]) == (EXACT_COST, "request.overage")
    shielded = await world.tenant("shielded", overage_policy="absorb")
    absorbed = await ask(shielded, EXACT)
    (reserved,) = await shielded.all("/v1/ledger", kind="request.reserved")
    (loss,) = await world.losses("shielded")
    assert cost_of(absorbed) == Decimal(reserved["amount"]) == EXACT_COST - Decimal(loss["amount"])


async def test_no_failure_leaves_money_held(world, acme):
    """B4"""
    provider = world.sandbox.openai
    provider.fault("live", "error", status=400, message=f"Bad, says org-abc123 with {provider.api_key}")
    provider.fault("live", "error", status=429, retry_after=7)
    provider.fault("live", "drop_reply")
    provider.fault("live", "cut")
    replies = [await ask(acme) for _ in range(4)]
    await world.start(live={"timeout_seconds": 0.05})
    provider.fault("live", "hold")
    replies.append(await ask(acme))
    assert [reply.status for reply in replies] == [400, 429, 502, 502, 504]
    assert replies[0].json["error"]["message"] == "Bad, says [removed] with [removed]"
    assert replies[1].headers["Retry-After"] == "7"
    assert await story(acme, path_of(replies[0])) == ["request.reserved", "request.refunded"]
    assert await acme.money() == (100, 0)
    assert [loss["reference"] for loss in await world.losses()] == ["connection_broken"] * 2 + ["timeout"]


@on_sqlite
async def test_the_operators_account_fault_is_not_the_callers(world, acme, provider):
    provider.fault("live", "error", status=401)
    provider.fault("live", "no_credit")
    for _ in range(2):
        assert refusal(await ask(acme, model=provider.kind)) == (503, "provider_account_unavailable")
    assert await world.alerts() == [("provider_account", provider.kind)]


@on_sqlite
async def test_a_caller_who_hangs_up_pays_for_the_answer(world, acme, later):
    """B4"""
    fault = world.sandbox.openai.fault("live", "hold")
    call = later(ask(acme))
    await fault.reached.wait()
    call.cancel()
    await asyncio.wait([call])
    fault.release()
    await until_nothing_is_held(acme)
    assert await acme.money() == (100 - charged_by(world.sandbox.openai), 0)


@on_sqlite
async def test_a_stream_that_the_provider_cuts_is_billed_by_an_estimate(world, acme):
    world.sandbox.openai.fault("live", "cut", row=4)
    world.sandbox.openai.fault("live", "cut", row=1)
    midway, at_once = await ask(acme, stream=True), await ask(acme, stream=True)
    assert b'"error"' in midway.content.splitlines()[-2]
    request = await acme.get(path_of(midway))
    assert (request["error"]["code"], request["usage_estimated"]) == ("stream_cut", True)
    assert request["usage"]["input"] > 0 < request["usage"]["output"]
    assert await story(acme, path_of(at_once)) == ["request.reserved", "request.refunded"]
    assert await acme.money() == (100 - Decimal(request["cost"]), 0)


@on_sqlite
@pytest.mark.parametrize("caller", ["hangs up", "stops reading"])
async def test_a_stream_that_the_caller_leaves_is_stopped_and_billed(world, acme, caller):
    """B4"""
    stopped = asyncio.Event()

    async def talk_for_ever(request):
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await reply.prepare(request)
        try:
            while True:
                await reply.write(b'data: {"choices":[{"index":0,"delta":{"content":"%b"}}]}\n\n' % (b"word" * 10_000))
                await asyncio.sleep(0)
        finally:
            stopped.set()

    server = web.ServerRunner(web.Server(talk_for_ever, handler_cancellation=True))
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    live = {"timeout_seconds": 0.5} if caller == "stops reading" else {}
    await world.start(providers={"openai": {"base_url": f"http://127.0.0.1:{server.addresses[0][1]}"}}, live=live)
    headers = {"x-api-key": acme.secret}
    async with world.session.post(world.url + CHAT, json=question(stream=True), headers=headers) as reply:
        await reply.content.readany()
        if caller == "hangs up":
            reply.close()
        await stopped.wait()
        await until_nothing_is_held(acme)
    await server.cleanup()
    (request,) = await acme.all("/v1/requests")
    assert (request["status"], request["usage_estimated"]) == ("cancelled", True)
    assert request["usage"]["output"] >= 10_000


async def test_the_holds_of_a_silent_node_are_released_when_its_lease_runs_out(world, acme, later):
    """B4"""
    fault = world.sandbox.openai.fault("live", "hold")
    call = later(ask(acme))
    await fault.reached.wait()
    await world.wait(29)
    assert (await acme.money())[1] > 0
    await world.wait(2)
    assert await acme.money() == (100, 0)
    fault.release()
    late = await call
    assert (cost_of(late), (await acme.get(path_of(late)))["error"]["code"]) == (0, "node_lost")
    assert (await acme.money(), len(await world.losses())) == ((100, 0), 1)
    assert cost_of(await ask(acme, EXACT)) == EXACT_COST


async def test_a_model_that_is_down_gives_way_and_its_alternative_is_held_and_billed(world, acme, later):
    dearer = {"price": {"input": "20", "output": "80"}}
    await world.start(models={"openai": {"alternatives": ["gemini"]}, "gemini": dearer})
    world.sandbox.openai.fault("live", "error", times=3, status=503)
    fault = world.sandbox.gemini.fault("live", "hold")
    call = later(ask(acme))
    await fault.reached.wait()
    assert (await acme.money())[1] == (6 * 20 + 100 * 80) * Decimal("1.1") / 10**6
    fault.release()
    reply = await call
    assert cost_of(reply) == 10 * charged_by(world.sandbox.gemini)
    assert (await acme.get(path_of(reply)))["served_by"] == "gemini"
    assert (await ask(acme, stream=True)).content.endswith(b"data: [DONE]\n\n")

    poor = await world.tenant("poor", credit="0.001")
    assert (await ask(poor)).status == 503
    assert (await ask(acme, "[sandbox: error=400]")).status == 400
    assert len(world.sandbox.gemini.calls) == 2


@on_sqlite
async def test_the_audit_finds_a_request_that_differs_from_the_ledger(world, acme):
    await ask(acme)

    def add_to_cost(amount):
        return world.gate.db.write(lambda conn: conn.execute(update(requests).values(cost=requests.c.cost + amount)))

    await add_to_cost(1)
    (problem,) = (await world.admin.get("/v1/admin/audit"))["problems"]
    assert ": cost is" in problem
    await add_to_cost(-1)


@on_sqlite
async def test_a_shutdown_that_cannot_wait_releases_live_calls_and_queues_async_ones_again(world, acme, later):
    """B4"""
    await world.start(workers={"shutdown_seconds": 0.05})
    live, queued = (world.sandbox.openai.fault("live", "hold") for _ in range(2))
    async with serving(world.gate, "all") as url:
        call = later(ask(Client(world.session, url, acme.secret)))
        await live.reached.wait()
        await ask(acme, headers=ASYNC)
        await queued.reached.wait()
    assert refusal(await call) == (503, "shutting_down")
    assert [request["status"] for request in await acme.all("/v1/requests")] == ["queued", "failed"]
    await world.work()
    assert await acme.money() == (100 - charged_by(world.sandbox.openai) / 3, 0)
    counted = (await world.admin.call("GET", "/metrics")).content
    assert b'route="/v1/chat/completions",status="202"' in counted


@on_sqlite
async def test_a_provider_that_stops_taking_a_large_body_times_out(world, acme):
    """B4"""
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        await world.start(providers={"openai": {"base_url": address}}, live={"timeout_seconds": 0.2})
        async with asyncio.timeout(20):
            reply = await acme.call("POST", CHAT, picture_question(8_000_000))
    assert (refusal(reply), await acme.money()) == ((504, "timeout"), (100, 0))


@on_sqlite
async def test_a_call_that_is_stopped_while_it_waits_for_its_hold_holds_nothing(world, acme):
    """B4"""

    class Stopping(Desk):
        def submit(self, change):
            if isinstance(change, Admit):
                asyncio.current_task().cancel()
            return super().submit(change)

    async def read():
        # Another call's commit is under way.
        owner = Owner("acme", acme.key_id, None, None, None)
        desk.submit(Refused(owner, "chat.completions", None, False, BadRequest("invalid_json", "", ""))).cancel()
        await asyncio.sleep(0)
        return json.dumps(question()).encode()

    desk = Stopping(world.gate)
    async with desk.running():
        call = Call("req_1", (acme.secret, None, None), Form("chat.completions"), False, CHAT, None)
        await asyncio.wait([asyncio.create_task(Calls(desk).serve(call, SimpleNamespace(read=read)))])
    await world.wait(31)
    assert await acme.money() == (100, 0)
