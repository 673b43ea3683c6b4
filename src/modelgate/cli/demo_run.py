"""The demo: a gateway and the sandbox in one process, and one job that is checked from quote to audit."""

import asyncio
import io
import json
import logging
import os
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

from modelgate.cli.audit import show_audit
from modelgate.cli.client import Client, open_client
from modelgate.cli.demo_work import SLOW_BATCH_ITEMS, DemoClock, simulate_past, simulating_present
from modelgate.cli.download import download_results
from modelgate.cli.failures import Failure, Json
from modelgate.cli.job_views import bill_rows, job_path, show_quote
from modelgate.cli.process import on_stop
from modelgate.cli.terminal import show, show_table
from modelgate.cli.watch import watch
from modelgate.logs import configure_logs
from modelgate.sandbox import Sandbox, answer_to
from modelgate.server import serving
from modelgate.settings import Config, Environment
from modelgate.startup import open_gateway

TENANT = "demo"
CREDIT = "5"
PATIENCE_SECONDS = 60
OPENAI, ANTHROPIC, GEMINI = "gpt-4o-mini", "claude-haiku-4-5", "gemini-2.5-flash"
# By custom_id.
QUESTIONS = {
    "tides": (OPENAI, "Why are there two high tides on most days?"),
    "bread": (OPENAI, "What makes sourdough rise?"),
    "leap": (ANTHROPIC, "Will 2100 be a leap year?"),
    "rust": (ANTHROPIC, "Why does iron rust faster near the sea?"),
    "owls": (GEMINI, "How do owls fly so quietly?"),
    "ledger": (GEMINI, "What is double-entry bookkeeping for?"),
}


async def run_demo(keep: bool) -> None:
    show(
        "Model Gate demo. OpenAI, Anthropic and Gemini are simulated here:",
        "no real key is used, and nothing is spent.",
    )
    configure_logs(logging.ERROR)
    clock = DemoClock()
    with tempfile.TemporaryDirectory(prefix="modelgate-demo-") as folder:
        async with (
            Sandbox(clock=clock) as box,
            # Built without reading the MODELGATE_* variables, which may name the user's own database.
            open_gateway(_config(box), Environment.model_construct(), Path(folder), clock) as gate,
        ):
            if keep:
                show("", "Simulating a month of work for the console...")
                keys = await simulate_past(gate, box, clock)
            async with serving(gate) as url, open_client(url, gate.admin_token) as operator:
                async with (
                    open_client(url, await _prepaid_tenant(operator)) as tenant,
                    asyncio.timeout(PATIENCE_SECONDS),
                ):
                    await _run_job(tenant, operator)
                if keep:
                    async with simulating_present(url, box, keys):
                        await _stay_up(url, keys, gate.admin_token)
                else:
                    show("", "For real answers, set a provider's key and run: modelgate run FILE")


def _config(box: Sandbox) -> Config:
    """Every kind is given its address and a key variable of its own, so that none falls back on the user's."""
    providers: dict[str, Json] = {}
    for kind, provider in box.providers.items():
        variable = f"SANDBOX_{kind.upper()}_KEY"
        os.environ[variable] = provider.api_key
        providers[kind] = {"kind": kind, "base_url": provider.base_url, "api_key_env": variable}
    providers["gemini"]["max_batch_items"] = SLOW_BATCH_ITEMS
    jobs = {"poll_min_seconds": 0.1, "poll_max_seconds": 3}
    return Config.model_validate({"providers": providers, "jobs": jobs, "callbacks": {"allow_hosts": ["127.0.0.1"]}})


async def _prepaid_tenant(operator: Client) -> str:
    tenant = await operator.post("/v1/admin/tenants", {"id": TENANT})
    entry = await operator.post(f"/v1/admin/tenants/{TENANT}/credits", {"amount": CREDIT})
    show("", f"Made the prepaid tenant {TENANT!r} and credited it {entry['balance']} USD.", "")
    return str(tenant["api_key"])


async def _run_job(tenant: Client, operator: Client) -> None:
    items = [
        {
            "custom_id": custom_id,
            "request": {"model": model, "max_tokens": 200, "messages": [{"role": "user", "content": question}]},
        }
        for custom_id, (model, question) in QUESTIONS.items()
    ]
    job_id = (await tenant.post("/v1/jobs", {"endpoint": "chat.completions", "items": items}))["job_id"]
    show_quote(await tenant.post(job_path(job_id, "estimate")), sys.stdout)
    show("")
    job = await watch(tenant, await tenant.post(job_path(job_id, "submit")))

    file = io.BytesIO()
    await download_results(tenant, job, file, include_retries=False)
    results = [json.loads(line) for line in file.getvalue().splitlines()]
    show("", "Answers")
    for result in results:
        model, question = QUESTIONS[result["custom_id"]]
        show(f"  {result['custom_id']} ({model}, {result['cost']} USD)", f"    Q: {question}")
        show(f"    A: {_answer(result)}")

    items_cost = sum(Decimal(result["cost"]) for result in results)
    account = await tenant.get("/v1/account")
    show("", "Bill")
    sums = [("Sum of items", f"{items_cost:.10f} USD"), ("Balance", f"{account['balance']} USD")]
    show_table(bill_rows([job], job["counts"], job["error_counts"]) + sums)
    audit = await operator.get("/v1/admin/audit")
    show("")
    show_audit(audit)

    expected = {custom_id: answer_to(question) for custom_id, (_, question) in QUESTIONS.items()}
    promises = {
        "every answer stands under its own id": {r["custom_id"]: _answer(r) for r in results} == expected,
        "the items add up to the settled cost": 0 < items_cost == Decimal(job["cost"]["settled"]),
        "the balance fell by that much": Decimal(account["balance"]) == Decimal(CREDIT) - items_cost,
        "nothing stays held": Decimal(job["cost"]["held"]) == Decimal(account["held"]) == 0,
        "the audit is clean": audit["ok"],
    }
    if broken := [f"  {promise}" for promise, is_kept in promises.items() if not is_kept]:
        raise Failure("The demo failed. These should be so, and are not:", *broken)
    show("Every answer is under its id, the items add up to the bill, and nothing is held.")


def _answer(result: Json) -> str:
    if result["error"]:
        return f"{result['status']}: {result['error']['message']}"
    return str(result["response"]["choices"][0]["message"]["content"])


async def _stay_up(url: str, keys: dict[str, str], admin_token: str) -> None:
    stop = asyncio.Event()
    on_stop(stop.set)
    variables = {"URL": url, "API_KEY": keys["owner"], "ADMIN_TOKEN": admin_token}
    show("", f"The console is at {url}/console. Sign in with the key or the admin token below,")
    show(f"or as a partner's customer with {keys['contoso-app']}")
    show("", "The gateway stays up until Ctrl-C, which deletes its data. In another shell:")
    show(*(f"export MODELGATE_{name}={value}" for name, value in variables.items()), "modelgate jobs list")
    await stop.wait()
