"""Lost replies, stale pages and long lists."""

import re

from playwright.async_api import expect

from tests.support.client import chat, chats


async def test_money_moves_once_through_lost_replies_and_an_edit_undoes_no_other(console, world, acme):
    async def lose_reply(route):
        await route.fetch(headers=await route.request.all_headers())
        await route.abort()

    async def credit_in_doubt(balance):
        await console.page.route("**/credits", lose_reply, times=1)
        await console.press("Add credit")
        await console.fill({"Amount (USD)": "50"}, console.dialog)
        await console.press("Add credit", console.dialog)
        await expect(console.dialog.get_by_role("alert")).to_contain_text("may have gone through")
        await expect(console.page.locator("dt:text-is('Balance') + dd")).to_have_text(balance)
        await console.press("Close", console.dialog)
        await console.press("Add credit")

    toasts = console.page.get_by_role("status")
    await console.sign_in(world.admin)
    await console.visit("/tenants/acme", "acme")
    await credit_in_doubt("$150.00")
    await console.confirm("Add credit", {"Amount (USD)": "50"})
    await expect(toasts).to_contain_text("not done again")
    assert await acme.money() == (150, 0)

    await credit_in_doubt("$200.00")
    await console.fill({"Amount (USD)": "7"}, console.dialog)
    await console.press("Add credit", console.dialog)
    await expect(console.dialog.get_by_role("alert")).to_contain_text("only if you want both")
    await console.confirm("Add credit")
    await expect(console.figure("Balance")).to_have_text("$207.00")
    await expect(console.main.locator("tbody tr").first).to_contain_text("$7.00")

    async def close_first(route):
        await console.page.keyboard.press("Escape")
        await expect(console.page.locator("dialog")).to_have_count(0)
        await route.continue_()

    await console.page.route("**/adjustments", close_first)
    await console.press("Adjust")
    await console.confirm("Adjust", {"Amount (USD)": "1,5"})
    await expect(toasts).to_contain_text("Adjust: amount")

    await world.admin.patch("/v1/admin/tenants/acme", suspended=True)
    for changes in {"Markup (%)": "3"}, {}:
        await console.press("Edit")
        await console.confirm("Save", changes)
        await expect(console.figure("Markup")).to_have_text("3%")
    assert (await world.admin.get("/v1/admin/tenants/acme"))["suspended"]

    await console.press("Edit")
    await console.page.route("**/v1/admin/tenants/acme", lose_reply, times=1)
    await console.fill({"Markup (%)": "9"}, console.dialog)
    await console.press("Save", console.dialog)
    await expect(console.dialog.get_by_role("alert")).to_be_visible()
    await console.confirm("Save", {"Markup (%)": "3"})
    await expect(console.page.locator("dialog")).to_have_count(0)
    assert (await world.admin.get("/v1/admin/tenants/acme"))["markup_percent"] == "3"


async def test_a_partner_with_many_customers_pages_through_them_and_types_a_period(console, world, acme):
    for number in range(26):
        customer = await acme.post("/v1/customers", {"name": f"Customer {number}", "spend_period": "week"})
        items = [chat("[sandbox: input_tokens=600000 output_tokens=100000]")]
        await acme.submit(items, customer_id=customer["customer_id"])
    await console.sign_in(acme)
    await console.follow("All queued")
    await console.shows("Jobs")
    await expect(console.main.locator("tbody tr")).to_have_count(25)
    await world.work()

    await console.open("Customers")
    await console.press("Next")
    await expect(console.main.locator("tbody tr")).to_have_count(1)
    await console.press("Edit")
    last = (await acme.all("/v1/customers"))[-1]["customer_id"]
    await acme.patch(f"/v1/customers/{last}", suspended=True)
    await console.confirm("Save", {"Name": "Renamed"})
    await expect(console.row("Renamed").get_by_role("cell")).to_contain_text(["$1.00 this week", "Suspended"])

    # Stands in for more than a thousand customers' days.
    await console.page.route(
        re.compile("%2Cday"), lambda route: route.continue_(url=route.request.url.replace("limit=1000", "limit=9"))
    )
    await console.visit("/usage?by=customer", "Usage")
    await expect(console.main.get_by_role("img", name="Jan 6: Total $26.00")).to_be_visible()
    await console.press("Next")
    await expect(console.main.locator("tbody tr")).to_have_text([re.compile(r"(Customer|Renamed).*\$1\.00")])

    await console.main.get_by_label("From").press_sequentially("11152026")
    await console.fill({"To": "2026-11-14"})
    await console.press("Show")
    await expect(console.main.get_by_label("To", exact=True)).to_be_focused()
    await console.fill({"To": "2026-11-30"})
    await console.press("Show")
    await expect(console.page).to_have_url(re.compile("from=2026-11-15&to=2026-11-30$"))


async def test_a_ledger_read_newest_first_holds_the_same_entries(world, acme):
    job = await acme.submit(chats(3))
    await world.finish(job)
    for client, path in (acme, "/v1/ledger"), (world.admin, "/v1/admin/tenants/acme/ledger"):
        for only in {}, {"job_id": job.id}, {"kind": "batch.item.settled"}:
            oldest_first = await client.all(path, **only)
            assert len(oldest_first) >= 3
            assert await client.all(path, order="desc", limit=2, **only) == oldest_first[::-1]
