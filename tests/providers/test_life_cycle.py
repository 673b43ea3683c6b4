"""Each adapter, from upload to clean-up, against the simulated providers."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from modelgate.providers.base import (
    AccountFault,
    Failure,
    Order,
    OutcomeUnknown,
    Throttled,
    Undecided,
    Unknown,
)
from modelgate.sandbox import Sandbox

CHAT = {"openai": "chat.completions", "anthropic": "messages", "gemini": "generate_content"}
MODELS = {"openai": "gpt-4o-mini", "anthropic": "claude-haiku-4-5", "gemini": "gemini-2.5-flash"}
REQUESTS = {
    "chat.completions": lambda text: {"messages": [{"role": "user", "content": text}]},
    "responses": lambda text: {"input": text},
    "embeddings": lambda text: {"input": text},
    "moderations": lambda text: {"input": text},
    "messages": lambda text: {"max_tokens": 64, "temperature": 0, "messages": [{"role": "user", "content": text}]},
    "generate_content": lambda text: {"contents": [{"role": "user", "parts": [{"text": text}]}]},
    "embed_content": lambda text: {"content": {"parts": [{"text": text}]}},
}
PROMPTS = ["one", "two", "größe"]

every_kind = pytest.mark.parametrize("kind", CHAT)
kinds_with_uploads = pytest.mark.parametrize("kind", ["openai", "gemini"])


@pytest.fixture
def clock():
    return SimpleNamespace(now=1_800_000_000.0)


@pytest.fixture
async def provider(kind, clock):
    async with Sandbox(clock=lambda: clock.now) as sandbox:
        yield sandbox.providers[kind]


@pytest.fixture
def adapter(kind, provider, connect):
    return connect(kind, provider.base_url, provider.api_key)


@pytest.fixture
def order(kind):
    return Order("tag", CHAT[kind], MODELS[kind], len(PROMPTS))


@pytest.fixture
def send(adapter, write_manifest):
    async def send(order, prompts=PROMPTS):
        manifest = write_manifest(adapter, order, map(REQUESTS[order.endpoint], prompts))
        batch_id = await adapter.create(order, manifest, await adapter.upload(order, manifest))
        assert not manifest.closed
        return batch_id

    return send


async def collect(adapter, batch_id):
    """Each result by its id: the answer's body, or the failure's class."""
    progress = await adapter.poll(batch_id)
    assert progress.phase == "ended"
    lines = b"".join([chunk async for chunk in adapter.results(batch_id, progress)]).splitlines()
    results = {adapter.item_id(line): adapter.read_line(line) for line in lines}
    assert len(results) == len(lines)
    return {
        item_id: result.error_class if isinstance(result, Failure) else json.loads(bytes(result))
        for item_id, result in results.items()
    }


@pytest.mark.parametrize(
    ("kind", "endpoint", "model", "answer_field"),
    [
        ("openai", "chat.completions", "gpt-4o-mini", "choices"),
        ("openai", "responses", "gpt-4o-mini", "output"),
        ("openai", "embeddings", "text-embedding-3-small", "data"),
        ("openai", "moderations", "omni-moderation-latest", "results"),
        ("anthropic", "messages", "claude-haiku-4-5", "content"),
        ("gemini", "generate_content", "gemini-2.5-flash", "candidates"),
        ("gemini", "embed_content", "gemini-embedding-001", "embedding"),
    ],
)
async def test_a_batch_runs_and_is_cleaned_up(kind, endpoint, model, answer_field, provider, adapter, order, send):
    """O6"""
    provider.batch_seconds = None
    order = replace(order, endpoint=endpoint, model=model)
    batch_id = await send(order)
    assert (await adapter.poll(batch_id)).phase in ("accepted", "running")
    provider.batches[0].finish()

    results = await collect(adapter, batch_id)
    assert sorted(results) == ["tag-0", "tag-1", "tag-2"]
    assert all(body[answer_field] for body in results.values())
    assert [(work.custom_id, work.model, work.prompt) for work in provider.work] == [
        (f"tag-{position}", model, prompt) for position, prompt in enumerate(PROMPTS)
    ]

    progress = await adapter.poll(batch_id)
    await adapter.cancel(batch_id)  # too late, which is no error
    for _ in range(2):
        await adapter.delete_input(order, None)
        await adapter.delete_output(batch_id, progress)
    assert provider.files == []
    assert provider.batches[0].deleted == (kind != "openai")


@every_kind
async def test_a_manifest_of_many_chunks_arrives_whole(provider, order, send):
    prompts = [str(position) * 3_000_000 for position in range(3)]
    await send(order, prompts)
    assert [work.prompt for work in provider.work] == prompts


@every_kind
async def test_failed_items_come_back_beside_good_ones_with_their_class(adapter, order, send):
    """P3, P7"""
    scripts = ["error=400", "error=429", "error=500", "no_credit"]
    results = await collect(adapter, await send(order, [*(f"[sandbox: {script}]" for script in scripts), "fine"]))
    assert isinstance(results.pop("tag-4"), dict)
    assert results == {"tag-0": "validation", "tag-1": "rate_limit", "tag-2": "provider", "tag-3": "provider_account"}


@every_kind
@pytest.mark.parametrize("ending", ["cancelled", "expired"])
async def test_a_batch_that_ends_early_gives_what_it_has(kind, ending, provider, adapter, order, send):
    """B2"""
    provider.batch_seconds = None
    batch_id = await send(order)
    provider.batches[0].run(1)
    if ending == "cancelled":
        await adapter.cancel(batch_id)
    else:
        provider.batches[0].expire()
    results = await collect(adapter, batch_id)
    assert (await adapter.poll(batch_id)).rest.error_class == ending
    if kind == "gemini":
        assert results == {}
    else:
        assert isinstance(results.pop("tag-0"), dict)
        assert results == {"tag-1": ending, "tag-2": ending}


@every_kind
async def test_a_cut_download_raises_and_can_be_repeated(provider, adapter, order, send):
    """P2"""
    batch_id = await send(order)
    provider.fault("download", "cut", row=2)
    with pytest.raises(OutcomeUnknown):
        await collect(adapter, batch_id)
    assert len(await collect(adapter, batch_id)) == 3


@pytest.mark.parametrize("kind", ["gemini"])
async def test_inline_results_read_like_a_file(provider, adapter, order, send):
    """P8"""
    provider.fault("download", "inline")
    batch_id = await send(order, ["fine", "[sandbox: error=400]"])
    results = await collect(adapter, batch_id)
    assert provider.batches[0].inline
    assert (bool(results["tag-0"]["candidates"]), results["tag-1"]) == (True, "validation")


@every_kind
async def test_a_batch_whose_reply_was_lost_is_found_among_like_ones(provider, adapter, order, send, clock):
    """O3"""
    provider.fault("create", "drop_reply")
    with pytest.raises(OutcomeUnknown):
        await send(order)
    for number in range(105):  # more than a page
        await send(replace(order, tag=f"tag{number}"), PROMPTS[: 3 if number < 3 else 1])
    assert (await adapter.find(order, clock.now, set())).removeprefix("batches/") == provider.batches[0].id
    assert await adapter.find(replace(order, tag="never-sent"), clock.now, set()) is None
    assert len(provider.batches) == 106


@pytest.mark.parametrize("kind", ["anthropic"])
async def test_an_unlabelled_batch_is_in_doubt_until_it_ends(provider, adapter, order, send, clock):
    provider.batch_seconds = None
    await send(replace(order, tag="old"))
    clock.now += 601
    await send(replace(order, tag="small"), PROMPTS[:2])
    known = await send(replace(order, tag="known"))
    assert await adapter.find(order, clock.now, {known}) is None

    await send(replace(order, tag="stranger"))
    ours = await send(order)
    provider.batches[-2].finish()
    with pytest.raises(Undecided):
        await adapter.find(order, clock.now, {known})
    provider.batches[-1].finish()
    assert await adapter.find(order, clock.now, set()) == ours
    assert {call.operation for call in provider.calls} == {"create", "list", "download"}


@every_kind
async def test_a_full_queue_is_a_reason_to_wait(kind, provider, adapter, order, send):
    """P1"""
    provider.limits.max_queued_items = 2
    if kind == "openai":
        assert (await adapter.poll(await send(order))).phase == "queue_full"
    else:
        with pytest.raises(Throttled):
            await send(order)


@kinds_with_uploads
async def test_full_file_storage_is_a_reason_to_wait(provider, order, send):
    provider.limits.max_files = 0
    with pytest.raises(Throttled):
        await send(order)


@every_kind
async def test_no_credit_and_a_wrong_key_are_the_operators_faults(kind, provider, connect, order, send):
    provider.fault("create", "no_credit")
    with pytest.raises(AccountFault):
        await send(order)
    with pytest.raises(AccountFault):
        await connect(kind, provider.base_url, "wrong").find(order, 0, set())


@every_kind
async def test_a_forgotten_batch_is_unknown(provider, adapter, order, send):
    batch_id = await send(order)
    provider.batches[0].forget()
    for call in (adapter.poll, adapter.cancel):
        with pytest.raises(Unknown):
            await call(batch_id)


@kinds_with_uploads
async def test_only_our_own_upload_is_deleted(provider, adapter, order, write_manifest):
    manifest = write_manifest(adapter, order, [REQUESTS[order.endpoint]("hi")])
    other = await adapter.upload(replace(order, tag="tag2"), manifest)
    provider.fault("upload", "drop_reply")
    with pytest.raises(OutcomeUnknown):
        await adapter.upload(order, manifest)
    assert len(provider.files) == 2
    await adapter.delete_input(order, None)
    assert [file.id.removeprefix("files/") for file in provider.files] == [other.removeprefix("files/")]
    for _ in range(2):
        await adapter.delete_input(order, other)
    assert provider.files == []


@kinds_with_uploads
async def test_a_webhook_names_the_batch_as_create_did(provider, adapter, order, send, clock):
    batch_id, secret = await send(order), "whsec_c2VjcmV0"
    assert adapter.read_webhook(*provider.webhook(provider.batches[0], secret), secret, clock.now).batch_id == batch_id
