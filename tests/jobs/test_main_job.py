"""A manifest goes in; every answer comes back under its own id with its exact cost."""

import csv
import io
import json
from decimal import Decimal

import pytest

from modelgate.sandbox import answer_to
from tests.support.client import answer, chat, chats, manifest, total
from tests.support.world import PRICES

PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {
            "type": "object",
            "properties": {"name": {"type": "string"}},
            "required": ["name"],
            "additionalProperties": False,
        }
    },
    "required": ["city"],
    "additionalProperties": False,
}


async def test_a_job_is_quoted_held_run_and_billed_per_item(world, acme, provider):
    job = await acme.draft(model=provider.kind)
    assert (await job.append(manifest(chats(30)))).json["counts"]["submitted"] == 30

    quote = await job.do("estimate")
    assert Decimal(quote["cost"]["reserved"]) == Decimal(quote["cost"]["estimated"]) * Decimal("1.1")
    assert await acme.money() == (100, 0)

    submitted = await job.do("submit")
    assert (submitted["status"], submitted["cost"]["held"]) == ("queued", quote["cost"]["reserved"])
    assert await acme.money() == (100, Decimal(quote["cost"]["reserved"]))
    assert provider.calls == []

    ended = await world.finish(job)
    results = await job.results()
    assert ended["status"] == "completed"
    assert [(result["custom_id"], answer(result)) for result in results] == [
        (f"question {number}", answer_to(f"question {number}")) for number in range(30)
    ]
    by_the_provider = sum(work.usage.input + 4 * work.usage.output for work in provider.work) / Decimal(10**6)
    assert total(results) == Decimal(ended["cost"]["settled"]) == by_the_provider > 0
    assert await acme.money() == (100 - by_the_provider, 0)


async def test_the_ledger_tells_the_story_of_a_job(world, acme):
    job = await acme.submit([chat("good"), chat("bad [sandbox: error=400]")])
    await world.finish(job)
    entries = await acme.all("/v1/ledger", job_id=job.id, limit=2)
    assert [entry["kind"].removeprefix("batch.") for entry in entries] == [
        *("estimated", "reserved", "submitted", "item.settled", "item.refunded", "reconciled")
    ]
    assert [entry["item_id"] for entry in entries[3:5]] == [result["item_id"] for result in await job.results()]
    assert total(entries, "held_change") == 0
    assert total(await acme.all("/v1/ledger"), "balance_change") == (await acme.money())[0]


async def test_openai_chat_runs_anywhere_with_system_prompts_tools_schemas_and_images(world, acme, provider):
    """D2, D4"""
    around = [
        {"role": "system", "content": "First."},
        {"role": "user", "content": "hi"},
        {"role": "system", "content": "Second."},
    ]
    tool = {"type": "function", "function": {"name": "find_city", "parameters": SCHEMA}}
    picture = [{"type": "text", "text": "what is this"}, {"type": "image_url", "image_url": {"url": PIXEL}}]
    items = [
        chat("system", messages=around, temperature=0.2),
        chat("tool", tools=[tool]),
        chat(
            "strict",
            response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA, "strict": True}},
        ),
        chat("loose", response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}}),
        chat("image", messages=[{"role": "user", "content": picture}]),
    ]
    job = await acme.submit(items, model=provider.kind)
    assert (await world.finish(job))["status"] == "completed"

    _, called, strict, loose, seen = await job.results()
    assert called["response"]["choices"][0]["finish_reason"] == "tool_calls"
    assert called["response"]["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "find_city"
    assert "name" in json.loads(answer(strict))["city"] and "name" in json.loads(answer(loose))["city"]
    assert answer(seen) == answer_to("what is this")
    sent = [json.dumps(body) for _, body in provider.batches[0].requests()]
    assert sent[0].index("First.") < sent[0].index("Second.")
    assert PIXEL.partition(",")[2] in sent[4]


@pytest.mark.parametrize(
    ("endpoint", "model", "line", "key"),
    [
        ("responses", "gpt-4.1-mini", {"url": "/v1/responses", "method": "POST", "body": {"input": "hi"}}, "output"),
        ("embeddings", "text-embedding-3-small", {"request": {"input": ["a", "b"]}}, "data"),
        ("embeddings", "gemini-embedding-001", {"request": {"input": "a", "encoding_format": "base64"}}, "data"),
        ("moderations", "omni-moderation-latest", {"request": {"input": "hi"}}, "results"),
        (
            "messages",
            "claude-haiku-4-5",
            {"params": {"max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}},
            "content",
        ),
        (
            "messages",
            "gemini",
            {"params": {"max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}},
            "content",
        ),
        (
            "generate_content",
            "gemini-2.5-flash",
            {"request": {"contents": [{"parts": [{"text": "hi"}]}]}},
            "candidates",
        ),
        ("generate_content", "openai", {"request": {"contents": [{"parts": [{"text": "hi"}]}]}}, "candidates"),
    ],
)
async def test_each_endpoint_answers_in_its_own_dialect(world, acme, endpoint, model, line, key):
    job = await acme.submit([{"custom_id": "only", **line}], endpoint=endpoint, model=model)
    await world.finish(job)
    [result] = await job.results()
    assert result["response"][key] and not result["usage_estimated"]
    assert (Decimal(result["cost"]) == 0) == (endpoint == "moderations")


async def test_providers_see_only_our_own_ids(world, acme, provider):
    """D1"""
    ids = ["q/1", "q.1", "größe", "x" * 512, "inv-7", "INV-7", ' "quoted"\n']
    job = await acme.submit([chat(f"question {n}", custom_id) for n, custom_id in enumerate(ids)], model=provider.kind)
    await world.finish(job)
    assert [(r["custom_id"], answer(r)) for r in await job.results()] == [
        (x, answer_to(f"question {n}")) for n, x in enumerate(ids)
    ]
    assert not {sent for sent, _ in provider.batches[0].requests()} & set(ids)


async def test_items_may_mix_models_and_each_pays_its_own_price(world, acme):
    """D5"""
    dear = {"provider": "openai", "model": "gpt-4o", "batch_price": {"input": "10", "output": "40"}}
    await world.start(models={"dear": dear})
    items = [
        chat(f"{n} [sandbox: input_tokens=100 output_tokens=10]", model=("openai", "dear")[n % 2]) for n in range(6)
    ]
    job = await acme.submit(items, model=None)
    await world.finish(job)
    assert [result["cost"] for result in await job.results()] == ["0.0001400000", "0.0014000000"] * 3
    assert sorted((batch.model, batch.size) for batch in world.sandbox.openai.batches) == [
        ("gpt-4o", 3),
        ("gpt-4o-mini", 3),
    ]


async def test_a_job_is_split_at_the_providers_caps_after_translation(world, acme, provider):
    """M6"""
    provider.limits.max_items, provider.limits.max_bytes = 5, 10_000
    await world.start(providers={provider.kind: {"max_batch_items": 5, "max_batch_bytes": 10_000}})
    job = await acme.submit([chat(f"{n} " + "x" * 3000, str(n)) for n in range(12)] + chats(7), model=provider.kind)
    assert (await world.finish(job))["status"] == "completed"
    assert [batch.size for batch in provider.batches] == [3, 3, 3, 5, 5]

    refused = await acme.try_submit([chat("fine"), chat("x" * 11_000, "long")], model=provider.kind)
    assert [(p["line"], p["error"]) for p in refused.json["problems"]] == [(2, "request_too_large")]


async def test_embeddings_are_split_by_their_inputs_too(world, acme):
    items = [{"custom_id": str(n), "request": {"input": ["a"] * 2000, "dimensions": 1}} for n in range(26)]
    job = await acme.submit(items, endpoint="embeddings", model="text-embedding-3-small")
    assert (await world.finish(job))["status"] == "completed"
    assert [batch.size for batch in world.sandbox.openai.batches] == [25, 1]


async def test_120_000_items_are_split_and_settled(world, acme):
    job = await acme.draft()
    await job.append(io.BytesIO(manifest(chats(120_000))))
    await job.do("submit")
    ended = await world.finish(job)
    results = await job.results()
    assert [batch.size for batch in world.sandbox.openai.batches] == [50_000, 50_000, 20_000]
    assert [answer(result) for result in results] == [answer_to(f"question {n}") for n in range(120_000)]
    assert await acme.money() == (100 - total(results), 0)
    assert total(results) == Decimal(ended["cost"]["settled"])


async def test_a_request_goes_to_the_first_alternative_that_fits(world, acme):
    await world.start(models={"anthropic": {"alternatives": ["openai"]}})
    job = await acme.submit([chat("one answer"), chat("three answers", n=3)], model="anthropic")
    assert (await world.finish(job))["status"] == "completed"
    assert [work.prompt for work in world.sandbox.anthropic.work] == ["one answer"]
    assert [work.prompt for work in world.sandbox.openai.work] == ["three answers"]


async def test_work_stays_in_the_tenants_regions(world):
    european = await world.tenant(regions=["eu"])
    refused = await european.try_submit(chats(1))
    assert (refused.status, refused.json["error"]) == (400, "region_not_allowed")

    await world.start(
        providers={"gemini": {"region": "eu"}}, models={"openai": {"alternatives": ["anthropic", "gemini"]}}
    )
    await world.finish(await european.submit(chats(1)))
    assert [len(provider.work) for provider in world.sandbox.providers.values()] == [0, 0, 1]


async def test_results_show_what_has_ended_while_the_job_runs(world, acme):
    await world.start(providers={"openai": {"max_batch_items": 2}})
    world.sandbox.openai.batch_seconds = None
    job = await acme.submit(chats(4))
    await world.work()
    world.sandbox.openai.batches[1].finish()
    await world.wait(5)
    assert await job.state() == ("running", None)
    assert [result["custom_id"] for result in await job.results()] == ["question 2", "question 3"]
    assert [item["status"] for item in await job.items(limit=3)] == ["pending", "pending", "completed", "completed"]
    assert len(await job.items(status="pending")) == 2
    assert await job.cost("held") == await job.cost("reserved") / 2


async def test_polling_slows_down_and_stops_at_settlement_and_reading_calls_nobody(world, acme):
    openai = world.sandbox.openai
    openai.batch_seconds = 6 * 3600
    job = await acme.submit(chats(1))
    await world.finish(job)
    assert 72 < sum(call.operation == "poll" for call in openai.calls) < 130
    calls = len(openai.calls)
    await world.wait(3600)
    await job.results()
    assert len(openai.calls) == calls


async def test_usage_is_exported_item_by_item_and_ids_stay_text(world, acme):
    job = await acme.submit([chat("a", "=1+1"), chat("b", 'comma, "quote"\nü'), chat("c [sandbox: error=400]", "c")])
    await world.finish(job)
    content = (await acme.succeed("GET", f"{job.path}/usage?format=csv")).content
    rows = list(csv.DictReader(io.StringIO(content.decode(), newline="")))
    assert content.startswith(b"job_id,")
    assert [row["custom_id"] for row in rows] == ["'=1+1", 'comma, "quote"\nü', "c"]
    lines = [
        json.loads(line) for line in (await acme.succeed("GET", f"{job.path}/usage?format=jsonl")).content.splitlines()
    ]
    assert lines[0]["custom_id"] == "=1+1"
    assert total(rows) == total(lines) == await job.cost()


async def test_jobs_are_listed_newest_first_and_filtered(world, acme):
    first = await acme.submit(chats(1), metadata={"run": "nächtlich", "n": 1.0})
    await world.wait(100)
    second, third = await acme.draft(), await acme.draft(metadata={"run": "other"})

    async def ids(**filters):
        return [job["job_id"] for job in await acme.all("/v1/jobs", **filters)]

    assert await ids(limit=1) == [third.id, second.id, first.id]
    assert await ids(status="draft") == await ids(created_after="2027-01-06T12:01:00Z") == [third.id, second.id]
    assert await ids(**{"metadata[run]": "nächtlich"}) == await ids(created_before="2027-01-06T12:01:00Z") == [first.id]
    assert await ids(key_id="key_other") == []
    assert (await first.get())["metadata"] == {"run": "nächtlich", "n": 1.0}


async def test_models_are_listed_with_the_callers_prices(world):
    await world.start(models={"unpriced": {"provider": "openai", "model": "homemade"}})
    models = {model["id"]: model for model in await (await world.tenant(markup_percent="50")).all("/v1/models")}
    assert Decimal(models["openai"]["batch_price"]["input"]) == Decimal(PRICES["batch_price"]["input"]) * Decimal("1.5")
    assert models["text-embedding-3-small"]["capabilities"]["endpoints"] == ["embeddings", "embed_content"]
    assert "claude-haiku-4-5" in models and "unpriced" not in models


async def test_an_accounts_many_batches_share_ten_polls_a_second(world, acme):
    await world.start(providers={"openai": {"max_batch_items": 1}}, jobs={"poll_min_seconds": 0.1})
    openai = world.sandbox.openai
    openai.batch_seconds = None
    await acme.submit(chats(20))
    await world.work()
    await world.wait(2)
    calls = len(openai.calls)
    await world.wait(1.9)
    assert len(openai.calls) == calls
    await world.wait(0.1)
    assert len(openai.calls) == calls + 20
