"""Whatever is done, and whenever it is asked, every report, export and statement equals the ledger."""

import asyncio
import tempfile
from collections import Counter
from decimal import Decimal
from pathlib import Path

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from modelgate.clock import DAY
from modelgate.jobs.tallies import split
from tests.support.client import total
from tests.support.reports import ask, new_customer, table, usage, using
from tests.support.world import KINDS, open_world

MONTHS = ("2027-01", "2027-02", "2027-03")

item = st.tuples(
    st.sampled_from(KINDS),
    st.integers(1, 999),
    st.integers(1, 400),
    st.sampled_from(["", "", "error=400", "error=500 times=1", "blocked", "no_usage"]),
)
step = st.tuples(
    st.sampled_from(["job", "job", "lossy job", "cancelled job", "live", "async"]),
    st.integers(0, 2),
    st.lists(item, min_size=2, max_size=4),
    st.sampled_from([0, 60, DAY / 2]),
)


@given(st.integers(0, 10**18), st.dictionaries(st.text(), st.integers(0, 10**15), min_size=1))
@settings(derandomize=True)
def test_a_split_loses_no_unit(amount, weights):
    parts = split(amount, weights)
    assert sum(parts.values()) == amount and min(parts.values()) >= 0


@given(st.sampled_from(["charge", "absorb"]), st.lists(step, min_size=5, max_size=8))
@settings(derandomize=True, deadline=None, max_examples=5, phases=[Phase.generate])
def test_reports_exports_and_statements_equal_the_ledger(overage_policy, steps):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(play(Path(folder), overage_policy, steps))


async def play(folder, overage_policy, steps):
    async with open_world(folder) as world:
        owner = await world.tenant(markup_percent="7.333333", overage_policy=overage_policy)
        _, customer = await new_customer(owner, "11.111111")
        clients = [owner, customer, await owner.new_key()]
        world.clock.now += 25 * DAY  # noon on the month's last day
        world.sandbox.anthropic.batch_seconds = DAY * 0.75
        for number, (action, who, items, pause) in enumerate(steps):
            lines = [using(f"{number}-{index}", *rest, model=model) for index, (model, *rest) in enumerate(items)]
            if action.endswith("job"):
                job = await clients[who].submit(lines, model=None)
                if action == "lossy job":
                    world.sandbox.providers[items[0][0]].fault("download", "omit")
                await world.work()
                if action == "cancelled job":
                    await job.client.call("POST", f"{job.path}/cancel")  # it may have ended
            else:
                await ask(clients[who], lines[0], later=action == "async")
            if number == len(steps) // 2:
                await compare_all(world, owner, customer)
            await world.wait(pause)
        for _ in range(3):
            await world.wait(DAY / 2)
        await compare_all(world, owner, customer)


async def compare_all(world, owner, customer):
    for client in owner, customer:
        await compare(client)
    providers = (await world.admin.get("/v1/admin/usage/providers"))["total"]
    assert Decimal(providers["losses"]) == total(await world.losses(), "amount")
    await world.assert_audit_is_clean()


async def compare(client):
    entries = await client.all("/v1/ledger", limit=1000)
    charges = [entry for entry in entries if entry["kind"].endswith(".settled")]
    by_work = Counter()
    for entry in charges:
        by_work[entry["job_id"], entry["key_id"]] += Decimal(entry["amount"])
    rows = await usage(client, "job", "key")
    assert +Counter({group: Decimal(row["cost"]["settled"]) for group, row in rows.items()}) == +by_work
    costs = [row["cost"] for row in (await usage(client, "model", "provider", "day", "kind", "project")).values()]
    assert (total(costs, "settled"), total(costs, "held")) == (by_work.total(), (await client.money())[1])
    assert all(Decimal(cost["held"]) >= 0 for cost in costs)
    assert total(await table(client, "/v1/usage/export", by="job")) == by_work.total()
    assert total(await table(client, "/v1/usage/export", by="item", format="jsonl")) == by_work.total()
    focus = [await table(client, "/v1/usage/export", by=by, format="focus") for by in ("job", "item")]
    for month in MONTHS[:2]:
        statement = await client.get(f"/v1/statements/{month}")
        for name, until in ("opening_balance", month), ("closing_balance", MONTHS[MONTHS.index(month) + 1]):
            assert Decimal(statement[name]) == total([e for e in entries if e["created_at"] < until], "balance_change")
        charged = total([entry for entry in charges if entry["created_at"].startswith(month)], "amount")
        assert Decimal(statement["charges"]) == charged
        for rows in focus:
            assert total([row for row in rows if row["BillingPeriodStart"].startswith(month)], "BilledCost") == charged
        used = total([row["cost"] for day, row in (await usage(client, "day")).items() if month in day], "settled")
        moved = Decimal(statement["charged_in_later_months"]) - Decimal(statement["charged_for_earlier_work"])
        assert used == charged + moved
