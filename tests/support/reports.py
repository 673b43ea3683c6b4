"""Making live work, and reading reports back."""

import csv
import io
import json

from tests.support.client import chat


def using(name, input_tokens, output_tokens, more="", **fields):
    return chat(f"{name} [sandbox: input_tokens={input_tokens} output_tokens={output_tokens} {more}]", name, **fields)


async def ask(client, item, model="openai", later=False):
    headers = {"Prefer": "respond-async"} if later else None
    return await client.call("POST", "/v1/chat/completions", {"model": model, **item["request"]}, headers)


async def table(client, path, **params):
    """The rows of a CSV or JSON Lines reply."""
    content = (await client.succeed("GET", path, params=params)).content
    if params.get("format") == "jsonl":
        return [json.loads(line) for line in content.splitlines()]
    return list(csv.DictReader(io.StringIO(content.decode(), newline="")))


async def usage(client, *names, path="/v1/usage", **params):
    """Each row of a report by its group's value, or by a tuple of them."""
    rows = await client.all(path, group_by=",".join(names), **params)
    return {row["group"][names[0]] if len(names) == 1 else tuple(row["group"].values()): row for row in rows}


async def new_customer(partner, markup_percent):
    made = await partner.post("/v1/customers", {"name": "shop", "markup_percent": markup_percent})
    return made["customer_id"], await partner.new_key(customer_id=made["customer_id"])
