"""Gemini's files and batches."""

import io

import pytest
from google.genai import errors

from modelgate.clock import DAY
from modelgate.sandbox import answer_to, embedding_of
from modelgate.server import serving
from tests.faces.sdks import gemini_line, on_sqlite, proxy, stored_anywhere
from tests.support.world import PRICES

EMBEDDERS = {"openai": "text-embedding-3-small", "gemini": "gemini-embedding-001"}

pytestmark = pytest.mark.filterwarnings("ignore:.*experimental")


@pytest.fixture
def sdk_name():
    return "gemini"


def inline(prompt, **more):
    return {"contents": prompt, "config": {"max_output_tokens": 100}, **more}


async def start_upload(user, size, **headers):
    headers = {"X-Goog-Upload-Command": "start", "X-Goog-Upload-Header-Content-Length": str(size), **headers}
    return (await user.succeed("POST", "/gemini/upload/v1beta/files", headers=headers)).headers["x-goog-upload-url"]


async def send(world, url, command, offset=0, content=b""):
    headers = {"X-Goog-Upload-Command": command, "X-Goog-Upload-Offset": str(offset)}
    async with world.session.post(url, headers=headers, data=content) as reply:
        return reply.status, reply.headers["x-goog-upload-status"], reply.headers.get("x-goog-upload-size-received")


@pytest.mark.parametrize("storage", ["full", "metadata"])
async def test_inline_responses_come_in_order_with_their_metadata(world, connect, storage):
    face = connect("gemini", await world.tenant(storage=storage))
    prompts = ["first", "retried [sandbox: error=500 times=1]", "bad [sandbox: error=400]", "last"]
    labels = [{"key": "same", "row": "1"}, {"key": "same"}, None, {"row": "ü"}]
    source = [inline(prompt, metadata=label) for prompt, label in zip(prompts, labels, strict=True)]
    batch = await face.batches.create(model="anthropic", src=source, config={"display_name": "nightly"})
    await world.finish(face.job(batch.name))
    batch = await face.batches.get(name=batch.name)
    assert (batch.display_name, batch.model, batch.state) == ("nightly", "models/anthropic", "JOB_STATE_SUCCEEDED")
    responses = batch.dest.inlined_responses
    assert [each.metadata for each in responses] == labels
    assert [each.error.code if each.error else each.response.text for each in responses] == [
        *(answer_to(prompts[0]), answer_to(prompts[1]), 3, answer_to("last"))
    ]
    operation = await face.user.get(f"/gemini/v1beta/{batch.name}")
    assert operation["response"]["inlinedResponses"] == operation["metadata"]["output"]["inlinedResponses"]
    stats = {"requestCount": "4", "successfulRequestCount": "3", "failedRequestCount": "1"}
    assert operation["metadata"]["batchStats"] == stats
    await face.user.delete(f"{face.job(batch.name).path}/content")
    assert not (await face.batches.get(name=batch.name)).dest


@pytest.mark.parametrize("kind", EMBEDDERS)
@on_sqlite
async def test_embeddings_run_inline_and_by_file(world, face, kind):
    await world.start(models={"vectors": {"provider": kind, "model": EMBEDDERS[kind], **PRICES}})
    source = {"inlined_requests": {"contents": ["one", "two"], "config": {"output_dimensionality": 4}}}
    by_value = await face.batches.create_embeddings(model="vectors", src=source)
    file = await face.upload(
        [{"key": "a", "request": {"content": {"parts": [{"text": "one"}]}, "output_dimensionality": 4}}]
    )
    by_file = await face.batches.create_embeddings(model="vectors", src={"file_name": file.name})
    for batch in by_value, by_file:
        assert (await world.finish(face.job(batch.name)))["endpoint"] == "embed_content"
    responses = (await face.batches.get(name=by_value.name)).dest.inlined_embed_content_responses
    [line] = await face.lines(by_file.name)
    vectors = [*(each.response.embedding.values for each in responses), line["response"]["embedding"]["values"]]
    assert vectors == [pytest.approx(embedding_of(text, 4)) for text in ("one", "two", "one")]


async def test_files_are_uploaded_in_chunks_listed_and_deleted(world, acme, face, connect):
    await face.close()
    face.sdk = face.connect(world.url, acme.secret, "v1beta")
    config = {"mime_type": "jsonl", "display_name": "large"}
    large = await face.sdk.files.upload(file=io.BytesIO(b"\n" * 9_000_000), config=config)
    assert (large.size_bytes, large.display_name, large.state) == (9_000_000, "large", "ACTIVE")
    batch = await (await face.prepare(["hello"], "gemini"))()
    await world.finish(face.job(batch))
    results, upload, first = [file async for file in await face.sdk.files.list(config={"page_size": 2})]
    assert first.name == (await face.sdk.files.get(name=large.name)).name == large.name
    content = await face.sdk.files.download(file=results)
    assert content == (await acme.succeed("GET", f"/gemini/download/v1/{results.name}:download")).content
    assert results.size_bytes == len(content)
    with pytest.raises(errors.ClientError, match="not an upload"):
        await face.sdk.files.download(file=upload.name)
    rival = connect("gemini", await world.tenant("rival"))
    for call in (
        rival.sdk.files.get(name=upload.name),
        rival.sdk.files.delete(name=upload.name),
        rival.sdk.files.download(file=results.name),
        rival.batches.create(model="gemini", src=upload.name),
        rival.batches.delete(name=batch),
    ):
        with pytest.raises(errors.ClientError, match="404 NOT_FOUND"):
            await call
    await face.batches.delete(name=batch)
    for file in large, upload:
        await face.sdk.files.delete(name=file.name)
    assert await face.listed() == [] and await acme.get("/gemini/v1/files") == {}
    assert (await face.job(batch).get())["content_erased"]


async def test_an_upload_url_authorises_itself_on_any_node_and_is_not_logged(world, acme, logs):
    url = await start_upload(acme, 6, **{"Idempotency-Key": "once"})
    assert await start_upload(acme, 6, **{"Idempotency-Key": "once"}) == url
    assert await send(world, url + "x", "upload", 0, b"abc") == (404, "final", None)
    for _ in range(2):
        assert await send(world, url, "upload", 0, b"abc") == (200, "active", "3")
    assert await acme.get("/gemini/v1/files") == {}
    for offset, content in (2, b"def"), (3, b"de"), (3, b"defg"):
        assert await send(world, url, "upload, finalize", offset, content) == (400, "final", None)
    assert await send(world, url, "query") == (200, "active", "3")
    async with serving(world.gate, "api") as other_node:
        for _ in range(2):
            assert await send(world, url.replace(world.url, other_node), "upload, finalize", 3, b"def") == (
                200,
                "final",
                "6",
            )
    assert [file["sizeBytes"] for file in (await acme.get("/gemini/v1/files"))["files"]] == ["6"]
    secret = url.rpartition("=")[2]
    assert logs and secret not in str(logs) and not stored_anywhere(world, secret)


async def test_an_unfinished_upload_can_be_cancelled_and_else_expires(world, acme):
    cancelled, forgotten = await start_upload(acme, 100), await start_upload(acme, 100)
    await send(world, cancelled, "upload", 0, b"first half")
    await send(world, forgotten, "upload", 0, b"other half")
    assert await send(world, cancelled, "cancel") == (200, "cancelled", None)
    assert not stored_anywhere(world, "first half") and stored_anywhere(world, "other half")
    world.clock.now += DAY
    assert (await send(world, forgotten, "query"))[0] == 404
    await world.work()
    assert not stored_anywhere(world, "other half")


@on_sqlite
async def test_an_upload_follows_a_proxys_forwarded_headers(world, acme, connect):
    paths = []

    def forwarding(request, path, headers, body):
        paths.append(path)
        return path, {**headers, "X-Forwarded-Host": request.host, "X-Forwarded-Prefix": "/team/ai"}, body

    async with proxy(world.url, "/team/ai", forwarding) as url:
        assert (await connect("gemini", acme, url).upload([gemini_line("hello")])).uri.startswith(url)
    assert len(paths) == 2


@on_sqlite
async def test_what_cannot_be_done_is_refused_by_name(acme, face):
    file = await face.upload([gemini_line("a"), {"key": "b", "request": {"contents": 1}}])
    for source, config, reason in [
        (file.name, None, r"line 2, request\.contents"),
        ([inline("a", config={"cached_content": "cachedContents/x"})], None, r"requests\[0\]\.request\.cachedContent"),
        ([inline("a")], {"webhook_config": {"uris": ["https://example.com"]}}, "webhookConfig"),
    ]:
        with pytest.raises(errors.ClientError, match=f"400 INVALID_ARGUMENT.*{reason}"):
            await face.batches.create(model="gemini", src=source, config=config)
    for body in {}, {"batch": {"inputConfig": {}}}, {"batch": {"input_config": {"requests": {}}}}, {"batch": 1}:
        assert (await acme.call("POST", "/gemini/v1/models/gemini:batchGenerateContent", body)).status == 400
    assert await acme.all("/v1/jobs") == []
