"""What holds for each of the three SDKs."""

from decimal import Decimal

import pytest

from modelgate.clock import DAY
from modelgate.errors import Outage
from modelgate.sandbox import answer_to
from tests.faces.sdks import REFUSALS, body_of, on_sqlite, status_of, stored_anywhere


async def start(face, prompts=("hello",), model="openai"):
    return await (await face.prepare(prompts, model))()


async def refusal(call):
    with pytest.raises(REFUSALS) as caught:
        await call
    return caught.value


@on_sqlite
async def test_any_sdk_runs_a_batch_on_any_provider(world, acme, face, provider):
    """D3"""
    prompts = ['say "größe"', "plain", "rejected [sandbox: error=400]", "unsafe [sandbox: refusal]"]
    batch = await start(face, prompts, provider.kind)
    assert await face.status(batch) == face.statuses[0]
    assert (await acme.money())[1] == await face.job(batch).cost("held") > 0

    job = await world.finish(face.job(batch))
    assert await face.status(batch) == face.statuses[3]
    assert await face.outcomes(batch) == {
        'id say "größe': answer_to(prompts[0]),
        "id plain": answer_to("plain"),
        "id rejected [": "rejected",
        "id unsafe [sa": "blocked",
    }
    by_the_provider = sum(work.usage.input + 4 * work.usage.output for work in provider.work) / Decimal(10**6)
    assert Decimal(job["cost"]["settled"]) == by_the_provider > 0
    assert await acme.money() == (100 - by_the_provider, 0)


@on_sqlite
async def test_a_cancelled_batch_delivers_what_had_run(world, face):
    """B2"""
    provider = world.sandbox.openai
    provider.batch_seconds, provider.cancel_seconds = None, 60
    batch = await start(face, ["one", "two"])
    await world.work()
    await world.wait(10)
    assert await face.status(batch) == face.statuses[1]
    provider.batches[0].run(1)
    await face.cancel(batch)
    assert await face.status(batch) == face.statuses[2]
    await world.finish(face.job(batch))
    assert await face.status(batch) == face.statuses[4]
    assert await face.outcomes(batch) == {"id one": answer_to("one"), "id two": "cancelled"}


async def test_a_list_pages_through_this_sdks_batches_newest_first(acme, face):
    assert await face.listed() == []
    create = await face.prepare(["hello"], "openai")
    made = [await create() for _ in range(5)]
    await acme.draft()
    assert await face.listed() == await face.listed(5) == made[::-1]


@on_sqlite
async def test_too_little_money_is_402_and_leaves_nothing(world, connect, sdk_name):
    poor = await world.tenant("poor", credit=None)
    face = connect(sdk_name, poor)
    assert status_of(await refusal(start(face))) == 402
    assert await face.listed() == await poor.all("/v1/jobs") == []


async def test_an_idempotency_key_makes_one_batch(acme, face):
    """O3"""
    create, key = await face.prepare(["hello"], "openai"), {"Idempotency-Key": "once"}
    assert await create(key) == await create(key)
    error = await refusal((await face.prepare(["other"], "openai"))(key))
    assert (status_of(error), error.response.headers["x-should-retry"]) == (409, "false")
    assert len(await acme.all("/v1/jobs")) == 1


@pytest.mark.parametrize("sdk_name", ["openai", "anthropic"])
@on_sqlite
async def test_a_failed_create_is_resent_only_under_an_idempotency_key(world, acme, face, monkeypatch):
    create, put, failures = await face.prepare(["hello"], "openai"), world.gate.blobs.put, []

    async def failing_put(path, content):
        if failures:
            raise failures.pop()
        await put(path, content)

    monkeypatch.setattr(world.gate.blobs, "put", failing_put)
    failures.append(Outage("blob_store_unavailable", "Down."))
    assert status_of(await refusal(create())) == 503
    failures.append(Outage("blob_store_unavailable", "Down."))
    monkeypatch.setattr(face.sdk, "_calculate_retry_timeout", lambda *_, **__: 0)
    assert [await create({"Idempotency-Key": "k"})] == await face.listed()


async def test_others_get_the_same_404_as_for_an_unknown_id(world, acme, connect, sdk_name):
    """T1"""
    maker = connect(sdk_name, await acme.new_key())
    batch = await start(maker, ["hello", "bad [sandbox: error=400]"])
    await world.finish(maker.job(batch))
    assert await connect(sdk_name, acme).outcomes(batch) == await maker.outcomes(batch)
    provider, calls = world.sandbox.openai, len(world.sandbox.openai.calls)
    for user in await world.tenant("rival"), await acme.new_key():
        other = connect(sdk_name, user)
        assert await other.listed() == []
        for verb in other.status, other.cancel, other.outcomes:
            ids = (batch, batch[:-26] + "0" * 26, batch[:-26] + provider.batches[0].id)
            errors = [await refusal(verb(each)) for each in ids]
            assert {(status_of(error), body_of(error)) for error in errors} == {(404, body_of(errors[1]))}
    assert len(provider.calls) == calls
    assert status_of(await refusal(connect(sdk_name, world.client("wrong")).listed())) == 401


@pytest.mark.parametrize("how", ["erasure", "retention"])
async def test_nothing_is_readable_once_a_jobs_content_has_gone(world, acme, face, how):
    batch = await start(face, ["please keep this private"])
    await world.finish(face.job(batch))
    await world.wait(29 * DAY)
    assert await face.outcomes(batch) and stored_anywhere(world, "this private")
    if how == "erasure":
        await acme.delete(f"{face.job(batch).path}/content")
    else:
        await world.wait(2 * DAY)
    assert status_of(await refusal(face.outcomes(batch))) == 404
    assert (await acme.get("/v1/files"))["data"] == [] and await acme.get("/gemini/v1/files") == {}
    assert not stored_anywhere(world, "this private")
    assert await face.status(batch) == face.statuses[3]


async def test_under_metadata_storage_no_content_stays_and_results_come_from_the_provider(world, connect, sdk_name):
    face, prompt = connect(sdk_name, await world.tenant(storage="metadata")), "please keep this private"
    batch = await start(face, [prompt, "rejected [sandbox: error=400]"])
    await world.finish(face.job(batch))
    assert await face.outcomes(batch) == {"id please kee": answer_to(prompt), "id rejected [": "rejected"}
    assert not stored_anywhere(world, "this private") and not stored_anywhere(world, answer_to(prompt))
