"""A team changes a base URL and a key, and its SDK works on any provider."""

import json
from array import array
from base64 import b64decode
from decimal import Decimal

import pytest

from modelgate.sandbox import answer_to, embedding_of
from tests.live.calls import CHAT, ask, charged_by, cost_of, on_sqlite, path_of, question, refusal
from tests.live.sdks import SDKS, status_of
from tests.support.world import PRICES

pytestmark = on_sqlite

MESSAGES = "/anthropic/v1/messages"
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "hello"}]}]}
EMBEDDERS = {
    "openai-vectors": {"provider": "openai", "model": "text-embedding-3-small", **PRICES},
    "gemini-vectors": {"provider": "gemini", "model": "gemini-embedding-001", **PRICES},
}


async def test_each_sdk_chats_with_each_provider_and_pays_what_it_used(acme, sdks, provider):
    for sdk in sdks.values():
        assert await sdk.chat(provider.kind, "Größe?") == answer_to("Größe?")
    assert len(provider.work) == 3
    assert await acme.money() == (100 - charged_by(provider), 0)


async def test_each_sdk_runs_a_tool_loop_on_each_provider(sdks, provider):
    for sdk in sdks.values():
        tool, answer = await sdk.use_tool(provider.kind, "Weather in Oslo?")
        assert tool == "weather"
        assert answer.startswith("Simulated")


async def test_a_thought_signature_goes_back_to_gemini_through_each_sdk(world, sdks):
    await world.start(models={"thinker": {"provider": "gemini", "model": "gemini-3-flash-preview", **PRICES}})
    for sdk in sdks.values():
        await sdk.use_tool("thinker", "Weather in Oslo?")
        (call,) = json.loads(world.sandbox.gemini.calls[-1].body)["contents"][1]["parts"]
        assert call["thoughtSignature"] not in ("", "skip_thought_signature_validator")


async def test_a_provider_streams_to_its_own_sdk_and_to_openais(acme, sdks, provider):
    for sdk in sdks[provider.kind], sdks["openai"]:
        assert await sdk.stream(provider.kind, "hello") == answer_to("hello")
    assert await acme.money() == (100 - charged_by(provider), 0)
    assert [request["usage_estimated"] for request in await acme.all("/v1/requests")] == [False, False]


async def test_only_a_caller_who_asks_is_sent_a_streams_usage(acme, provider):
    plain = await ask(acme, model=provider.kind, stream=True)
    asked = await ask(acme, model=provider.kind, stream=True, stream_options={"include_usage": True})
    assert (b"prompt_tokens" in plain.content, b"prompt_tokens" in asked.content) == (False, True)
    assert "X-Model-Gate-Cost" not in plain.headers
    assert (await acme.get(path_of(plain)))["status"] == "completed"


async def test_each_sdk_understands_the_errors(world, sdks):
    broke = await world.tenant("broke", credit=None)
    for kind, sdk in sdks.items():
        async with SDKS[kind](world.url, "mg-wrong") as stranger, SDKS[kind](world.url, broke.secret) as poor:
            for caller, model, prompt, status, words in (
                (stranger, kind, "hello", 401, "unknown or has been revoked"),
                (poor, kind, "hello", 402, "needs a hold of"),
                (sdk, "nonesuch", "hello", 404, "There is no model"),
                (sdk, "openai", "[sandbox: error=400]", 400, "told to fail"),
                (sdk, "gemini", "[sandbox: error=429]", 429, "told to fail"),
                (sdk, "anthropic", "[sandbox: error=500]", 500, "told to fail"),
            ):
                with pytest.raises(sdk.Error, match=words) as raised:
                    await caller.chat(model, prompt)
                assert status_of(raised.value) == status


@pytest.mark.parametrize("model", EMBEDDERS)
async def test_several_texts_are_embedded_in_one_call(world, acme, sdks, model):
    await world.start(models=EMBEDDERS)
    for texts in ["one"], ["one", "two", "three"]:
        vectors = [embedding_of(text, 8) for text in texts]
        body = {"model": model, "input": texts, "dimensions": 8}
        reply = await sdks["openai"].client.embeddings.create(**body, encoding_format="float")
        assert [each.embedding for each in reply.data] == vectors
        # The SDK asks for base64 by default, which its own strict validation refuses from any server.
        packed = (await acme.post("/v1/embeddings", {**body, "encoding_format": "base64"}))["data"]
        assert [list(array("f", b64decode(each["embedding"]))) for each in packed] == vectors
        config = {"output_dimensionality": 8}
        contents = [{"parts": [{"text": text}]} for text in texts]
        reply = await sdks["gemini"].client.models.embed_content(model=model, contents=contents, config=config)
        assert [each.values for each in reply.embeddings] == vectors
    single = {"content": {"parts": [{"text": "one"}]}, "outputDimensionality": 8}
    reply = await acme.post(f"/gemini/v1beta/models/{model}:embedContent", single)
    assert reply["embedding"]["values"] == embedding_of("one", 8)
    assert await acme.money() == (100 - charged_by(*world.sandbox.providers.values()), 0)


async def test_a_long_list_of_texts_is_split_to_fit_gemini_and_billed_whole_or_not_at_all(world, acme):
    await world.start(models=EMBEDDERS)
    provider, texts = world.sandbox.gemini, [f"text {number}" for number in range(201)]
    body = {"model": "gemini-vectors", "input": texts, "dimensions": 8}
    reply = await acme.post("/v1/embeddings", body)
    assert [(each["index"], each["embedding"]) for each in reply["data"]] == [
        (index, embedding_of(text, 8)) for index, text in enumerate(texts)
    ]
    paid = charged_by(provider)
    provider.fault("live", "error", status=429, after=1)
    assert (await acme.call("POST", "/v1/embeddings", body)).status == 429
    assert (await acme.money(), len(await world.losses())) == ((100 - paid, 0), 1)


async def test_responses_moderations_and_models(world, acme, sdks):
    await world.start(models={"guard": {"provider": "openai", "model": "omni-moderation-latest", **PRICES}})
    client = sdks["openai"].client
    assert (await client.responses.create(model="openai", input="hello")).output_text == answer_to("hello")
    async with client.responses.stream(model="openai", input="hello") as events:
        assert (await events.get_final_response()).output_text == answer_to("hello")
    assert len((await client.moderations.create(model="guard", input=["a", "b"])).results) == 2
    assert (await client.models.retrieve("gpt-4o-mini")).id == "gpt-4o-mini"
    assert refusal(await acme.call("GET", "/v1/models/nonesuch")) == (404, "not_found")
    assert await acme.money() == (100 - charged_by(world.sandbox.openai), 0)


async def test_a_request_in_the_providers_dialect_changes_only_in_its_model(world, acme):
    body = question(seed=7, user="someone")
    await acme.post(CHAT, body)
    assert json.loads(world.sandbox.openai.calls[-1].body) == {**body, "model": "gpt-4o-mini"}


async def test_anthropic_versions_and_billable_betas_are_passed_on(world, acme):
    provider, body = world.sandbox.anthropic, question(model="anthropic")
    for version in "2023-06-01", "2026-10-21":
        headers = {"x-api-key": acme.secret, "anthropic-version": version, "anthropic-beta": "compact-2026-01-12"}
        async with world.session.post(world.url + MESSAGES, json=body, headers=headers) as reply:
            assert reply.status == 200
        sent = provider.calls[-1].headers
        assert (sent["anthropic-version"], sent["anthropic-beta"]) == (version, "compact-2026-01-12")
        assert acme.secret not in str(sent)
    refused = await acme.call("POST", MESSAGES, body, {"anthropic-beta": "code-execution-2025-05-22"})
    assert (refused.status, len(provider.calls)) == (400, 2)
    assert "code-execution" in refused.json["error"]["message"]


async def test_a_gemini_key_may_be_in_the_url_and_is_never_logged(world, acme, logs):
    for version, model, status in ("v1", "gemini", 200), ("v1beta", "gemini", 200), ("v1", "nonesuch", 404):
        url = f"{world.url}/gemini/{version}/models/{model}:generateContent?key={acme.secret}"
        async with world.session.post(url, json=CONTENTS) as reply:
            assert reply.status == status
    assert acme.secret not in str(logs)
    assert [entry["status"] for entry in logs if "/gemini/" in entry.get("path", "")] == [404]


async def test_a_server_of_ones_own_is_called_like_any_other(world, acme):
    own = {"kind": "openai-compatible", "base_url": world.sandbox.openai.base_url, "api_key_env": "TEST_OPENAI_KEY"}
    model = {"provider": "own", "model": "gpt-4o-mini", "price": PRICES["price"]}
    await world.start(providers={"own": own}, models={"team/llama": model})
    reply = await acme.call("POST", "/gemini/v1/models/team/llama:generateContent", CONTENTS)
    assert reply.json["candidates"][0]["content"]["parts"] == [{"text": answer_to("hello")}]
    assert cost_of(reply) == charged_by(world.sandbox.openai)


async def test_nothing_is_lost_silently_in_translation(world, acme):
    """D2"""
    turns = [("system", "first rule"), ("user", "hello"), ("system", "second rule")]
    messages = [{"role": role, "content": text} for role, text in turns]
    for kind in "anthropic", "gemini":
        provider = world.sandbox.providers[kind]
        assert (await ask(acme, model=kind, messages=messages)).status == 200
        assert provider.calls[0].body.index(b"first rule") < provider.calls[0].body.index(b"second rule")
        refused = await ask(acme, model=kind, logit_bias={"1": 5})
        assert (refused.status, refused.json["error"]["param"], len(provider.calls)) == (400, "logit_bias", 1)


async def test_a_block_and_an_empty_answer_are_outcomes_and_are_billed(world, acme):
    """D3"""
    await world.start(models={"gemini": {"alternatives": ["openai"]}})
    blocked = await ask(acme, "[sandbox: blocked]", model="gemini")
    empty = await ask(acme, "[sandbox: empty_length]", model="gemini")
    assert [reply.json["choices"][0]["finish_reason"] for reply in (blocked, empty)] == ["content_filter", "length"]
    assert (await acme.get(path_of(blocked)))["error"]["class"] == "safety"
    assert (len(world.sandbox.gemini.calls), world.sandbox.openai.calls) == (2, [])
    assert cost_of(blocked) + cost_of(empty) == charged_by(world.sandbox.gemini) > 0


async def test_a_call_is_billed_by_the_tier_in_its_reply(acme):
    tokens = "input_tokens=1000 output_tokens=0 empty_length"
    given = await ask(acme, f"[sandbox: tier=flex {tokens}]", model="gpt-5-mini", max_tokens=None)
    denied = await ask(
        acme, f"[sandbox: tier=default {tokens}]", model="gpt-5-mini", max_tokens=None, service_tier="flex"
    )
    assert cost_of(denied) == 2 * cost_of(given) == Decimal("0.00025")


async def test_bad_input_is_refused_before_anything_is_held_or_sent(world, acme):
    await world.start(live={"max_body_bytes": 100_000})

    async def in_pieces():
        for _ in range(3):
            yield b" " * 50_000

    for data, expected in (
        (b"{", (400, "invalid_json")),
        (b'{"model":"\xff"}', (400, "invalid_json")),
        (b"[]", (400, "invalid_request")),
        (b"[" * 50_000, (400, "invalid_request")),
        (b'{"messages":[]}', (400, "missing_model")),
        (json.dumps(question(stream=True, stream_options=1)), (400, "invalid_request")),
        (json.dumps(question(model="nul\0")), (404, "model_not_found")),
        (b" " * 100_001, (413, "body_too_large")),
        (in_pieces(), (413, "body_too_large")),
    ):
        reply = await acme.call("POST", CHAT, data=data)
        assert refusal(reply) == expected
        assert reply.headers["X-Model-Gate-Request-ID"]
    refused = await acme.call("POST", MESSAGES, question(stream=True))
    assert (refused.status, refused.json["error"]["message"][:7]) == (400, "stream:")
    assert (await acme.all("/v1/requests"), world.sandbox.openai.calls) == ([], [])


async def test_the_live_routes_are_in_the_openapi_description(acme):
    paths = (await acme.get("/openapi.json"))["paths"]
    assert {CHAT, MESSAGES, "/gemini/{version}/models/{model}:embedContent", "/v1/requests"} <= paths.keys()
