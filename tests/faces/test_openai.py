"""OpenAI's files and batches."""

import openai
import pytest

from modelgate.clock import DAY, HOUR
from modelgate.sandbox import answer_to
from tests.faces.sdks import on_sqlite, openai_line, stored_anywhere
from tests.support.client import manifest
from tests.support.world import PRICES

FORM = {"Content-Type": "multipart/form-data; boundary=b"}


@pytest.fixture
def sdk_name():
    return "openai"


def part(name, value):
    return b'--b\r\nContent-Disposition: form-data; name="%b"; filename="a.jsonl"\r\n\r\n%b\r\n' % (name, value)


async def file_ids(face, **filters):
    return [file.id async for file in face.sdk.files.list(**filters)]


async def test_an_upload_comes_back_byte_for_byte_until_it_is_deleted(world, face):
    content = b"secret \r\n--" + bytes(range(256)) * 20_000
    file = await face.upload(content)
    assert (file.filename, file.bytes, file.purpose) == ("größe.jsonl", len(content), "batch")
    assert await face.sdk.files.retrieve(file.id) == file
    assert (await face.sdk.files.content(file.id)).content == content
    assert (await face.sdk.files.delete(file.id)).deleted
    with pytest.raises(openai.NotFoundError):
        await face.sdk.files.content(file.id)
    assert not stored_anywhere(world, "secret \r\n")


async def test_result_files_are_files_like_any_other(world, face):
    file = await face.upload([openai_line('a "ü" [sandbox: cached=3]'), openai_line("b [sandbox: error=400]")])
    batch = await face.start(
        file, metadata={"team": "search"}, output_expires_after={"anchor": "created_at", "seconds": HOUR}
    )
    assert (batch.expires_at - batch.created_at, await file_ids(face)) == (DAY, [file.id])
    assert (await world.finish(face.job(batch.id)))["metadata"] == {"team": "search"}
    batch = await face.batches.retrieve(batch.id)
    results = [batch.output_file_id, batch.error_file_id]
    assert await file_ids(face, limit=1) == [*results, file.id] == (await file_ids(face, limit=2, order="asc"))[::-1]
    assert (await file_ids(face, purpose="batch_output"), await file_ids(face, purpose="vision")) == (results, [])
    for result in results:
        size = (await face.sdk.files.retrieve(result)).bytes
        content = (await face.sdk.files.content(result)).text
        assert size == len(content.encode()) and world.sandbox.openai.batches[0].id not in content
    usage = (await face.lines(batch.output_file_id))[0]["response"]["body"]["usage"]
    assert (batch.usage.total_tokens, batch.usage.input_tokens_details.cached_tokens) == (usage["total_tokens"], 3)
    with pytest.raises(openai.BadRequestError, match="holds a batch's results"):
        await face.start(await face.sdk.files.retrieve(batch.output_file_id))
    with pytest.raises(openai.ConflictError):
        await face.cancel(batch.id)
    await world.wait(HOUR)
    assert await file_ids(face) == [file.id]


async def test_deleting_all_of_a_batchs_files_erases_its_job(world, face):
    file = await face.upload([openai_line("please keep this private")])
    batch = await face.start(file)
    await world.finish(face.job(batch.id))
    await face.sdk.files.delete((await face.batches.retrieve(batch.id)).output_file_id)
    assert await file_ids(face) == [file.id]
    await face.sdk.files.delete(file.id)
    assert (await face.job(batch.id).get())["content_erased"] and not stored_anywhere(world, "this private")


async def test_a_bad_manifest_gives_a_failed_batch_with_line_numbers(world, acme, face):
    """M4, M5"""
    lines = manifest([openai_line("a"), openai_line("b", stream=True)]) + b'{"cut\n'
    lines += manifest([openai_line("a"), {**openai_line("c"), "url": "/v1/embeddings"}])
    batch = await face.start(await face.upload(lines))
    assert batch == await face.batches.retrieve(batch.id)
    assert (batch.status, batch.failed_at, batch.error_file_id) == ("failed", batch.created_at, None)
    assert [(error.line, error.code, error.param) for error in batch.errors.data] == [
        (2, "batch_capability_not_supported", "body.stream"),
        (3, "invalid_json", None),
        (4, "duplicate_custom_id", "custom_id"),
        (5, "endpoint_mismatch", "url"),
    ]
    assert (await face.start(await face.upload(b""))).errors.data[0].code == "empty_file"
    assert (await face.job(batch.id).get())["status"] == "failed"
    assert await acme.money() == (100, 0) and world.sandbox.openai.calls == []
    await world.wait(31 * DAY)
    assert await file_ids(face) == [] and not stored_anywhere(world, '{"cut')


@pytest.mark.parametrize(("storage", "life"), [("full", 7 * DAY), ("metadata", DAY)])
async def test_a_file_that_is_never_used_lapses(world, connect, storage, life):
    face = connect("openai", await world.tenant(storage=storage))
    kept, brief = (
        await face.upload(b"left over"),
        await face.upload(b"x", expires_after={"anchor": "created_at", "seconds": HOUR}),
    )
    assert (kept.expires_at - kept.created_at, brief.expires_at - brief.created_at) == (life, HOUR)
    await world.wait(life - 1)
    assert await file_ids(face) == [kept.id]
    await world.wait(1)
    assert await file_ids(face) == [] and not stored_anywhere(world, "left over")


async def test_under_metadata_storage_an_upload_goes_with_its_job_and_can_still_be_deleted(world, connect):
    face = connect("openai", await world.tenant(storage="metadata"))
    file, bad = await face.upload([openai_line("hello")]), await face.upload(b"not json")
    await face.start(bad)
    batch = await face.start(file)
    await world.finish(face.job(batch.id))
    assert await file_ids(face, purpose="batch") == [] and not stored_anywhere(world, "not json")
    assert (await face.sdk.files.delete(file.id)).deleted
    assert await face.outcomes(batch.id) == {"id hello": answer_to("hello")}


async def test_another_tenant_or_key_cannot_reach_a_file(world, acme, face, connect):
    """T1"""
    file = await face.upload([openai_line("hello")])
    batch = await face.start(file)
    await world.finish(face.job(batch.id))
    both = await file_ids(face)
    for user in await world.tenant("rival"), await acme.new_key():
        other = connect("openai", user)
        assert await file_ids(other) == []
        for file_id in both:
            for verb in other.sdk.files.retrieve, other.sdk.files.content, other.sdk.files.delete:
                with pytest.raises(openai.NotFoundError, match="There is no such file"):
                    await verb(file_id)
        with pytest.raises(openai.NotFoundError):
            await other.start(file)
    assert await file_ids(face) == both and len(both) == 2


async def test_an_idempotency_key_makes_one_file(world, face):
    key = {"Idempotency-Key": "once"}
    file = await face.upload(b"same", extra_headers=key)
    assert await face.upload(b"same", extra_headers=key) == file
    with pytest.raises(openai.ConflictError):
        await face.upload(b"another", extra_headers=key)
    assert await file_ids(face) == [file.id] and not stored_anywhere(world, "another")


@on_sqlite
async def test_a_bad_form_is_refused_and_leaves_nothing(world, acme, face):
    await world.start(jobs={"max_bytes": 3_000_000})
    file, purpose, end = part(b"file", b"left over" * 300_000), part(b"purpose", b"batch"), b"--b--\r\n"
    for body, status, field in [
        (file + part(b"purpose", b"vision") + end, 400, "purpose"),
        (file + purpose + part(b"colour", b"red") + end, 400, "colour"),
        (file + purpose + part(b"file", b"") + end, 400, "file"),
        (purpose + end, 400, "file"),
        (purpose + file, 400, None),
        (b"--b!", 400, None),
        (file + file, 413, None),
    ]:
        reply = await acme.call("POST", "/v1/files", headers=FORM, data=memoryview(body))
        assert (reply.status, reply.json["error"]["param"]) == (status, field)
    assert await file_ids(face) == [] and not stored_anywhere(world, "left over")


@on_sqlite
async def test_embeddings_run_on_gemini(world, face):
    await world.start(models={"vectors": {"provider": "gemini", "model": "gemini-embedding-001", **PRICES}})
    line = {"custom_id": "a", "url": "/v1/embeddings", "body": {"model": "vectors", "input": "hi", "dimensions": 8}}
    batch = await face.start(await face.upload([line]), "/v1/embeddings")
    await world.finish(face.job(batch.id))
    [result] = await face.lines((await face.batches.retrieve(batch.id)).output_file_id)
    assert len(openai.types.CreateEmbeddingResponse.model_validate(result["response"]["body"]).data[0].embedding) == 8


@on_sqlite
async def test_a_batch_expires_at_the_end_of_its_window_with_what_had_run(world, face):
    world.sandbox.openai.batch_seconds = None
    batch = await face.start(await face.upload([openai_line("one"), openai_line("two")]))
    await world.work()
    world.sandbox.openai.batches[0].run(1)
    await world.wait(DAY)
    await world.finish(face.job(batch.id))
    batch = await face.batches.retrieve(batch.id)
    [error] = await face.lines(batch.error_file_id)
    assert (batch.status, batch.request_counts.completed) == ("expired", 1)
    assert (error["custom_id"], error["response"], error["error"]["code"]) == ("id two", None, "batch_expired")
