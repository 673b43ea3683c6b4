"""A filter takes a short way through an index, and must give what the whole list would."""

from tests.support.client import chat
from tests.support.reports import ask, new_customer

DIRECTIVES = ("", "error=400", "blocked", "error=500", "")


async def test_filtered_items_are_those_of_the_whole_list(world, acme):
    world.sandbox.anthropic.batch_seconds = None
    models = ("anthropic", "openai", "anthropic")
    lines = [
        chat(f"{place} {number} [sandbox: {directive}]" if directive else f"{place} {number}", model=model)
        for place, model in enumerate(models)
        for number, directive in enumerate(DIRECTIVES)
    ]
    job = await acme.draft(lines, model=None)

    async def compare():
        every = await job.items()
        for status in "pending", "completed", "failed", "cancelled":
            assert await job.items(status=status, limit=4) == [item for item in every if item["status"] == status]
        for name in "validation", "provider", "cancelled":
            wanted = [item for item in every if item["error"] and item["error"]["class"] == name]
            assert await job.items(error_class=name, limit=4) == wanted
        return {item["status"] for item in every}

    assert await compare() == {"pending"}
    await job.do("submit")
    await world.work()
    assert await compare() == {"pending", "completed", "failed"}
    await job.do("cancel")
    await world.finish(job)
    assert await compare() == {"completed", "failed", "cancelled"}


async def test_a_filtered_ledger_shows_a_key_only_its_own(world, acme):
    clients = [(await new_customer(acme, "0"))[1], await acme.new_key()]
    jobs = [await client.submit([chat("x")]) for client in clients]
    for client, job in zip(clients, jobs, strict=True):
        await world.finish(job)
        await ask(client, chat("x"))
    for client in clients:
        every = await client.all("/v1/ledger")
        assert {entry["key_id"] for entry in every} == {client.key_id}
        for kind in "credit", "batch.reserved", "request.settled":
            assert await client.all("/v1/ledger", kind=kind) == [entry for entry in every if entry["kind"] == kind]
        for job in jobs:
            assert await client.all("/v1/ledger", job_id=job.id) == [e for e in every if e["job_id"] == job.id]
