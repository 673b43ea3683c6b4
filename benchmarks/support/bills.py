"""What a run should have cost, worked out apart from the gateway, so that a fast but wrong run fails."""

import re
import time
from decimal import Decimal
from uuid import uuid4

from benchmarks.support.processes import ADMIN_TOKEN, CREDIT, MODELS, call, new_tenant

EMBEDDING_MODEL = "text-embedding-3-small"
# List prices in USD per million tokens, in and out. Batches cost half.
PRICES = {
    MODELS["openai"]: ("0.15", "0.60"),
    MODELS["anthropic"]: ("1", "5"),
    MODELS["gemini"]: ("0.30", "2.50"),
    EMBEDDING_MODEL: ("0.02", "0"),
}
TOKENS_IN = re.compile(rb'"(?:prompt_tokens|input_tokens|promptTokenCount)": ?(\d+)')
TOKENS_OUT = re.compile(rb'"(?:completion_tokens|output_tokens|candidatesTokenCount)": ?(\d+)')


def live_price(model, tokens_in, tokens_out):
    price_in, price_out = map(Decimal, PRICES[model])
    return (tokens_in * price_in + tokens_out * price_out) / 1_000_000


def batch_price(model, tokens_in, tokens_out):
    return live_price(model, tokens_in, tokens_out) / 2


def price_of_results(results, model, items):
    """From the usage in a result file of any dialect, which must hold one answer for each item."""
    lines = answers = tokens_in = tokens_out = 0
    with results.open("rb") as file:
        while some := file.readlines(1 << 22):
            text = b"".join(some)
            prompts = TOKENS_IN.findall(text)
            lines, answers = lines + len(some), answers + len(prompts)
            tokens_in += sum(map(int, prompts))
            tokens_out += sum(map(int, TOKENS_OUT.findall(text)))
    assert lines == answers == items, f"{items} items gave {lines} lines and {answers} answers"
    return batch_price(model, tokens_in, tokens_out)


def fresh_tenant(gateway):
    """The key of a tenant that has spent nothing, also in a database that was used before."""
    return new_tenant(gateway, f"bench-{uuid4().hex[:12]}")


def usage_of(gateway, key):
    """A tenant's totals, or with the admin token everybody's. None if there was no work."""
    return next(iter(call(f"{gateway.url}/v1/{'admin/' if key == ADMIN_TOKEN else ''}usage", key)["data"]), None)


def check_bill(gateway, key, count, price):
    counts, account = usage_of(gateway, key)["counts"], call(f"{gateway.url}/v1/account", key)
    assert counts["submitted"] == counts["completed"] == count, f"{count} were sent, but the counts are {counts}"
    paid = Decimal(CREDIT) - Decimal(account["balance"])
    assert paid == price > 0, f"The bill is {paid}, and should be {price}"
    assert Decimal(account["held"]) == 0, f"{account['held']} is still held"


def check_audit(gateway):
    """Returns the seconds that it took."""
    started = time.perf_counter()
    audit = call(f"{gateway.url}/v1/admin/audit", ADMIN_TOKEN)
    assert audit["ok"], f"The audit found {audit['problems'][:5]}"
    return time.perf_counter() - started
