from decimal import Decimal

import pytest

from tests.support.client import chat, chats, manifest
from tests.support.world import KINDS, PRICES


@pytest.fixture
def database_url():
    """A comparison reads no more than the caller's rules and a draft's items."""


async def try_compare(client, items, *models, endpoint="chat.completions"):
    params = [("endpoint", endpoint), *(("model", name) for name in models)]
    content = items if isinstance(items, bytes) else manifest(items)
    return await client.call("POST", "/v1/jobs/compare", params=params, data=content)


async def compare(client, items, *models, **options):
    reply = await try_compare(client, items, *models, **options)
    assert reply.status == 200, reply.content
    return {row["model"]: row for row in reply.json["models"]}


def image(url):
    return chat([{"type": "image_url", "image_url": {"url": url}}], url)


async def test_every_usable_model_is_priced_cheapest_first_and_nothing_is_left(world, acme):
    rows = await compare(acme, [chat("no model"), chat("unknown", model="not-here", max_tokens=None)])
    assert rows.keys() == {model["id"] for model in (await acme.get("/v1/models"))["data"]}
    costs = [row["batch"]["estimated"] or row["live"]["estimated"] for row in rows.values()]
    priced = [Decimal(cost) for cost in costs if cost]
    assert len(priced) > 50 and priced == sorted(priced) and not any(costs[len(priced) :])
    own = rows["openai"]
    assert own["alias"] and Decimal(own["live"]["highest"]) == 2 * Decimal(own["batch"]["highest"])
    assert rows["text-embedding-3-small"]["batch"]["problem"]["error"] == "endpoint_not_supported"
    assert (await acme.all("/v1/jobs"), await acme.money()) == ([], (100, 0))
    assert not any(provider.batches for provider in world.sandbox.providers.values())
    assert not list(world.data.glob("**/jobs/*"))


@pytest.mark.parametrize(
    "odd",
    [
        chat("long " * 300_000, "past the long-context step"),
        chat("", "empty"),
        chat("several", n=3, max_tokens=None),
        chat("hot", temperature=1.5),
        chat("cap", max_tokens=20_000),
        image("data:image/bmp;base64,AAAA"),
        chat("x" * 3000, "too large for one account"),
    ],
    ids=lambda item: item["custom_id"],
)
async def test_a_batch_costs_or_is_refused_just_as_a_draft_on_that_model_is(world, acme, odd):
    either = {"provider": "anthropic", "model": "claude-opus-4-5", "alternatives": ["gemini"], **PRICES}
    limit = {"openai": {"max_batch_bytes": 2000}} if "account" in odd["custom_id"] else {}
    await world.start(models={"either": either}, providers=limit)
    items = [*chats(3), *([image("data:image/png;base64,AAAA")] if "image" in odd["custom_id"] else []), odd, chat("z")]
    rows = await compare(acme, items, *KINDS, "either", "gemini-2.5-pro", "gpt-5", "gpt-3.5-turbo")
    for name, row in rows.items():
        made = await acme.call("POST", "/v1/jobs", {"endpoint": "chat.completions", "model": name, "items": items})
        if made.status == 200:
            quoted = await acme.post(f"/v1/jobs/{made.json['job_id']}/estimate")
            costs = {"estimated": quoted["cost"]["estimated"], "highest": quoted["quote"]["highest"], "problem": None}
            assert row["batch"] == costs, name
        else:
            problem, first = row["batch"]["problem"], made.json["problems"][0]
            assert [problem[key] for key in ("line", "error")] == [first[key] for key in ("line", "error")], name


async def test_what_runs_only_live_has_a_live_cost_and_a_reason(world, acme):
    local = {"kind": "openai-compatible", "base_url": world.sandbox.providers["openai"].base_url}
    await world.start(providers={"local": local}, models={"own": {"provider": "local", "model": "m", **PRICES}})
    rows = await compare(acme, [chat("a"), chat("b", stream=True)], "openai", "own", "nonesuch")
    assert rows["openai"]["live"] == rows["own"]["live"] and Decimal(rows["own"]["live"]["estimated"]) > 0
    problems = [(row["batch"]["problem"]["line"], row["batch"]["problem"]["field"]) for row in rows.values()]
    assert problems == [(2, "request.stream"), (None, "model"), (None, "model")]
    assert rows["nonesuch"]["live"]["problem"]["error"] == "model_not_found"


async def test_several_texts_to_embed_run_live_on_a_model_that_takes_one_at_a_time(acme):
    items = [{"custom_id": "a", "request": {"input": ["one", "two"]}}]
    [row] = (await compare(acme, items, "gemini-embedding-001", endpoint="embeddings")).values()
    assert row["batch"]["problem"]["field"] == "request.input" and Decimal(row["live"]["estimated"]) > 0


async def test_a_customer_sees_its_own_models_at_its_own_price(acme):
    customer = await acme.post("/v1/customers", {"name": "ann", "markup_percent": "50", "models": ["gemini"]})
    ann = await acme.new_key(customer_id=customer["customer_id"])
    theirs, ours = await compare(ann, chats(2)), await compare(acme, chats(2), "gemini")
    assert list(theirs) == ["gemini"]
    assert Decimal(theirs["gemini"]["batch"]["estimated"]) == Decimal(ours["gemini"]["batch"]["estimated"]) * 3 / 2
    assert (await compare(ann, chats(2), "openai"))["openai"]["live"]["problem"]["error"] == "model_not_allowed"


async def test_a_draft_compares_as_its_manifest_does_for_those_who_see_it(world, acme):
    draft = await acme.draft(chats(3))
    as_json = await acme.post("/v1/jobs/compare?endpoint=chat.completions", {"items": chats(3)})
    assert await draft.do("compare") == as_json == (await try_compare(acme, chats(3))).json
    assert (await (await world.tenant("other")).call("POST", f"{draft.path}/compare")).status == 404
    await draft.do("submit")
    assert (await acme.call("POST", f"{draft.path}/compare")).status == 409


async def test_lines_that_no_model_could_read_are_refused(world, acme):
    reply = await try_compare(acme, manifest(chats(1)) + b"{cut\n" + manifest([chat("b", messages=7)]))
    assert (reply.status, [problem["line"] for problem in reply.json["problems"]]) == (400, [2, 3])
    assert (await try_compare(acme, b"\n")).json["error"] == "empty_job"
    await world.start(jobs={"max_items": 2})
    assert (await try_compare(acme, chats(3))).status == 413
