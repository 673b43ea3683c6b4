"""What holds on every page: text stays text, it fits a phone, and the keyboard is enough."""

import pytest
from playwright.async_api import expect

from tests.support.client import chat, chats

HOSTILE = "\"'><img src=x onerror=alert(1)><b class=planted>" + "W" * 60


async def test_hostile_names_ids_prompts_and_answers_stay_text_and_fit_a_phone(console, world, acme):
    places = {}
    for kind in "group", "project", "customer":
        places[f"{kind}_id"] = (await acme.post(f"/v1/{kind}s", {"name": HOSTILE}))[f"{kind}_id"]
    key = await acme.new_key(name=HOSTILE, **places)
    await world.admin.post("/v1/admin/tenants/acme/credits", {"amount": "1", "reference": HOSTILE})
    # The sandbox answers with the one value that a schema allows.
    schema = {"type": "object", "properties": {"say": {"enum": [HOSTILE]}}, "required": ["say"]}
    item = chat(HOSTILE, response_format={"type": "json_schema", "json_schema": {"name": "say", "schema": schema}})
    job = await key.submit([item], metadata={"name": HOSTILE, HOSTILE: {"href": HOSTILE}})
    asked = await key.call(
        "POST", "/v1/chat/completions", {"model": "openai", **item["request"]}, {"Prefer": "respond-async"}
    )
    await world.finish(job)

    async def check(where):
        await expect(where).to_contain_text("<b class=planted>")
        await expect(console.page.locator(".planted, main img, dialog img")).to_have_count(0)
        assert await console.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), console.page.url

    await console.sign_in(acme)
    await console.page.set_viewport_size({"width": 375, "height": 700})
    pages = {"/": "Overview", "/jobs": "Jobs", "/jobs/new": "New job", "/usage?by=key": "Usage", "/ledger": "Ledger"}
    pages |= {f"/{kind}": kind.title() for kind in ("keys", "groups", "projects", "customers")}
    for route, title in {**pages, "/statement": "Statement for January 2027", f"/jobs/{job.id}": HOSTILE}.items():
        await console.visit(route, title)
        await check(console.main)
    await console.press(HOSTILE)
    await check(console.dialog.get_by_label("Answer"))
    await console.visit("/profile", "Callbacks and async results")
    await console.press(asked.json["request_id"])
    await check(console.dialog.locator("details", has_text="The request"))

    with pytest.raises(Exception, match="TrustedHTML"):
        await console.page.evaluate("document.body.innerHTML = '<b>markup</b>'")


async def test_a_job_is_opened_and_cancelled_by_keyboard_while_it_moves(console, world, acme):
    async def tab_to(target):
        for _ in range(40):
            await console.page.keyboard.press("Tab")
            if await target.evaluate("target => target === document.activeElement"):
                return
        raise AssertionError("Tab does not reach it")

    world.sandbox.openai.batch_seconds = None
    job = await acme.submit(chats(2))
    await console.sign_in(acme)
    await tab_to(console.main.get_by_role("link", name=job.id))
    await console.page.keyboard.press("Enter")
    await console.shows(job.id)
    cancel = console.main.get_by_role("button", name="Cancel job")
    await tab_to(cancel)
    await world.work()
    await expect(console.card("Timeline")).to_contain_text("Running")
    await expect(cancel).to_be_focused()
    await console.page.keyboard.press("Enter")
    await tab_to(console.dialog.get_by_role("button", name="Cancel job"))
    await console.page.keyboard.press("Enter")
    await expect(console.card("Timeline")).to_contain_text("Cancel requested")


async def test_money_is_rounded_but_never_to_nothing_and_an_answer_is_shown_without_its_reasoning(console, world):
    await console.page.goto(world.url)
    shown = {
        "0.0000000000": "$0.00",
        "0.0000000001": "$0.0000000001",
        "0.0000540000": "$0.000054",
        "0.1234000000": "$0.12",
        "0.0777000000": "$0.078",
        "0.5000000000": "$0.50",
        "0.9999000000": "$1.00",
        "-1.0050000000": "-$1.01",
        "922337203.6849999999": "$922,337,203.68",
    }
    script = "async amounts => amounts.map((await import('/console/static/lib/format.js')).rounded)"
    assert await console.page.evaluate(script, list(shown)) == list(shown.values())

    thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hmm."}]}
    responses = [
        {"candidates": [{"content": {"parts": [{"text": "Hmm.", "thought": True}, {"text": "Yes"}]}}]},
        {"output": [thought, {"type": "message", "content": [{"type": "output_text", "text": "Yes"}]}]},
        {"choices": [{"message": {"content": [{"type": "text", "text": "Yes"}]}}]},
    ]
    script = """async all => all.map((await import('/console/static/pages/jobs/items.js')).responseParts)
                                .map(([answer]) => answer.textContent)"""
    assert await console.page.evaluate(script, responses) == ["Yes"] * 3
