"""The demo, and the commands that manage jobs, tenants and keys."""

import json

from tests.support.client import Job, chats


async def test_the_demo_says_that_it_is_simulated_and_shows_answers_bill_and_audit(shell):
    ended = await shell("demo")
    assert ended.status == 0
    assert all(words in ended.out for words in ("simulated", "Answers", "Sum of items", "Audit ok"))
    assert list(shell.folder.iterdir()) == []


async def test_jobs_are_listed_followed_read_cancelled_and_erased(shell, remote):
    done = await remote.acme.submit(chats(2))
    assert (await shell("jobs", "watch", done.id)).status == 0
    assert [
        json.loads(line) for line in (await shell("jobs", "results", done.id)).out.splitlines()
    ] == await done.results()
    assert (await shell("jobs", "usage", done.id)).out.count("question") == 2
    assert (await shell("jobs", "erase", done.id, "--yes", "--json")).json["content_erased"]

    remote.sandbox.anthropic.fault("create", "queue_full", times=None)
    stopped = await remote.acme.submit(chats(2), model="anthropic")
    assert (await shell("jobs", "cancel", stopped.id, "--json")).json["cancel_requested_at"]
    assert (await shell("jobs", "watch", stopped.id)).status == 3
    retried = Job(remote.acme, (await shell("jobs", "retry", stopped.id, "--json")).json["job_id"])
    listed = (await shell("jobs", "list")).out
    assert all(job.id in listed for job in (done, stopped, retried))
    unknown = await shell("jobs", "show", "job_0")
    assert (unknown.status, unknown.out) == (1, "") and "no such job" in unknown.err


async def test_the_operator_makes_a_tenant_and_moves_its_money(shell, remote):
    made = (await shell("tenants", "create", "shop", "--models", "openai, gemini", "--json")).json
    await shell("tenants", "credit", "shop", "10", "--reference", "invoice 17")
    await shell("tenants", "adjust", "shop", "--", "-0.5")
    assert await remote.client(made["api_key"]).money() == (9.5, 0)
    changed = (await shell("tenants", "update", "shop", "--credit-limit", "none", "--suspend", "--json")).json
    assert (changed["credit_limit"], changed["suspended"], changed["models"]) == (None, True, ["openai", "gemini"])
    assert "9.5000000000" in (await shell("tenants", "list")).out


async def test_an_owner_manages_customers_and_keys(shell, remote):
    customer = (await shell("customers", "create", "shop", "--markup-percent", "20", "--json")).json
    key = (
        await shell("keys", "create", "ci", "--customer-id", customer["customer_id"], "--spend-limit", "5", "--json")
    ).json
    assert (customer["markup_percent"], key["spend_limit"]) == ("20", "5.0000000000")
    assert (await shell("keys", "update", key["key_id"], "--spend-limit", "none", "--json")).json["spend_limit"] is None
    await shell("keys", "revoke", key["key_id"])
    assert (await remote.client(key["api_key"]).call("GET", "/v1/account")).status == 401
    assert key["key_id"] in (await shell("keys", "list")).out


async def test_a_mistyped_option_exits_with_1_like_any_other_failure(shell):
    ended = await shell("run", "in.jsonl", "--max-cost", "$5")
    assert ended.status == 1 and "give an amount in USD" in ended.err
