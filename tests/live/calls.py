"""Live calls over plain HTTP, and what to expect of them."""

import asyncio
from decimal import Decimal

import pytest

CHAT = "/v1/chat/completions"
ASYNC = {"Prefer": "respond-async"}

# For tests of the wire, in which the database plays no part of its own.
on_sqlite = pytest.mark.parametrize("database_url", [None], ids=["sqlite"])


def question(prompt="hello", model="openai", **fields):
    return {"model": model, "messages": [{"role": "user", "content": prompt}], "max_tokens": 100, **fields}


def picture_question(size):
    """Many bytes, and few tokens."""
    return question([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * size}}])


def ask(client, prompt="hello", headers=None, **fields):
    return client.call("POST", CHAT, question(prompt, **fields), headers)


async def queue(client, prompt="hello", **fields):
    """The path of a new async request."""
    reply = await ask(client, prompt, ASYNC, **fields)
    assert (reply.status, reply.json["status"]) == (202, "queued"), reply.content
    return f"/v1/requests/{reply.json['request_id']}"


def cost_of(reply):
    return Decimal(reply.headers["X-Model-Gate-Cost"])


def path_of(reply):
    return f"/v1/requests/{reply.headers['X-Model-Gate-Request-ID']}"


def refusal(reply):
    return reply.status, reply.json["error"]["code"]


def charged_by(*providers):
    """At the live price of the test models."""
    usages = [work.usage for provider in providers for work in provider.work]
    return sum(2 * each.input + Decimal("0.2") * each.cache_read + 8 * each.output for each in usages) / 10**6


async def story(client, path):
    return [entry["kind"] for entry in await client.all("/v1/ledger", request_id=path.rpartition("/")[2])]


async def until(condition):
    """For what the gateway does with no reply to show for it."""
    async with asyncio.timeout(20):
        while not await condition():
            await asyncio.sleep(0.01)


async def until_nothing_is_held(client):
    async def is_released():
        return (await client.money())[1] == 0

    await until(is_released)
