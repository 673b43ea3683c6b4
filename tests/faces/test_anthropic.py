"""Anthropic's message batches."""

import json

import anthropic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelgate.api.faces.request_array import Cutter
from modelgate.clock import DAY
from tests.faces.sdks import anthropic_request, on_sqlite, proxy, stored_anywhere

PATH = "/anthropic/v1/messages/batches"
TEXT = st.text('ab"\\,]}{ñ😀\n')
JSON = st.recursive(
    st.none() | st.integers() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8
)


@pytest.fixture
def sdk_name():
    return "anthropic"


@on_sqlite
async def test_results_are_fetched_through_a_proxy_with_a_path_prefix(world, acme, connect):
    """D6"""
    world.sandbox.anthropic.batch_seconds = world.sandbox.openai.batch_seconds = None
    requests = [anthropic_request(f"good {number}") for number in range(4)]
    requests += [anthropic_request("bad [sandbox: error=400]"), *(anthropic_request(name) for name in ("c1", "c2"))]
    requests += [anthropic_request(name, "openai") for name in ("e1", "e2")]
    async with proxy(world.url, "/team/ai", lambda _, *call: call) as url:
        face = connect("anthropic", acme, url)
        batch = await face.batches.create(requests=requests)
        await world.work()
        world.sandbox.anthropic.batches[0].run(5)
        for attempt in range(3):
            world.sandbox.openai.batches[attempt].expire()
            await world.wait(400)
            await world.wait(400)
        running = await face.batches.retrieve(batch.id)
        assert (running.request_counts.processing, running.results_url) == (9, None)
        await face.cancel(batch.id)
        await world.finish(face.job(batch.id), within=DAY)
        counts = (await face.batches.retrieve(batch.id)).request_counts
        assert dict(counts) == {"processing": 0, "succeeded": 4, "errored": 1, "canceled": 2, "expired": 2}
        kinds = [line.result.type for line in await face.results(batch.id)]
        assert kinds == ["succeeded"] * 4 + ["errored"] + ["canceled"] * 2 + ["expired"] * 2


async def test_before_id_pages_towards_the_newest(face):
    create = await face.prepare(["hello"], "anthropic")
    made = [await create() for _ in range(4)]
    found = [batch.id async for batch in face.batches.list(before_id=made[0], limit=2)]
    assert found == [made[2], made[1], made[3]]


async def test_deleting_an_ended_batch_erases_its_content(world, face, connect):
    batch = await face.sdk.beta.messages.batches.create(requests=[anthropic_request("please keep this private")])
    with pytest.raises(anthropic.ConflictError):
        await face.batches.delete(batch.id)
    await world.finish(face.job(batch.id))
    with pytest.raises(anthropic.NotFoundError):
        await connect("anthropic", await world.tenant("rival")).batches.delete(batch.id)
    assert (await face.batches.delete(batch.id)).id == batch.id
    assert await face.listed() == [] and not stored_anywhere(world, "this private")
    assert await face.job(batch.id).cost() > 0


@on_sqlite
async def test_a_bad_body_is_refused_by_request_and_field(world, acme, face):
    await world.start(jobs={"max_line_bytes": 200_000})
    with pytest.raises(anthropic.BadRequestError, match=r"requests\.1\.params\.stream: Batches cannot stream"):
        await face.batches.create(requests=[anthropic_request("a"), anthropic_request("b", stream=True)])
    with pytest.raises(anthropic.BadRequestError, match="cannot carry the beta"):
        await face.sdk.beta.messages.batches.create(requests=[anthropic_request("a")], betas=["output-128k-2025-02-19"])
    good = b'{"requests":[' + json.dumps(anthropic_request("a")).encode()
    for body, code in [
        (b"[]", "invalid_json"),
        (b'{"requests":[ ]}', "empty_job"),
        (good, "invalid_json"),
        (good + b"]", "invalid_json"),
        (good + b",]}", "invalid_json"),
        (good + b'],"model":"x"}', "invalid_json"),
        (good + b',"\xff"]}', "unsupported_encoding"),
        (good + b"," + b"[" * 100_000, "nested_too_deeply"),
        (good + b',"' + b"x" * 3_000_000, "line_too_large"),
    ]:
        reply = await acme.call("POST", PATH, data=memoryview(body))
        assert reply.json["error"]["details"]["error_code"] == code, body[-30:]
    assert await acme.all("/v1/jobs") == []


@on_sqlite
async def test_a_body_of_many_megabytes_keeps_every_request(world, face):
    prompts = [f"{number} " + "ñ" * (1_500_000 if number == 3 else 20_000) for number in range(60)]
    batch = await (await face.prepare(prompts, "anthropic"))()
    world.sandbox.anthropic.batch_seconds = None
    await world.work()
    assert [body["messages"][0]["content"] for _, body in world.sandbox.anthropic.batches[0].requests()] == prompts
    assert (await face.batches.retrieve(batch)).request_counts.processing == 60


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(JSON, min_size=1, max_size=5), st.integers(1, 30), st.sampled_from([None, 1]))
def test_requests_are_the_same_wherever_the_body_is_cut(requests, step, indent):
    body, cutter, found = (
        json.dumps({"requests": requests}, ensure_ascii=False, indent=indent).encode(),
        Cutter(10**6),
        [],
    )
    opening = body.index(b"[") + 1
    cutter.rest += body[:opening]
    for at in range(opening, len(body), step):
        found += cutter.cut(is_last=False)
        cutter.rest += body[at : at + step]
    assert list(map(json.loads, found + cutter.cut(is_last=True))) == requests
