import asyncio
import json

import aiohttp
import pytest
from aiohttp import ClientResponseError

from modelgate.sandbox import answer_to


@pytest.mark.parametrize(
    ("kind", "raised", "created"),
    [
        ("error", ClientResponseError, 0),
        ("no_credit", ClientResponseError, 0),
        ("error_after", ClientResponseError, 1),
        ("drop_request", aiohttp.ServerDisconnectedError, 0),
        ("drop_reply", aiohttp.ServerDisconnectedError, 1),
    ],
)
async def test_a_failed_create_may_or_may_not_have_made_a_batch(wire, kind, raised, created):
    wire.provider.fault("create", kind)
    with pytest.raises(raised):
        await wire.create("a")
    assert len(await wire.listed()) == created
    assert (await wire.create("a")).status == "completed"


async def test_faults_take_turns(wire):
    wire.provider.fault("live", "error", status=429, retry_after=2, after=1, times=2)
    wire.provider.fault("live", "error", status=503, after=1)
    statuses = []
    for _ in range(5):
        await asyncio.gather(wire.live("a"), return_exceptions=True)
        statuses.append(wire.reply.status)
        if wire.reply.status == 429:
            assert (
                b'"retryDelay":"2s"' in wire.body if wire.kind == "gemini" else wire.reply.headers["retry-after"] == "2"
            )
    assert statuses == [200, 429, 429, 503, 200]
    assert [call.operation for call in wire.provider.calls] == ["live"] * 5


async def test_a_held_reply_waits_for_its_release(wire):
    fault = wire.provider.fault("create", "hold")
    creating = asyncio.create_task(wire.create("a"))
    await fault.reached.wait()
    assert len(await wire.listed()) == 1
    assert not creating.done()
    fault.release()
    assert (await creating).size == 1


async def test_queue_full_is_a_failed_batch_on_openai_and_429_elsewhere(wire):
    wire.provider.fault("create", "queue_full")
    [outcome] = await asyncio.gather(wire.create("a"), return_exceptions=True)
    assert outcome.status == ("failed" if wire.kind == "openai" else 429)
    assert wire.provider.work == []


async def test_a_download_breaks_inside_the_given_row(wires):
    wire = wires["anthropic"]
    batch = await wire.create(*map(str, range(100)))
    wire.provider.fault("download", "cut", row=61)
    # HTTP/1.0 ends a body by closing, so every byte that was sent can be read.
    async with aiohttp.ClientSession(version=aiohttp.HttpVersion10) as old:
        cut = await type(wire)(wire.provider, old).download(batch)
    assert (cut.count(b"\n"), cut.endswith(b"\n")) == (60, False)
    assert (await wire.download(batch)).startswith(cut)


async def test_a_cut_is_an_error_to_the_client(wire):
    batch = await wire.create("a", "b")
    wire.provider.fault("download", "cut", row=2)
    with pytest.raises(aiohttp.ClientPayloadError):
        await wire.download(batch)


async def test_a_cut_stream_is_still_charged(wires):
    wire = wires["openai"]
    wire.provider.fault("live", "cut", row=3)
    with pytest.raises(aiohttp.ClientPayloadError):
        await wire.live("a", stream=True)
    assert [(work.batch_id, work.available) for work in wire.provider.work] == [(None, False)]


async def test_rows_go_missing_repeat_and_spoil(wire):
    """P9"""
    for row, kind in enumerate(["omit", "repeat", "garble", "empty", "stranger", "no_keys"]):
        wire.provider.fault("download", kind, rows=[row])
    found, unreadable = [], 0
    for text in (await wire.download(await wire.create(*"abcdefg"))).splitlines():
        try:
            line = json.loads(text)
            found.append(((line.get(wire.key) or "")[:8], wire.text(line)))
        except ValueError:
            unreadable += 1
    a = answer_to
    expected = [("", a("f")), ("k1", a("b")), ("k1", a("b")), ("k3", None), ("k4", a("e")), ("k6", a("g"))]
    assert (sorted(found), unreadable) == ([*expected, ("stranger", a("e"))], 1)
    assert [work.available for work in wire.provider.work] == [False, True, False, False, True, False, True]
    assert len(await wire.answers(await wire.create(*"abcdefg"))) == 7


async def test_gemini_may_answer_in_the_other_shape(wires):
    """P8"""
    wire = wires["gemini"]
    wire.provider.fault("poll", "inline")
    [item] = (await wire.poll(await wire.create("a")))["response"]["inlinedResponses"]["inlinedResponses"]
    assert (item["metadata"], wire.text(item)) == ({"key": "k0"}, answer_to("a"))
    wire.provider.fault("poll", "file")
    await wire.submit_inline({"k0": wire.request("a")})
    assert await wire.answers(wire.provider.batches[-1]) == {"k0": answer_to("a")}


@pytest.mark.parametrize("order", [("create", "explode"), ("dance", "error"), ("poll", "queue_full")])
async def test_a_fault_that_could_never_strike_is_refused(box, order):
    with pytest.raises(ValueError, match="Use one of"):
        box.openai.fault(*order)
