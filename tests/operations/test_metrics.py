"""What Prometheus is shown."""

import pytest

from tests.operations.helpers import node, on_sqlite, scrape
from tests.support.client import chats


def having(samples, name):
    return {key[1:]: value for key, value in samples.items() if key[0] == name and value}


@on_sqlite
async def test_metrics_need_the_admin_token(world, acme):
    assert (await world.client("wrong").call("GET", "/metrics")).status == 401
    assert (await acme.call("GET", "/metrics")).status == 403
    assert (await world.admin.succeed("GET", "/metrics")).headers["Content-Type"].startswith("text/plain")


@on_sqlite
async def test_calls_are_counted_by_route_and_never_under_a_callers_own_text(world, acme):
    await (await acme.draft()).get()
    for number in range(3):
        await acme.call("GET", f"/v1/jobs/invented-{number}")
        await acme.call("GET", f"/invented-{number}")
    await acme.call("PROPFIND", "/invented")

    samples = await scrape(world.admin)
    assert samples["call_seconds_count", "GET", "/v1/jobs/{job_id}", "200"] == 1
    assert samples["call_seconds_sum", "GET", "/v1/jobs/{job_id}", "200"] > 0
    assert samples["call_seconds_count", "GET", "/v1/jobs/{job_id}", "404"] == 3
    assert samples["call_seconds_count", "GET", "unmatched", "404"] == 3
    assert samples["call_seconds_count", "OTHER", "unmatched", "404"] == 1
    assert "invented" not in str(samples)


@on_sqlite
async def test_each_gateway_in_a_process_counts_its_own_calls(world, acme):
    await acme.money()
    async with node(world, "api") as other:
        assert having(await scrape(other), "call_seconds_count") == {}
    assert (await scrape(world.admin))["call_seconds_count", "GET", "/v1/account", "200"] == 1


@on_sqlite
async def test_provider_calls_and_steps_are_counted_by_result(world, acme, provider):
    provider.fault("create", "drop_reply")
    provider.fault("poll", "error", status=503)
    await world.finish(await acme.submit(chats(3), model=provider.kind))

    samples = await scrape(world.admin)
    calls = having(samples, "provider_calls_total")
    assert calls[provider.kind, "no_reply"] == calls[provider.kind, "503"] == 1
    assert sum(calls.values()) == len(provider.calls)
    assert having(samples, "step_seconds_count").keys() == {("batch", "ok"), ("job", "ok")}


async def test_gauges_follow_a_job_from_the_queue_to_its_end(world, acme):
    job = await acme.submit(chats(3))
    world.clock.now += 42
    queued = await scrape(world.admin)
    assert having(queued, "open_jobs") == {("queued",): 1}
    assert having(queued, "open_batches") == {("waiting", "none"): 1}
    assert having(queued, "task_lateness_seconds") == {("batch",): 42}
    assert queued["held_usd",] == pytest.approx(float(await job.cost("held"))) != 0
    assert queued["database_up",] == 1

    world.sandbox.openai.fault("create", "no_credit")
    await world.work()
    waiting = await scrape(world.admin)
    assert having(waiting, "open_batches") == {("waiting", "provider_account"): 1}
    assert having(waiting, "alerts") == {("provider_account",): 1}

    await world.finish(job)
    await world.wait(3600)
    ended = await scrape(world.admin)
    for name in "open_jobs", "open_batches", "task_lateness_seconds", "held_usd", "alerts":
        assert having(ended, name) == {}
