"""What four people come to the console to do."""

import io
import json
import os
import re
from decimal import Decimal

from playwright.async_api import expect

from modelgate.sandbox import answer_to
from tests.support.client import Job, answer, chat, chats, manifest, total

# One dollar, at the test models' batch price.
DOLLAR = "[sandbox: input_tokens=600000 output_tokens=100000]"


async def test_a_product_owner_submits_a_file_and_sees_the_job_finish(console, world, acme, tmp_path):
    await console.sign_in(acme)
    await expect(console.card("Recent jobs")).to_contain_text("No jobs yet")
    await console.follow("New job")
    await console.fill({"Model": "openai"})

    file, picker = tmp_path / "night.jsonl", console.main.get_by_label("File", exact=True)
    file.write_bytes(manifest([chat("fine"), chat("streams", stream=True)]) + b"{oops\n")
    os.utime(file, (1e9, 1e9))  # so that the correction has another time
    await picker.set_input_files(file)
    await console.press("Upload and get a quote")
    await expect(console.row("request.stream").get_by_role("cell")).to_contain_text(["2", "streams"])
    await expect(console.main.locator("tbody tr")).to_have_count(2)
    assert await acme.all("/v1/jobs") == []

    file.write_bytes(manifest(chats(30)))
    await console.press("Upload and get a quote")
    await expect(console.main.get_by_role("alert")).to_contain_text("Choose it again")
    await picker.set_input_files(file)
    await console.press("Upload and get a quote")
    await console.shows("night.jsonl")
    job = Job(acme, (await acme.all("/v1/jobs"))[0]["job_id"])
    quote = (await job.do("estimate"))["cost"]
    await console.shows_amount("Estimated cost", quote["estimated"])
    assert await acme.money() == (100, 0)

    await console.press("Submit job")
    await console.shows_amount("Still held", quote["reserved"])
    ended = await world.finish(job)
    await expect(console.card("Progress")).to_contain_text("30 of 30 items ended")
    await expect(console.card("Timeline")).to_contain_text("Completed")
    await console.shows_amount("Settled", ended["cost"]["settled"])
    await expect(console.row("question 0")).to_contain_text(answer_to("question 0"))
    await console.press("Next")
    await expect(console.card("Items").locator("tbody tr")).to_have_count(5)

    lines = (await console.downloaded(console.follow("Results"))).splitlines()
    assert [answer(json.loads(line)) for line in lines] == [answer_to(f"question {n}") for n in range(30)]

    await console.open("Overview")
    await expect(console.row("night.jsonl")).to_contain_text("Completed")
    await console.shows_amount("Balance", (await acme.get("/v1/account"))["balance"])


async def test_an_engineer_retries_what_may_pass_then_cancels_and_erases(console, world, acme):
    items = [chat("fine"), chat("[sandbox: error=500 times=1]", "flaky"), chat("[sandbox: error=400]", "wrong")]
    job = await acme.submit(items, max_attempts=1)
    await world.finish(job)
    await console.sign_in(acme)
    await console.follow(job.id)

    errors = console.card("Errors by class")
    await expect(console.row("Worth retrying", errors)).to_contain_text("Provider")
    await expect(console.row("Would fail again", errors)).to_contain_text("Validation")
    await console.follow("Validation", errors)
    await expect(console.card("Items").locator("tbody").get_by_role("button")).to_have_text(["wrong"])

    await console.press("Retry")
    await console.confirm("Submit retry")
    await expect(console.figure("Retry of")).to_be_visible()
    retry = Job(acme, (await acme.all("/v1/jobs"))[0]["job_id"])
    assert [item["custom_id"] for item in await retry.items()] == ["flaky"]

    await console.press("Cancel job")
    await console.confirm("Cancel job")
    assert (await world.finish(retry))["status"] == "cancelled"

    await console.follow("The earlier job")
    await console.shows(job.id)
    await console.press("Erase")
    await console.confirm("Erase")
    await expect(console.row("fine")).to_contain_text("Not stored")
    assert (await job.get())["content_erased"]

    stored = await acme.post("/v1/files", data={"purpose": "batch", "file": io.BytesIO(b"{oops\n")})
    batch = {"input_file_id": stored["id"], "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    await acme.post("/v1/batches", batch)
    (refused,) = await acme.all("/v1/jobs", status="failed")
    await console.visit(f"/jobs/{refused['job_id']}", refused["job_id"])
    await expect(console.main).to_contain_text("nothing was held or sent")
    await expect(console.main).not_to_contain_text(re.compile("NaN|Took"))


async def test_finance_sees_what_each_tenant_model_and_customer_cost(console, world):
    acme, globex = await world.tenant(markup_percent="10"), await world.tenant("globex")
    customer = await acme.post("/v1/customers", {"name": "Contoso", "markup_percent": "100"})
    await world.finish(await acme.submit([chat(DOLLAR, "a"), chat(DOLLAR, "b")], customer_id=customer["customer_id"]))
    await world.finish(await acme.submit([chat(DOLLAR)], model="gemini"))
    await world.finish(await globex.submit([chat(DOLLAR)]))

    await console.sign_in(world.admin)
    await console.shows_amount("Margin", "0.3000000000")
    await console.open("Usage")
    await expect(console.row("acme")).to_contain_text("$3.30")
    await expect(console.row("globex")).to_contain_text("$1.00")
    await console.open("Provider cost")
    await expect(console.row("openai").get_by_role("cell")).to_contain_text(["$3.00", "$3.20", "$0.20"])

    await console.sign_in(acme)
    await console.open("Usage")
    await expect(console.row("gemini")).to_contain_text("$1.10")
    await expect(console.main.get_by_role("img", name="Jan 6: openai $2.20, gemini $1.10")).to_be_visible()
    await console.follow("Customer")
    await expect(console.row("Contoso").get_by_role("cell")).to_contain_text(["$2.20", "$4.40"])
    await console.follow("Contoso")
    await console.shows_amount("Spent", "2.2000000000")
    await console.press("Export")
    await console.fill({"A row for each": "Item"}, console.dialog)
    rows = await console.downloaded_rows(console.press("Download", console.dialog))
    assert ([row["custom_id"] for row in rows], total(rows)) == (["a", "b"], Decimal("2.2"))

    await console.open("Statement", "Statement for January 2027")
    await expect(console.figure("Closing balance")).to_have_text("$96.70")
    await console.page.get_by_label("Amounts").select_option("Exact")
    await expect(console.figure("Closing balance")).to_have_text("$96.7000000000")
    await console.fill({"Whose statement": "Contoso"})
    await console.shows_amount("Less charges", "4.4000000000")
    assert "4.4000000000" in await console.downloaded(console.follow("CSV"))


async def test_a_partner_resells_work_and_its_customer_sees_only_its_own_price(console, world):
    partner = await world.tenant(credit="777")
    own = await partner.submit([chat("the partner's own")])
    await console.sign_in(partner)
    await console.open("Customers")
    await console.press("New customer")
    await console.fill({"Name": "Contoso", "Markup (%)": "25", "Spend limit (USD)": "lots"}, console.dialog)
    await console.press("Create customer", console.dialog)
    await expect(console.dialog.get_by_label("Spend limit (USD)")).to_have_attribute("aria-invalid", "true")
    await console.confirm("Create customer", {"Spend limit (USD)": "10"})
    await console.open("Keys")
    await console.press("New key")
    await console.confirm("Create key", {"Name": "contoso-app", "Customer": "Contoso"})
    customer = world.client(await console.take_secret())
    job = await customer.submit([chat(DOLLAR)])
    await world.finish(job)

    await console.sign_in(customer)
    pages = ["Overview", "Jobs", "Models", "Usage", "Statement", "Ledger", "Callbacks and async results"]
    await expect(console.menu.get_by_role("link")).to_have_text(pages)
    await expect(console.figure("Left of your limit")).to_have_text("$8.75")
    routes = {"/jobs": "Jobs", f"/jobs/{job.id}": job.id, "/usage": "Usage", "/ledger": "Ledger"}
    for route, title in {**routes, "/statement": "Statement for January 2027", "/": "Overview"}.items():
        await console.visit(route, title)
        amounts = await console.main.locator(".money").evaluate_all("all => all.map(each => Number(each.value))")
        assert 1.25 in amounts and 1 not in amounts and max(amounts) < 10, route
        await expect(console.main).not_to_contain_text(own.id)
    for route in f"/jobs/{own.id}", "/keys":
        await console.visit(route, "Not found")

    await console.sign_in(partner)
    await console.open("Customers")
    await console.press("Edit", console.row("Contoso"))
    await console.confirm("Save", {"Suspended": True})
    await expect(console.row("Contoso")).to_contain_text("Suspended")
    assert (await customer.try_submit(chats(1))).json["error"] == "suspended"
    assert (await partner.all("/v1/customers"))[0]["spend_limit"] == "10.0000000000"
