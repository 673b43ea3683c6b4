import csv
import io
from decimal import Decimal

import pytest

from modelgate.clock import DAY
from modelgate.sandbox import answer_to
from tests.support.client import answer, chat, chats
from tests.support.world import PRICES


async def run(world, client, items, **options):
    job = await client.submit(items, **options)
    await world.finish(job)
    return job


async def reused_in(world, client, items, **options):
    job = await run(world, client, items, reuse=True, **options)
    return [result["reused"] for result in await job.results()]


def sent(world):
    return sum(len(provider.work) for provider in world.sandbox.providers.values())


def stored_files(world, job):
    return [path for path in world.data.parent.glob(f"**/jobs/{job.id}/out/**/*") if path.is_file()]


async def test_a_second_job_pays_only_for_its_new_items(world, acme, provider):
    first = await run(world, acme, chats(3), model=provider.kind)
    items = [chat("new"), chat("question 2", "renamed"), chat("newer"), chat("question 2", "twice"), chat("question 0")]
    alone = await (await acme.draft([chat("new"), chat("newer")], model=provider.kind)).do("estimate")

    job = await acme.draft(items, model=provider.kind, reuse=True)
    quoted = await job.do("estimate")
    submitted = await job.do("submit")
    ended = await world.finish(job)

    assert quoted["cost"] == alone["cost"] and quoted["quote"]["highest"] == alone["quote"]["highest"]
    assert submitted["cost"]["held"] == alone["cost"]["reserved"]
    assert quoted["reused_items"] == submitted["reused_items"] == ended["reused_items"] == 3
    assert (ended["status"], ended["reuse"], sent(world)) == ("completed", True, 5)
    results, earlier = await job.results(), await first.results()
    assert results == await job.items()
    assert [answer(result) for result in results] == [answer_to(i["request"]["messages"][0]["content"]) for i in items]
    assert [result["reused"] for result in results] == [False, True, False, True, True]
    assert all((Decimal(result["cost"]) == 0) == result["reused"] for result in results)
    assert (results[4]["response"], results[4]["response_hash"]) == (
        earlier[0]["response"],
        earlier[0]["response_hash"],
    )
    export = csv.DictReader(io.StringIO((await acme.succeed("GET", f"{job.path}/usage")).content.decode()))
    assert [row["reused"].lower() for row in export] == ["false", "true", "false", "true", "true"]


async def test_nothing_is_reused_unless_it_is_asked_for(world, acme):
    await run(world, acme, chats(2))
    job = await run(world, acme, chats(2))
    assert [result["reused"] for result in await job.results()] == [False, False] and sent(world) == 4


async def test_a_job_that_is_all_reused_needs_no_money_and_no_provider(world, acme):
    await run(world, acme, chats(3))
    balance, _ = await acme.money()
    await world.admin.post("/v1/admin/tenants/acme/adjustments", {"amount": f"-{balance}"})
    assert (await acme.try_submit(chats(3))).status == 402
    assert await reused_in(world, acme, chats(3)) == [True] * 3
    assert (await acme.money(), sent(world)) == ((0, 0), 3)


async def test_only_the_same_request_to_the_same_real_model_is_reused(world, acme):
    await run(world, acme, [chat("same")])
    assert await reused_in(world, acme, [chat("same")], model="gpt-4o-mini") == [True]
    assert await reused_in(world, acme, [chat("same", max_tokens=99)]) == [False]
    assert await reused_in(world, acme, [chat("same")], endpoint="messages") == [False]
    mixed = [chat("same", "a", model="gemini"), chat("same", "b", model="openai")]
    assert await reused_in(world, acme, mixed, model=None) == [False, True]
    await world.start(models={"openai": {"model": "gpt-4o"}})
    assert await reused_in(world, acme, [chat("same")]) == [False]


async def test_an_answer_cut_by_another_alias_s_cap_is_not_reused(world, acme):
    short = {"provider": "anthropic", "model": "claude-haiku-4-5", "max_output_tokens": 5, **PRICES}
    await world.start(models={"short": short})
    items = [chat("capped"), chat("open", max_tokens=None)]
    await run(world, acme, items, model="short")
    assert await reused_in(world, acme, items, model="anthropic") == [True, False]
    assert await reused_in(world, acme, items, model="short") == [True, True]


async def test_failures_and_blocks_are_not_reused_and_a_reused_item_has_no_usage(world, acme):
    items = [chat(f"q [sandbox: {how}]") for how in ("blocked", "error=400", "no_usage", "error=500 times=1")]
    await run(world, acme, items)
    results = await (await run(world, acme, items, reuse=True)).results()
    assert [result["reused"] for result in results] == [False, False, True, True]
    assert not results[2]["usage_estimated"] and not any(results[2]["usage"].values())


async def test_answers_stay_with_their_tenant_customer_project_and_key(world, acme):
    ann, bob = [(await acme.post("/v1/customers", {"name": name}))["customer_id"] for name in ("ann", "bob")]
    web, app = [(await acme.post("/v1/projects", {"name": name}))["project_id"] for name in ("web", "app")]
    scopes = [{"customer_id": ann}, {"customer_id": bob}, {"project_id": web}, {"project_id": app}, {}, {}]
    keys = [await acme.new_key(**scope) for scope in scopes]
    for key in acme, await world.tenant("other"), *keys:
        assert [await reused_in(world, key, [chat("shared")]) for _ in range(2)] == [[False], [True]]

    await run(world, keys[0], [chat("ann's")])
    await run(world, keys[2], [chat("web's")])
    both = [chat("ann's"), chat("web's")]
    assert await reused_in(world, acme, both, customer_id=bob) == [False, False]
    assert await reused_in(world, acme, both, customer_id=ann) == [True, False]
    assert await reused_in(world, acme, both) == [False, True]
    assert await reused_in(world, acme, both, project_id=app) == [False, False]


async def test_a_reused_answer_outlives_its_source_and_can_be_reused_in_turn(world, acme):
    first = await run(world, acme, chats(2))
    second = await acme.submit(chats(2), reuse=True)
    await acme.delete(f"{first.path}/content")
    await world.finish(second)
    assert [answer(result) for result in await second.results()] == [answer_to(f"question {n}") for n in range(2)]
    await world.wait(20 * DAY)
    assert await reused_in(world, acme, chats(1)) == [True]
    world.clock.now += 11 * DAY  # the second has lapsed, though no worker has erased it yet
    assert await reused_in(world, acme, chats(2)) == [True, False]
    assert not stored_files(world, second)


async def test_an_answer_erased_after_the_estimate_is_held_and_paid_for(world, acme):
    first = await run(world, acme, chats(2))
    job = await acme.draft(chats(2), reuse=True)
    assert (await job.do("estimate"))["reused_items"] == 2
    await acme.delete(f"{first.path}/content")
    assert (await job.do("submit"))["cost"]["held"] == (await first.get())["cost"]["reserved"]
    assert (await world.finish(job))["reused_items"] == 0 and await job.cost() == await first.cost()


async def test_an_answer_erased_while_it_is_being_copied_is_held_and_paid_for(world, acme, monkeypatch):
    gone, _ = await run(world, acme, [chat("a")]), await run(world, acme, [chat("b")])
    read = world.gate.blobs.read

    async def erase_first(folder, spans):
        if gone.id in folder:
            await acme.delete(f"{gone.path}/content")
        return await read(folder, spans)

    monkeypatch.setattr(world.gate.blobs, "read", erase_first)
    job = await run(world, acme, [chat("a"), chat("b")], reuse=True)
    assert [(answer(r), r["reused"]) for r in await job.results()] == [(answer_to("a"), False), (answer_to("b"), True)]
    assert await job.cost("reserved") == await gone.cost("reserved")


async def test_a_refused_submit_keeps_no_copies_and_can_be_made_again(world, acme):
    first = await run(world, acme, chats(2))
    assert (await acme.try_submit(chats(3), reuse=True, max_cost="0")).status == 402
    job = await acme.draft(chats(3), reuse=True, max_cost="0")
    assert (await acme.call("POST", f"{job.path}/submit")).status == 402
    await world.work()
    assert stored_files(world, first) and not stored_files(world, job)
    await acme.delete(f"{job.path}/items/{(await job.items())[2]['item_id']}")
    await job.do("submit")
    assert (await world.finish(job))["reused_items"] == 2


async def test_new_items_are_split_and_retried_around_the_reused(world, acme):
    await world.start(providers={"openai": {"max_batch_items": 2}})
    items = [chat(f"q{n} [sandbox: error=500 times=1]" if n % 4 == 1 else f"q{n}") for n in range(11)]
    await run(world, acme, items[::2])
    results = await (await run(world, acme, items, reuse=True)).results()
    assert [(r["reused"], r["attempt"]) for r in results] == [(n % 2 == 0, 1 + (n % 4 == 1)) for n in range(11)]
    assert [answer(result) for result in results] == [answer_to(item["custom_id"]) for item in items]


async def test_a_cancel_keeps_the_reused_answers_and_a_retry_reuses_too(world, acme):
    await run(world, acme, chats(1))
    job = await acme.submit(chats(3), reuse=True)
    await job.do("cancel")
    await world.finish(job)
    assert await job.counts() == {"completed": 1, "cancelled": 2}
    await run(world, acme, chats(2))
    await world.finish(await job.retry())
    assert [result["reused"] for result in await job.results(include_retries="true")] == [True, True, False]


@pytest.mark.parametrize("stricter", ["first", "second"])
async def test_metadata_storage_neither_gives_nor_takes_answers(world, acme, stricter):
    await run(world, acme, chats(1), storage="metadata" if stricter == "first" else "full")
    assert await reused_in(world, acme, chats(1), storage="metadata" if stricter == "second" else "full") == [False]
