import asyncio
from decimal import Decimal

import pytest

from modelgate.callbacks.recipients import TENANT_EVENTS
from modelgate.callbacks.thresholds import THRESHOLD_TASK, check_thresholds
from modelgate.clock import DAY
from modelgate.store.tasks import LeaseLost
from tests.callbacks.receivers import deliver
from tests.support.client import chats

ALERTS = [kind for kind in TENANT_EVENTS if not kind.endswith(".completed")]


async def alerts(world, receiver, after=60):
    await deliver(world, after)
    return receiver.take()


async def adjust(world, amount):
    await world.admin.post("/v1/admin/tenants/acme/adjustments", {"amount": amount})


async def spend(world, client, **options):
    """Returns the cost."""
    return Decimal((await world.finish(await client.submit(chats(1), **options)))["cost"]["settled"])


async def test_a_low_balance_fires_once_and_is_armed_again_by_a_top_up(world, acme, receiver):
    await receiver.subscribe(acme, balance_threshold="20")
    low = [("account.balance_low", {"balance": "19.0000000000", "threshold": "20.0000000000", "currency": "USD"})]
    for change, expected in ("-80", []), ("-1", low), ("-1", []), ("2", []), ("-1", low):
        await adjust(world, change)
        assert await alerts(world, receiver) == expected


async def test_holds_that_take_the_available_money_under_the_threshold_fire_their_own_alert(world, acme, receiver):
    await receiver.subscribe(acme, balance_threshold="100", events=ALERTS)
    job = await acme.submit(chats(1))
    available = (await acme.get("/v1/account"))["available"]
    await world.worker.run_now(THRESHOLD_TASK, "")
    await world.finish(job)
    assert [event for event in await alerts(world, receiver) if event[0] != "account.balance_low"] == [
        ("account.available_low", {"available": available, "threshold": "100.0000000000", "currency": "USD"})
    ]


@pytest.mark.parametrize("kind", ["key", "group", "project", "customer"])
async def test_a_scope_fires_at_its_share_of_its_limit(world, acme, receiver, kind):
    await receiver.subscribe(acme, events=ALERTS)
    scope = await acme.post(f"/v1/{kind}s", {"name": "ci", "threshold_percent": 50})
    identity = {f"{kind}_id": scope[f"{kind}_id"]}
    key = world.client(scope["api_key"]) if kind == "key" else await acme.new_key(**identity)
    cost = await spend(world, key)
    data = {"usage": f"{cost:f}", "spend_limit": f"{2 * cost:f}", "threshold_percent": 50, "currency": "USD"}
    reached = [(f"{kind}.spend_limit_threshold_reached", {**identity, f"{kind}_name": "ci", **data})]

    just_over = 2 * cost + Decimal("1e-10")
    for limit, expected in (
        (just_over, []),
        (2 * cost, reached),
        (2 * cost, []),
        (Decimal(922_000_000), []),
        (2 * cost, reached),
    ):
        await acme.patch(f"/v1/{kind}s/{scope[f'{kind}_id']}", spend_limit=f"{limit:f}")
        assert await alerts(world, receiver) == expected


async def test_a_new_period_fires_again_even_if_no_check_saw_the_usage_fall(world, acme, receiver):
    await world.start(callbacks={"allow_hosts": ["127.0.0.1"], "threshold_seconds": 100 * DAY})
    await receiver.subscribe(acme, events=ALERTS)
    key = await acme.new_key(spend_limit="0.001", spend_period="day", threshold_percent=1)
    for _ in range(2):
        cost = await spend(world, key)
        await world.worker.run_now(THRESHOLD_TASK, "")
        assert [Decimal(data["usage"]) for _, data in await alerts(world, receiver, after=DAY)] == [cost]


async def test_a_customer_is_alerted_to_its_own_limit_and_never_to_its_partners_money(world, acme, receiver):
    limits = {"spend_limit": "0.002", "threshold_percent": 1}
    customer = await acme.post("/v1/customers", {"name": "c", "markup_percent": "100", **limits})
    project = await acme.post("/v1/projects", {"name": "p", **limits})
    key = await acme.new_key(customer_id=customer["customer_id"], project_id=project["project_id"], **limits)
    await receiver.subscribe(key, events=ALERTS, balance_threshold="1000")
    cost = await spend(world, key)

    assert [(kind, Decimal(data.get("usage") or data["balance"])) for kind, data in await alerts(world, receiver)] == [
        ("account.balance_low", Decimal("0.002") - cost),
        ("customer.spend_limit_threshold_reached", cost),
        ("key.spend_limit_threshold_reached", cost),
    ]


async def test_two_workers_fire_one_alert(world, acme, receiver):
    await receiver.subscribe(acme, balance_threshold="200")
    gate = world.gate
    stalled = await gate.db.write(gate.queue.claim, THRESHOLD_TASK, "")
    world.clock.now += 60
    current = await gate.db.write(gate.queue.claim, THRESHOLD_TASK, "")
    with pytest.raises(LeaseLost):
        await check_thresholds(gate, stalled)
    await asyncio.gather(check_thresholds(gate, current), world.worker.run_now(THRESHOLD_TASK, ""))
    assert [kind for kind, _ in await alerts(world, receiver)] == ["account.balance_low"]
