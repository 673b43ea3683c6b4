import asyncio
import json
import os
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from sqlalchemy import Engine, event, update

from modelgate.analytics import records
from modelgate.clock import DAY
from modelgate.totals.tables import daily_totals, job_totals
from tests.support.client import chat, chats, total
from tests.support.reports import ask, new_customer, table, usage, using
from tests.support.world import ADMIN_TOKEN, PRICES

FOCUS_MANDATORY = {
    *("BilledCost", "BillingAccountId", "BillingAccountName", "BillingCurrency", "BillingPeriodEnd"),
    *("BillingPeriodStart", "ChargeCategory", "ChargeClass", "ChargeDescription", "ChargePeriodEnd"),
    *("ChargePeriodStart", "ContractedCost", "EffectiveCost", "InvoiceIssuerName", "ListCost", "PricingQuantity"),
    *("PricingUnit", "ProviderName", "PublisherName", "ServiceCategory", "ServiceName"),
}


def money(row, *names):
    return tuple(Decimal(row[name]) for name in names)


async def test_usage_follows_batch_live_and_async_work_from_hold_to_bill(world, acme):
    world.sandbox.openai.batch_seconds = None
    items = [using("a", 1000, 50, "cached=800"), using("b", 100, 0, "error=500 times=1"), using("c", 1, 1, "error=400")]
    job = await acme.submit(items)
    await ask(acme, using("live", 500, 0))
    await ask(acme, using("later", 0, 50), "gemini", later=True)
    rows = await usage(acme, "kind")
    assert {kind: row["counts"]["pending"] for kind, row in rows.items()} == {"async": 1, "batch": 3, "live": 0}
    assert total([row["cost"] for row in rows.values()], "held") == (await acme.money())[1] > 0
    assert (await usage(acme, "provider", kind="async")).keys() == {"gemini"}

    await world.wait(10)
    world.clock.now += 100
    world.sandbox.openai.batch_seconds = 0
    ended = await world.finish(job)
    rows = await usage(acme, "job", "kind")
    batch = rows[job.id, "batch"]
    assert batch["counts"] == ended["counts"] and batch["cost"]["estimated"] == ended["cost"]["estimated"]
    assert money(batch["cost"], "settled", "saved", "held") == (Decimal("0.00058"), Decimal("0.00058"), 0)
    assert batch["tokens"] == {"input": 300, "cache_read": 800, "cache_write": 0, "output": 50, "reasoning": 0}
    assert batch["retries"] == {"count": 1, "succeeded": 1, "success_rate": 1}
    assert batch["mean_seconds"]["queued"] == rows[None, "async"]["mean_seconds"]["queued"] == 10
    assert batch["mean_seconds"]["running"] >= 100
    assert money(rows[None, "live"]["cost"], "settled", "saved") == (Decimal("0.001"), 0)
    assert await usage(acme, "job", "kind", limit=1) == rows
    assert list(await usage(acme, "kind", order="cost")) == ["live", "batch", "async"]
    assert await usage(acme, "day", **{"from": "2027-01-07"}) == await usage(acme, "day", to="2027-01-05") == {}


async def test_each_key_sees_its_own_work_in_its_own_price(world):
    alias = {"provider": "secret-account", "model": "gpt-4o-mini", **PRICES}
    account = {"kind": "openai", "base_url": world.sandbox.openai.base_url, "api_key_env": "TEST_OPENAI_KEY"}
    await world.start(providers={"secret-account": account}, models={"small": alias})
    partner, stranger = await world.tenant(markup_percent="30"), await world.tenant("other")
    customer_id, customer = await new_customer(partner, "100")
    colleague = await partner.new_key()
    job = await customer.submit([using("a", 7000, 0)], model="small")
    await world.finish(job)

    own = (await customer.get("/v1/usage", group_by="customer,key"))["total"]["cost"]
    assert money(own, "settled", "saved") == (Decimal("0.0182"),) * 2 and own["customer_settled"] is None
    assert own["estimated"] == (await job.get())["cost"]["estimated"]
    report = await partner.get("/v1/usage", group_by="customer")
    assert money(report["total"]["cost"], "settled", "customer_settled") == (Decimal("0.0091"), Decimal("0.0182"))
    assert report["names"] == {customer_id: "shop"}
    [row] = await table(partner, "/v1/usage/export")
    assert money(row, "cost", "customer_cost") == (Decimal("0.0091"), Decimal("0.0182"))

    paths = ["usage?group_by=provider,model,job,key,customer", "statements/2027-01", "statements/2027-01?format=csv"]
    paths += [f"usage/export?by={by}&format={form}" for by in ("job", "item") for form in ("csv", "focus")]
    for path in paths:
        seen = (await customer.succeed("GET", f"/v1/{path}")).content
        assert b"0.0182" in seen and not any(word in seen for word in (b"0.0091", b"0.0070", b"secret", b"shop"))
        seen = (await partner.succeed("GET", f"/v1/{path}")).content
        assert b"0.0091" in seen and not any(word in seen for word in (b"0.0070", b"secret", b"losses"))
    for outsider in stranger, colleague:
        assert await usage(outsider, "job", job_id=job.id) == await usage(outsider, "day") == {}
        assert await table(outsider, "/v1/usage/export", by="item", customer_id=customer_id) == []

    statement = f"/v1/statements/2027-01?customer_id={customer_id}"
    assert await partner.get(statement) == await customer.get("/v1/statements/2027-01")
    _, rival = await new_customer(partner, "0")
    assert [(await each.call("GET", statement)).status for each in (stranger, rival, colleague)] == [404, 404, 403]
    assert (await partner.call("GET", "/v1/admin/usage")).status == 403
    for query in "group_by=account", "from=2027-02-30", "from=2027-01-02&to=2027-01-01", "after=x", "model=%00":
        assert (await partner.call("GET", f"/v1/usage?{query}")).status == 400


async def test_the_operator_sees_each_accounts_cost_margin_and_losses(world):
    await world.start(models={"openai": {"alternatives": ["gemini"]}})
    acme = await world.tenant(markup_percent="50")
    world.sandbox.openai.fault("live", "drop_reply")
    assert (await ask(acme, using("a", 1000, 0))).status == 200
    [loss] = [Decimal(entry["amount"]) for entry in await world.losses()]
    report = await world.admin.get("/v1/admin/usage/providers")
    assert {row["account"]: money(row, "provider_cost", "margin", "losses") for row in report["data"]} == {
        "gemini": (Decimal("0.002"), Decimal("0.001"), 0),
        "openai": (loss, -loss, loss),
    }
    rows = await usage(world.admin, "tenant", path="/v1/admin/usage")
    assert rows["acme"]["operator"].items() <= report["total"].items()
    assert (await usage(acme, "provider")).keys() == {"gemini"}


async def test_validation_errors_are_counted_whether_refused_or_failed(world, acme):
    streaming = [chat(name, stream=True, model="gemini") for name in "abc"]
    assert (await acme.try_submit(streaming, model=None)).status == 400
    for model in "typo", "typo", "no name\0":
        assert (await ask(acme, chat("x"), model)).status in (400, 404)
    job = await acme.submit([using("a", 1, 1, "error=400"), chat("b")])
    await world.finish(job)
    rows = await acme.all("/v1/usage/errors", limit=3)
    assert [(row["model"], row["stage"], row["field"], row["count"]) for row in rows] == [
        ("gemini", "refused", "request.stream", 3),
        ("typo", "refused", "model", 2),
        (None, "refused", "model", 1),
        ("openai", "failed", None, 1),
    ]
    assert await world.admin.all("/v1/admin/usage/errors") == rows
    assert await (await acme.new_key()).all("/v1/usage/errors") == []


async def test_work_that_spans_a_months_end_is_used_in_one_month_and_charged_in_the_next(world, acme):
    world.clock.now = datetime(2027, 1, 31, 23, tzinfo=UTC).timestamp()
    world.sandbox.openai.batch_seconds = 7200
    await ask(acme, using("live", 500, 0))
    job = await acme.submit([using("=cmd()", 4000, 0)])
    ended = await world.finish(job)
    await world.admin.post("/v1/admin/tenants/acme/refunds", {"amount": "2", "reference": "=1+1"})

    january, february = [await acme.get(f"/v1/statements/2027-0{month}") for month in (1, 2)]
    assert (january["is_final"], february["is_final"]) == (True, False)
    assert money(january, "credits", "charges", "charged_in_later_months") == (100, Decimal("0.001"), Decimal("0.004"))
    assert money(february, "opening_balance", "charged_for_earlier_work") == (Decimal("99.999"), Decimal("0.004"))
    assert Decimal(february["closing_balance"]) == (await acme.money())[0]
    assert february["charges_by_model"] == [{"model": "openai", "kind": "batch", "items": 1, "amount": "0.0040000000"}]
    assert (await usage(acme, "day")).keys() == {"2027-01-31"}
    *lines, closing = await table(world.admin, "/v1/admin/tenants/acme/statements/2027-02", format="csv")
    assert total(lines, "amount") == Decimal(closing["amount"]) and lines[1]["reference"] == "'=1+1"

    for by in "job", "item":
        row, live = await table(acme, "/v1/usage/export", by=by, format="focus")
        assert row.keys() >= FOCUS_MANDATORY and [name for name in FOCUS_MANDATORY if not row[name]] == ["ChargeClass"]
        assert (row["BillingPeriodStart"], row["BillingPeriodEnd"]) == ("2027-02-01T00:00:00Z", "2027-03-01T00:00:00Z")
        assert row["BillingPeriodStart"] <= row["ChargePeriodStart"] < row["ChargePeriodEnd"]
        assert (row["ResourceId"], row["x_RetrievalDeadline"]) == (job.id, ended["retrieval_deadline"])
        assert (live["BillingPeriodEnd"], live["PricingQuantity"]) == ("2027-02-01T00:00:00Z", "500.0")
    assert row["x_CustomId"] == "'=cmd()"
    assert (await table(acme, "/v1/usage/export", by="item", format="jsonl"))[0]["custom_id"] == "=cmd()"


async def test_an_export_of_many_pages_has_each_row_once(world, acme, monkeypatch):
    monkeypatch.setattr(records, "PAGE_ITEMS", 2)
    monkeypatch.setattr(records, "PAGE_JOBS", 2)
    for client, size in (acme, 4), (acme, 1), (await world.tenant("other"), 3):
        await world.finish(await client.submit(chats(size)))
        await ask(client, chat("x"))
        world.clock.now += DAY
    rows = await table(world.admin, "/v1/admin/usage/export", by="item")
    assert len(rows) == len({row["item_id"] for row in rows}) == 11
    by_job = await table(world.admin, "/v1/admin/usage/export")
    assert [row["submitted"] for row in by_job] == list("413111") and total(by_job) == total(rows)
    assert len(await table(acme, "/v1/usage/export", by="item", **{"from": "2027-01-07"})) == 2


@pytest.mark.parametrize("database_url", [None])
async def test_sqlite_reads_only_its_own_jobs_for_each_page_of_an_export(world, acme):
    await world.finish(await acme.submit(chats(1)))
    plans = []

    def explain(conn, cursor, statement, parameters, *_):
        if "FROM job_totals" in statement:
            plan = cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
            plans.extend(step for *_, step in plan if "job_totals" in step)

    event.listen(Engine, "before_cursor_execute", explain)
    try:
        await acme.succeed("GET", "/v1/usage/export?by=job")
        await world.admin.succeed("GET", "/v1/admin/usage/export?by=job&tenant_id=acme")
        await world.admin.succeed("GET", "/v1/admin/usage/export?by=job")
    finally:
        event.remove(Engine, "before_cursor_execute", explain)
    assert len(plans) == 9
    assert [step for step in plans if "job_id>" not in step and "job_id)>" not in step] == []


async def test_the_audit_finds_a_running_total_that_is_wrong(world, acme):
    await world.finish(await acme.submit(chats(2)))
    for totals, name, source in (
        (daily_totals, "settled", "by the ledger"),
        (daily_totals, "losses", "by the ledger"),
        (daily_totals, "saved", "by its jobs' totals"),
        (job_totals, "held", "by the job"),
    ):
        more, less = (update(totals).values({name: totals.c[name] + change}) for change in (1, -1))
        await world.gate.db.write(lambda conn, change: conn.execute(change), more)
        problems = (await world.admin.get("/v1/admin/audit"))["problems"]
        assert any(f"{name} is" in problem and problem.endswith(source) for problem in problems), problems
        await world.gate.db.write(lambda conn, change: conn.execute(change), less)


async def test_the_command_line_shows_each_report(world, acme):
    await world.finish(await acme.submit([using("a", 4000, 0)]))
    await ask(acme, chat("x"), "typo")
    variables = {"MODELGATE_URL": world.url, "MODELGATE_API_KEY": acme.secret, "MODELGATE_ADMIN_TOKEN": ADMIN_TOKEN}

    async def run(words):
        command = (sys.executable, "-m", "modelgate", "usage", *words.split())
        process = await asyncio.create_subprocess_exec(*command, env=os.environ | variables, stdout=-1)
        printed, _ = await process.communicate()
        assert process.returncode == 0
        return " ".join(printed.decode().split())

    shown, errors, providers, exported, statement = await asyncio.gather(
        run("show --by key,model --by tenant --admin --only kind=batch"),
        run("errors"),
        run("providers"),
        run("export --format jsonl"),
        run("statement 2027-01"),
    )
    assert f"owner ({acme.key_id}) openai acme 1 1 0 4000 0 0.0000000000 0.0040000000" in shown
    assert "chat.completions typo refused 1" in errors
    assert "openai 2027-01-06 0.0040000000" in providers
    assert json.loads(exported)["cost"] == "0.0040000000"
    assert "Closing balance 99.9960000000" in statement
