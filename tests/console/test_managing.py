"""Keys, callbacks, async requests and the operator's pages."""

import time

from aiohttp import web
from playwright.async_api import expect
from standardwebhooks import Webhook

from modelgate.callbacks.courier import delivering
from modelgate.sandbox import answer_to
from tests.support.client import chat, chats


async def test_the_operator_makes_a_tenant_moves_its_money_and_writes_off_a_batch(console, world):
    await console.sign_in(world.admin)
    await console.open("Tenants")
    await console.press("New tenant")
    await console.confirm("Create tenant", {"Id": "acme"})
    acme = world.client(await console.take_secret())
    await console.follow("acme")
    for action, amount, balance in (
        ("Add credit", "50", "$50.00"),
        ("Refund", "2", "$52.00"),
        ("Adjust", "-1.5", "$50.50"),
    ):
        await console.press(action)
        await console.confirm(action, {"Amount (USD)": amount, "Reference": f"ticket {amount}"})
        await expect(console.figure("Balance")).to_have_text(balance)
    await expect(console.row("ticket 2")).to_contain_text("Refund")
    await console.press("Edit")
    await console.confirm("Save", {"Markup (%)": "15"})
    await expect(console.figure("Markup")).to_have_text("15%")

    await console.open("Models")
    await console.fill({"Find a model": "openai"})
    await expect(console.row("configured").get_by_role("cell")).to_contain_text(["gpt-4o-mini", "$2.00", "$8.00"])

    world.sandbox.openai.batch_seconds = None
    job = await acme.submit(chats(3))
    await world.work()
    await console.open("Jobs")
    await console.follow(job.id)
    await console.press("Batch 1")
    await expect(console.dialog).to_contain_text(world.sandbox.openai.batches[0].id)
    await console.page.keyboard.press("Escape")
    await console.press("Write off")
    await console.confirm("Write off", {"Reason": "The provider confirmed the loss"})
    await world.finish(job)
    await expect(console.card("Recorded actions")).to_contain_text("The provider confirmed the loss")
    await expect(console.card("Errors by class")).to_contain_text("Lost")

    world.sandbox.openai.fault("create", "no_credit")
    await acme.submit(chats(1))
    await world.work()
    await console.open("Alerts")
    await expect(console.row("Provider account")).to_contain_text("openai")
    await console.open("Audit")
    await expect(console.main).to_contain_text("The books add up")


async def test_an_owner_limits_rotates_and_revokes_a_key(console, world, acme):
    await console.sign_in(acme)
    for kind in "group", "project":
        await console.open(f"{kind.title()}s")
        await console.press(f"New {kind}")
        await console.confirm(f"Create {kind}", {"Name": f"Our {kind}"})
    await console.open("Keys")
    await console.press("New key")
    limits = {"Spend limit (USD)": "5", "Limit period": "A week", "Allowed models": "openai, gemini"}
    await console.confirm("Create key", {"Name": "nightly", "Group": "Our group", "Project": "Our project", **limits})
    first = world.client(await console.take_secret())
    row = console.row("nightly")
    await expect(row.get_by_role("cell")).to_contain_text(["Our project", "$0.00 of $5.00 a week", "openai, gemini"])

    await console.press("Rotate", row)
    await console.confirm("Rotate key")
    second = world.client(await console.take_secret())
    assert [(await key.call("GET", "/v1/account")).status for key in (first, second)] == [401, 200]
    await console.press("Revoke", row)
    await console.confirm("Revoke key")
    await expect(row).to_contain_text("Revoked")
    assert (await second.call("GET", "/v1/account")).status == 401


async def test_a_callback_is_set_tested_and_replayed(console, world, acme, other_server):
    received = []

    async def accept(request):
        received.append((await request.read(), dict(request.headers)))
        return web.Response(status=204)

    world.clock.now = time.time()  # which the verifier holds a signature's time against
    await world.start(callbacks={"allow_hosts": ["127.0.0.1"]})
    async with other_server(accept) as receiver, delivering(world.gate):
        await console.sign_in(acme)
        await console.open("Callbacks and async results")
        await console.fill({"URL": receiver, "Balance threshold (USD)": "20"})
        await console.press("Save callback")
        secret = await console.take_secret()
        every_event = (await acme.get("/v1/callback"))["events"]
        await expect(console.card("Callback").get_by_role("checkbox")).to_have_count(len(every_event))

        await console.press("Send a test event")
        await expect(console.row("callback.test")).to_contain_text("HTTP 204")
        await console.press("Replay")
        await expect(console.row("callback.test")).to_contain_text("2 attempts")
        assert [Webhook(secret).verify(*delivery)["event"] for delivery in received] == ["callback.test"] * 2

        await console.fill({"A job ends": False})
        await console.press("Save callback")
        await expect(console.page.get_by_role("status")).to_contain_text("Saved.")
        saved = await acme.get("/v1/callback")
        assert set(every_event) - set(saved["events"]) == {"batch.completed"}
        assert saved["balance_threshold"] == "20.0000000000"
        await console.press("Rotate secret")
        await console.confirm("Rotate secret")
        assert await console.take_secret() not in ("", secret)


async def test_a_plain_key_reads_and_cancels_its_async_requests(console, world, acme):
    async def ask(key, prompt):
        body = {"model": "openai", **chat(prompt)["request"]}
        return (await key.call("POST", "/v1/chat/completions", body, {"Prefer": "respond-async"})).json["request_id"]

    key = await acme.new_key()
    answered = await ask(key, "Hello")
    await world.work()
    waiting, _ = await ask(key, "Later"), await ask(acme, "Another key's")
    await console.sign_in(key)
    await expect(console.menu.get_by_role("link")).to_have_text(
        ["Overview", "Jobs", "Models", "Usage", "Ledger", "Async results"]
    )
    await console.open("Async results")
    await expect(console.main.locator("tbody tr")).to_have_count(2)
    await console.press("Cancel", console.row(waiting))
    await console.confirm("Cancel request")
    await expect(console.row(waiting)).to_contain_text("Cancelled")
    await console.press(answered)
    await expect(console.dialog.get_by_label("Answer")).to_have_text(answer_to("Hello"))
