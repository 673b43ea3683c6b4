"""Holds, limits and bills. Test models cost 1 USD a million in, 0.1 cached and 4 out."""

import asyncio
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import update

from modelgate.accounts.tables import scopes, tenants
from modelgate.clock import DAY
from modelgate.jobs.tables import jobs, outcomes
from modelgate.money import MAX_MONEY, divide, format_money, parse_money
from tests.support.client import chat, chats, total

# Holds a little over 0.044 USD.
DEAR = [chat("a dear one", max_tokens=10_000)]


def using(name, input_tokens, output_tokens, **fields):
    return chat(f"{name} [sandbox: input_tokens={input_tokens} output_tokens={output_tokens}]", **fields)


@settings(derandomize=True)
@given(st.integers(-MAX_MONEY, MAX_MONEY), st.integers(1, 10**9))
def test_money_is_exact_as_text_and_rounds_half_to_even(amount, divisor):
    assert parse_money(format_money(amount)) == amount
    assert divide(amount, divisor) == round(Decimal(amount) / divisor)
    assert divide(2 * amount + 1, 2) % 2 == 0


async def test_cached_tokens_cost_the_same_in_every_dialect(world, acme, provider):
    """B6"""
    job = await acme.submit([chat("x [sandbox: input_tokens=1000 cached=800 output_tokens=0]")], model=provider.kind)
    await world.finish(job)
    [result] = await job.results()
    assert result["usage"] == {"input": 200, "cache_read": 800, "cache_write": 0, "output": 0, "reasoning": 0}
    assert result["cost"] == "0.0002800000"


async def test_the_long_context_tier_is_chosen_for_each_item(world, acme):
    """B6"""
    job = await acme.submit([using("short", 100_000, 0), using("long", 100_001, 0)], model="claude-haiku-5-5")
    await world.finish(job)
    assert [result["cost"] for result in await job.results()] == ["0.0050000000", "0.0250002500"]


async def test_thoughts_are_billed_as_output(world, acme):
    """B5"""
    job = await acme.submit([chat("x [sandbox: output_tokens=40 thoughts=700]", max_tokens=2000)], model="gemini")
    await world.finish(job)
    [result] = await job.results()
    assert (result["usage"]["output"], result["usage"]["reasoning"]) == (740, 700)


async def test_a_result_with_no_usage_is_delivered_flagged_and_billed_by_estimate(world, acme, provider):
    """B5"""
    job = await acme.submit([chat("x [sandbox: no_usage]")], model=provider.kind)
    await world.finish(job)
    [result] = await job.results()
    assert (result["status"], result["usage_estimated"]) == ("completed", True)
    assert result["usage"]["input"] > 0 and result["usage"]["output"] > 0 and Decimal(result["cost"]) > 0


async def test_no_price_is_refused_and_a_price_of_zero_is_free(world):
    """B7"""
    free = {"provider": "openai", "model": "homemade", "price": {"input": "0", "output": "0"}}
    await world.start(models={"unpriced": {"provider": "openai", "model": "homemade"}, "free": free})
    penniless = await world.tenant(credit=None)
    assert (await penniless.try_submit(chats(1), model="unpriced")).json["error"] == "model_not_priced"
    ended = await world.finish(await penniless.submit(chats(30, max_tokens=None), model="free"))
    assert (ended["status"], ended["cost"]["settled"]) == ("completed", "0.0000000000")


async def test_prices_and_markup_are_frozen_at_submit(world):
    """B7"""
    tenant = await world.tenant(markup_percent="12.5")
    job = await tenant.submit([using("x", 1000, 100)])
    await world.admin.patch("/v1/admin/tenants/acme", markup_percent="100")
    await world.start(models={"openai": {"batch_price": {"input": "50", "output": "50"}}})
    assert (await world.finish(job))["cost"]["settled"] == "0.0015750000"


async def test_the_hold_counts_answers_images_and_the_expected_output(world, acme):
    """F4"""

    async def estimate(item):
        return Decimal((await (await acme.draft([item])).do("estimate"))["cost"]["estimated"]) * 10**6

    def picture(url):
        return chat("x", messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}])

    plain = await estimate(chat("x"))
    assert await estimate(chat("x", n=40)) == plain + 39 * 100 * 4
    assert await estimate(chat("x", max_tokens=None)) == plain + (1024 - 100) * 4
    for url in "data:image/png;base64," + "A" * 2_000_000, "https://example.com/a.png":
        assert 80 < await estimate(picture(url)) - plain < 50_000


async def test_jobs_submitted_together_cannot_hold_more_than_there_is(world):
    """B3"""
    tenant = await world.tenant(credit="0.15")
    replies = await asyncio.gather(*(tenant.try_submit(DEAR) for _ in range(20)))
    assert sorted(reply.status for reply in replies) == [200] * 3 + [402] * 17
    assert len(await tenant.all("/v1/jobs")) == 3


async def test_a_refused_submit_names_the_amounts_and_leaves_the_draft(world):
    """B4"""
    tenant = await world.tenant(credit="0.05")
    first, second = await tenant.submit(DEAR), await tenant.draft(DEAR)
    assert (await second.do("estimate"))["quote"]["affordable"] is False
    refused = await tenant.call("POST", f"{second.path}/submit")
    hold = (await first.get())["cost"]["held"]
    assert refused.status == 402
    assert [refused.json[name] for name in ("limit", "held", "needed")] == ["account", hold, hold]
    assert await second.state() == ("draft", None)

    await world.admin.patch("/v1/admin/tenants/acme", credit_limit="1")
    assert (await second.do("submit"))["status"] == "queued"


@pytest.mark.parametrize("kind", ["key", "group", "project", "customer"])
async def test_every_kind_of_scope_limits_holds_and_spend(world, acme, kind):
    if kind == "key":
        key = await acme.new_key(spend_limit="0.05")
        scope_id = key.key_id
    else:
        scope_id = (await acme.post(f"/v1/{kind}s", {"name": "x", "spend_limit": "0.05"}))[f"{kind}_id"]
        key = await acme.new_key(**{f"{kind}_id": scope_id})
    job = await key.submit([using("x", 0, 2500, max_tokens=10_000)])
    assert (await key.try_submit(DEAR)).json["limit"] == kind
    await world.finish(job)
    scope = await acme.get(f"/v1/{kind}s/{scope_id}")
    assert (scope["spent"], scope["held"]) == ("0.0100000000", "0.0000000000")
    assert (await key.try_submit(DEAR)).json["spent"] == "0.0100000000"


@pytest.mark.parametrize(("period", "days"), [("day", 1), ("week", 5), ("month", 26)])
async def test_spend_belongs_to_the_calendar_period_of_its_submit(world, acme, period, days):
    key = await acme.new_key(spend_limit="0.05", spend_period=period)
    await world.finish(await key.submit([using("x", 0, 2500, max_tokens=10_000)]))
    world.clock.now = (world.clock.now // DAY + days) * DAY - 1
    assert (await key.try_submit(DEAR)).status == 402
    await key.submit([using("ends in the next period", 0, 5000, max_tokens=5000)])
    await world.wait(1)
    assert (await acme.get(f"/v1/keys/{key.key_id}"))["spent"] == "0.0000000000"
    assert (await key.try_submit(DEAR)).status == 200


async def test_overage_is_charged_and_nothing_more_goes_until_the_rest_can_be_held(world):
    await world.start(providers={"openai": {"max_batch_items": 1}})
    tenant = await world.tenant(credit="0.01")
    job = await tenant.submit([using(name, 100_000, 0) for name in "abc"], model="openai")
    world.sandbox.openai.fault("create", "error", status=429, times=2, after=1)
    await world.work()
    await world.wait(300)
    assert await job.state() == ("running", "insufficient_funds")
    assert (await tenant.money())[0] == Decimal("-0.09")
    assert len(world.sandbox.openai.work) == 1

    await world.credit("acme", 1)
    assert (await world.finish(job))["cost"]["settled"] == "0.3000000000"
    [overage] = await tenant.all("/v1/ledger", kind="batch.overage")
    assert Decimal(overage["amount"]) == Decimal("0.3") - await job.cost("reserved")


async def test_uncapped_items_go_only_as_fast_as_the_money_covers_their_worst_case(world):
    tenant = await world.tenant(credit="1")
    job = await tenant.submit([using(n, 0, 16_000, max_tokens=None) for n in range(200)])
    await world.work()
    assert await job.state() == ("running", "insufficient_funds")
    assert len(world.sandbox.openai.work) == 20

    world.sandbox.openai.batch_seconds = None
    await world.credit("acme", 100)
    await world.work()
    assert round(await job.cost("held"), 2) == round(180 * Decimal("0.064") * Decimal("1.1"), 2)
    world.sandbox.openai.batch_seconds = 0
    assert (await world.finish(job))["counts"]["completed"] == 200
    assert await tenant.money() == (101 - 200 * Decimal("0.064"), 0)


async def test_uncapped_items_that_stay_short_all_get_through_on_little_money(world):
    tenant = await world.tenant(credit="1")
    job = await tenant.submit(chats(200, max_tokens=None))
    assert (await world.finish(job))["status"] == "completed"
    assert len(world.sandbox.openai.batches) > 1


async def test_under_absorb_the_tenant_pays_at_most_the_hold(world):
    tenant = await world.tenant(overage_policy="absorb")
    job = await tenant.submit([using("small", 1, 1), using("large", 100_000, 0), using("larger", 200_000, 0)])
    await world.finish(job)
    hold = await job.cost("reserved")
    assert await job.cost() == total(await job.results()) == hold
    assert await tenant.money() == (100 - hold, 0)
    assert total(await world.losses(), "amount") == Decimal("0.300005") - hold
    assert await tenant.all("/v1/ledger", kind="loss") == []


async def test_under_absorb_a_request_with_no_cap_is_held_at_the_models_maximum(world):
    tenant = await world.tenant(overage_policy="absorb")
    uncapped, capped = [await tenant.submit([chat("x", max_tokens=cap)]) for cap in (None, 16_384)]
    assert await uncapped.cost("held") == await capped.cost("held")


async def test_max_cost_refuses_a_dearer_job_and_stops_one_that_becomes_dearer(world, acme):
    refused = await acme.try_submit(DEAR, max_cost="0.04")
    assert (refused.status, refused.json["limit"]) == (402, "max_cost")

    job = await acme.submit([using(n, 0, 10_000, max_tokens=None) for n in range(200)], max_cost="1")
    assert (await world.finish(job))["status"] == "cancelled"
    assert await job.cost() <= 1
    assert set(await job.errors()) == {None, ("cancelled", "max_cost_reached")}

    under_the_same_ceiling = await job.retry()
    assert (await world.finish(under_the_same_ceiling))["status"] == "cancelled"
    assert 0 < await under_the_same_ceiling.cost() <= 1
    assert (await world.finish(await under_the_same_ceiling.retry(max_cost="10")))["status"] == "completed"


async def test_a_customer_sees_only_its_own_price(world):
    partner = await world.tenant(credit="0.06", markup_percent="10")
    made = await partner.post("/v1/customers", {"name": "shop", "markup_percent": "100", "spend_limit": "5"})
    customer = await partner.new_key(customer_id=made["customer_id"])
    job = await customer.submit([using("x", 0, 2500, max_tokens=10_000)])
    assert await job.cost("held") == (await customer.money())[1] == 2 * (await partner.money())[1]
    refused = await customer.try_submit(DEAR)
    assert (refused.status, refused.json["limit"]) == (402, "account") and b"0.0" not in refused.content

    await world.finish(job)
    assert await job.cost() == total(await job.results()) == Decimal("0.022")
    assert total(await customer.all("/v1/ledger"), "balance_change") == Decimal("-0.022")
    assert await customer.money() == (Decimal("4.978"), 0)
    assert await partner.money() == (Decimal("0.049"), 0)
    assert b"0.0110000000,0.0220000000" in (await partner.succeed("GET", f"{job.path}/usage")).content
    assert b"0.011" not in (await customer.succeed("GET", f"{job.path}/usage")).content


async def test_the_operator_corrects_a_balance_with_new_entries(world, acme):
    await world.admin.post("/v1/admin/tenants/acme/refunds", {"amount": "0.1234567891", "reference": "ticket 7"})
    adjusted = await world.admin.post("/v1/admin/tenants/acme/adjustments", {"amount": "-50"})
    assert adjusted["balance"] == "50.1234567891"
    assert [(e["kind"], e["reference"]) for e in await acme.all("/v1/ledger")] == [
        ("credit", None),
        ("refund", "ticket 7"),
        ("adjustment", None),
    ]
    for amount in "0", "-1", "NaN", "ten", "922000000", "1e30", None, True:
        assert (await world.admin.call("POST", "/v1/admin/tenants/acme/credits", {"amount": amount})).status == 400


@pytest.mark.parametrize(
    ("table", "column", "words"),
    [
        (tenants, "balance", "balance is"),
        (tenants, "held", "held is"),
        (scopes, "held", "its open work"),
        (jobs, "settled", "settled is"),
        (jobs, "submitted", "submitted is"),
        (outcomes, "cost", "by its items"),
    ],
)
async def test_the_audit_finds_a_total_that_was_tampered_with(world, acme, table, column, words):
    await world.finish(await acme.submit(chats(2)))

    async def add(amount):
        await world.gate.db.write(lambda conn: conn.execute(update(table).values({column: table.c[column] + amount})))

    await add(1)
    audit = await world.admin.get("/v1/admin/audit")
    assert not audit["ok"] and any(words in problem for problem in audit["problems"])
    await add(-1)
