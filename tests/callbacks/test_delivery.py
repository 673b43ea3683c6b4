import asyncio
import re
import ssl
import time
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
import standardwebhooks
import stripe
import trustme
from aiohttp import web

from modelgate.callbacks import InvalidSignature, courier, verify
from modelgate.callbacks.courier import Courier, delivering
from modelgate.callbacks.guard import Guard
from modelgate.callbacks.sender import open_sender
from modelgate.clock import DAY
from modelgate.server import serving
from tests.callbacks.receivers import LOOPBACK, deliver, end_requests, errors, hang, redirect, reply, send_test
from tests.support.client import chats

on_sqlite = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


def tls_for(authority, name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return context


def signs(call, secret):
    try:
        return bool(verify(call.body, call.headers, secret, now=call.at))
    except InvalidSignature:
        return False


@asynccontextmanager
async def doomed_courier(world):
    """It makes attempts, and is gone before it records one."""
    before = asyncio.all_tasks()
    async with open_sender(Guard(LOOPBACK["allow_hosts"])) as sender:
        await Courier(world.gate, sender).take_round()
        attempts = asyncio.all_tasks() - before
        yield
        for task in attempts:
            task.cancel()


@pytest.mark.parametrize("over_tls", [False, True])
async def test_stock_verifiers_accept_the_raw_body(world, acme, new_receiver, authority, over_tls):
    """W2"""
    world.clock.now = time.time()  # the verifiers read the real clock
    receiver = await new_receiver(tls_for(authority, "127.0.0.1") if over_tls else None)
    secret = await receiver.subscribe(acme)
    job = await acme.submit(chats(2), metadata={"who": "Jürgen 🙂", "share": 1.0})
    shown = await world.finish(job)
    await deliver(world)

    [call] = receiver.calls
    assert stripe.WebhookSignature.verify_header(call.body, call.headers["X-Model-Gate-Signature"], secret, 300)
    event = standardwebhooks.Webhook(secret).verify(call.body, dict(call.headers))
    assert event == verify(call.body, call.headers, secret)
    assert list(event) == ["event_id", "event", "occurred_at", "data"]
    assert (event["event"], event["occurred_at"], event["data"]) == ("batch.completed", shown["completed_at"], shown)
    assert '"Jürgen 🙂","share":1.0'.encode() in call.body
    assert re.fullmatch("[0-9A-HJKMNP-TV-Z]{26}", event["event_id"])
    assert call.headers["X-Model-Gate-Event-ID"] == call.headers["webhook-id"] == event["event_id"]
    assert re.fullmatch(r"t=\d+,v1=[0-9a-f]{64}", call.headers["X-Model-Gate-Signature"])
    assert call.headers["Content-Type"] == "application/json"


async def test_a_failing_receiver_sees_six_attempts_at_the_stated_gaps_and_no_seventh(world, acme, receiver):
    await receiver.subscribe(acme)
    receiver.usual = 503
    path = await send_test(acme)
    await deliver(world)
    for gap in 5, 30, 120, 600, 3600:
        await deliver(world, after=gap - 0.5)
        await deliver(world, after=0.5)
    await deliver(world, after=10 * DAY)

    assert [later.at - call.at for call, later in pairwise(receiver.calls)] == [5, 30, 120, 600, 3600]
    assert len({call.body for call in receiver.calls}) == 1
    event = await acme.get(path)
    assert (event["status"], event["next_attempt_at"]) == ("failed", None)
    assert [(each["attempt"], each["response_status"]) for each in event["attempts"]] == [(n, 503) for n in range(1, 7)]


async def test_the_schedule_survives_a_restart(world, acme, receiver):
    """W6"""
    await receiver.subscribe(acme)
    await receiver.stop()
    path, start = await send_test(acme), world.clock()
    await deliver(world)
    await receiver.start()
    receiver.script = [429]
    await deliver(world, after=5)
    await world.start(callbacks=LOOPBACK)
    await deliver(world, after=29)
    await deliver(world, after=1)

    assert [call.at - start for call in receiver.calls] == [5, 35]
    assert await errors(acme, path) == ["Cannot connect: Connection refused.", "The receiver answered 429.", None]
    assert (await acme.get(path))["status"] == "delivered"


async def test_both_secrets_sign_for_a_day_after_a_rotation(world, acme, receiver):
    """W3"""
    old = await receiver.subscribe(acme)
    receiver.script = [500]
    path = await send_test(acme)
    await deliver(world)
    new = (await acme.post("/v1/callback/secret"))["secret"]
    await deliver(world, after=600)
    await acme.post(f"{path}/replay")
    await deliver(world, after=DAY - 600)
    newest = (await acme.post("/v1/callback/secret", {"revoke_old": True}))["secret"]
    await acme.post(f"{path}/replay")
    await deliver(world)

    signers = [[secret for secret in (old, new, newest) if signs(call, secret)] for call in receiver.calls]
    assert signers == [[old], [old, new], [new], [newest]]
    assert len({call.body for call in receiver.calls}) == 1
    assert [int(call.headers["webhook-timestamp"]) for call in receiver.calls] == [call.at for call in receiver.calls]
    assert len(receiver.calls[1].headers["webhook-signature"].split()) == 2


async def test_a_dead_workers_claim_outlasts_the_deadline_and_never_makes_a_seventh_attempt(world, acme, receiver):
    await world.start(callbacks=LOOPBACK, workers={"lease_seconds": 1})
    await receiver.subscribe(acme)
    receiver.usual = hang
    path = await send_test(acme)
    for attempt in range(1, 7):
        async with doomed_courier(world):
            await receiver.has_calls(attempt)
        await deliver(world, after=16)
        assert len(receiver.calls) == attempt
        world.clock.now += 4
    await deliver(world, after=DAY)

    assert len(receiver.calls) == 6 and len({call.body for call in receiver.calls}) == 1
    assert (await acme.get(path))["status"] == "failed"
    assert ["worker stopped" in error for error in await errors(acme, path)] == [True] * 6


async def test_a_hanging_receiver_takes_few_connections_and_delays_nobody(world, acme, new_receiver):
    """W1"""
    slow, healthy, other = await new_receiver(), await new_receiver(), await world.tenant("other")
    let_go = asyncio.Event()

    async def stall(request):
        await let_go.wait()
        return web.Response()

    slow.usual = stall
    await slow.subscribe(acme)
    await healthy.subscribe(other)
    await end_requests(world, 100)
    async with delivering(world.gate), delivering(world.gate):
        await slow.has_calls(courier.FIRST_WINDOW)
        await send_test(other)
        await healthy.has_calls(1)
        assert len(slow.calls) == courier.FIRST_WINDOW
        let_go.set()
        await slow.has_calls(100)

    assert len({call.event["event_id"] for call in slow.calls}) == len(slow.calls) == 100
    assert len(await acme.all("/v1/events", status="delivered")) == 100


async def test_recipients_take_turns_when_there_are_more_than_places(world, acme, new_receiver, monkeypatch):
    monkeypatch.setattr(courier, "MAX_RECIPIENTS", 1)
    busy, waiting, other = await new_receiver(), await new_receiver(), await world.tenant("other")

    async def slowly(request):
        world.clock.now += 4
        return web.Response()

    busy.usual = slowly
    await busy.subscribe(acme)
    await waiting.subscribe(other)
    await end_requests(world, 60)
    await send_test(other)
    await deliver(world)
    assert waiting.calls[0].at < busy.calls[-1].at


async def test_a_replay_during_an_attempt_follows_it(world, acme, receiver):
    await receiver.subscribe(acme)
    path = await send_test(acme)

    async def replay_first(request):
        await acme.post(f"{path}/replay")
        return web.Response()

    receiver.script = [replay_first]
    await deliver(world)
    assert await errors(acme, path) == [None, None]


@on_sqlite
async def test_only_a_process_with_workers_delivers(world, acme, receiver):
    await receiver.subscribe(acme)
    path = await send_test(acme)
    await world.start(callbacks=LOOPBACK)  # a courier would have ended its attempt as the gateway stopped
    assert (await acme.get(path))["attempts"] == receiver.calls == []
    async with serving(world.gate, "worker"):
        await receiver.has_calls(1)
    assert (await acme.get(path))["status"] == "delivered"


@on_sqlite
@pytest.mark.parametrize(
    ("start", "error"),
    [
        (b"HTTP/1.1 200 OK\r\nX-Slow: ", "The attempt timed out after 0.3 seconds."),
        (b"HTTP/1.1 500 No\r\nContent-Length: 999\r\n\r\n", "The attempt timed out after 0.3 seconds."),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n", None),
        (b"no HTTP at all\r\n\r\n", "The reply was not valid HTTP."),
    ],
)
async def test_a_receiver_that_drips_bytes_is_cut_at_the_deadline(world, acme, receiver, start, error):
    was_cut = asyncio.Event()

    async def drip(request):
        request.transport.write(start)
        try:
            while True:
                await asyncio.sleep(0.02)
                request.transport.write(b"x")
        finally:
            was_cut.set()

    await receiver.subscribe(acme)
    receiver.usual = drip
    path = await send_test(acme)
    await deliver(world, deadline_seconds=0.3)
    await was_cut.wait()
    assert await errors(acme, path) == [error]


async def test_only_a_short_safe_excerpt_of_an_endless_reply_is_kept(world, acme, receiver):
    async def flood(request):
        response = web.StreamResponse(status=500)
        await response.prepare(request)
        await response.write(b"\x1b[31mno\x00\r\ngood\xff ")
        while True:
            await response.write(b"x" * 65536)

    await receiver.subscribe(acme)
    receiver.usual = flood
    path = await send_test(acme)
    await deliver(world)
    [attempt] = (await acme.get(path))["attempts"]
    assert attempt["response_excerpt"] == "[31mno good\ufffd ".ljust(200, "x")


@on_sqlite
@pytest.mark.parametrize(
    ("script", "calls", "error"),
    [
        ([redirect(307, "/a"), redirect(308, "b"), redirect(307, "/c"), reply(299)], 4, None),
        ([redirect(307, "/a")] * 4, 4, "The receiver redirected more than 3 times."),
        ([redirect(302, "/a")], 1, "The receiver answered 302. Only 307 and 308"),
        ([reply(307)], 1, "The receiver answered 307. Only 307 and 308"),
        ([redirect(307, "http://[")], 1, "The redirect was refused."),
    ],
)
async def test_only_307_and_308_are_followed_three_at_most(world, acme, receiver, script, calls, error):
    """W4"""
    secret = await receiver.subscribe(acme)
    receiver.script = list(script)
    path = await send_test(acme)
    await deliver(world)
    [found] = await errors(acme, path)
    assert found.startswith(error) if error else found is None
    assert [signs(call, secret) for call in receiver.calls] == [True] * calls


@on_sqlite
async def test_a_listener_that_is_not_allowed_sees_no_connection(world, acme, new_receiver, monkeypatch):
    """W4, W7"""
    allowed, other = await new_receiver(), await new_receiver()
    for name in "HTTP_PROXY", "http_proxy", "ALL_PROXY":
        monkeypatch.setenv(name, f"http://127.0.0.1:{other.port}")
    for name in "NO_PROXY", "no_proxy":
        monkeypatch.delenv(name, raising=False)
    await other.subscribe(acme)
    path = await send_test(acme)
    await world.start(callbacks={"allow_hosts": [f"127.0.0.1:{allowed.port}"]})

    refusal = await acme.call("PUT", "/v1/callback", {"url": other.url})
    assert refusal.status == 400 and "callbacks.allow_hosts" in refusal.json["message"]
    assert (await acme.call("PUT", "/v1/callback", {"url": other.url, **LOOPBACK})).status == 400
    await deliver(world)
    await allowed.subscribe(acme)
    allowed.script = [redirect(307, other.url)]
    await deliver(world, after=5)
    await deliver(world, after=30)

    on_delivery, on_redirect, accepted = await errors(acme, path)
    assert on_delivery.startswith("The URL was refused.") and "callbacks.allow_hosts" in on_delivery
    assert on_redirect.startswith("The redirect was refused.")
    assert (accepted, other.connections) == (None, 0)


async def test_the_connection_goes_to_the_checked_address_under_the_hosts_own_name(new_receiver, authority):
    lookups = []

    async def resolve(host):
        lookups.append(host)
        return ["127.0.0.1"]

    right = await new_receiver(tls_for(authority, "hooks.test"))
    wrong_name = await new_receiver(tls_for(authority, "other.test"))
    untrusted = await new_receiver(tls_for(trustme.CA(), "hooks.test"))
    async with open_sender(Guard(["hooks.test"], resolve)) as sender:
        outcomes = [
            await sender.post(f"https://hooks.test:{receiver.port}/", {}, b"{}")
            for receiver in (right, right, wrong_name, untrusted)
        ]

    assert lookups == ["hooks.test"] * 4
    assert [outcome.status for outcome in outcomes] == [200, 200, None, None]
    assert all("certificate was not accepted" in outcome.error for outcome in outcomes[2:])
    assert right.calls[0].headers["Host"] == f"hooks.test:{right.port}"
