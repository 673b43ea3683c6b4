"""More nodes beside a test's own gateway, and the checks that several tests share."""

import asyncio
from contextlib import asynccontextmanager
from decimal import Decimal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from modelgate.sandbox import answer_to
from modelgate.server import serving
from modelgate.settings import Config, Environment
from modelgate.startup import open_gateway
from tests.support.client import Client, answer, total
from tests.support.world import ADMIN_TOKEN, merged, settings_for

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)


def changed(environment, **changes):
    return Environment(**{**dict(environment), **changes})


@asynccontextmanager
async def node(world, role, environment=None, **settings):
    """Another node on the world's storage, whose workers run by themselves. Yields the operator's client for it."""
    config = Config.model_validate(merged(settings_for(world.sandbox), settings))
    async with (
        open_gateway(config, environment or world.environment, world.data, world.clock) as gate,
        serving(gate, role) as url,
    ):
        yield Client(world.session, url, ADMIN_TOKEN)


def through(other, client):
    """The same key, calling another node."""
    return Client(client.session, other.url, client.secret)


async def until(condition):
    """For what another node does in its own time."""
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.02)


async def scrape(admin):
    """Each sample's value, under its name and its labels' values in the order of their names."""
    text = (await admin.succeed("GET", "/metrics")).content.decode()
    return {
        (sample.name.removeprefix("modelgate_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def assert_outage(reply, code):
    assert (reply.status, reply.json["error"]) == (503, code)
    assert "Retry-After" in reply.headers


async def assert_ends_rightly(world, job, items):
    """For the only job that ran: each item was answered, run once and billed once, and nothing stays held."""
    assert (await world.finish(job))["status"] == "completed"
    results = await job.results()
    prompts = [item["request"]["messages"][0]["content"] for item in items]
    assert [(result["custom_id"], answer(result)) for result in results] == [
        (item["custom_id"], answer_to(prompt)) for item, prompt in zip(items, prompts, strict=True)
    ]
    work = [each for provider in world.sandbox.providers.values() for each in provider.work]
    assert sorted(each.prompt for each in work) == sorted(prompts)
    assert total(results) == sum(each.usage.input + 4 * each.usage.output for each in work) / Decimal(10**6)
    assert await job.client.money() == (100 - total(results), 0)
    await world.assert_audit_is_clean()
