import re
from dataclasses import replace
from types import SimpleNamespace

from modelgate.store.schema import metadata
from tests.api.estate import HOOK_HOST, MARKER, TENANT, WEBHOOK_SECRET, messages
from tests.api.walk import walk
from tests.support.client import chat

AMOUNT = re.compile(r"\d+\.\d{10}")
LONG_ID = re.compile(r"([0-9A-Za-z]{20,})[0-9A-Za-z]{4}")


def everything_in(reply):
    return f"{dict(reply.headers)} {reply.content.decode()}"


def amounts_in(*views):
    return set(AMOUNT.findall(str(views))) - {"0.0000000000"}


def unknown(ids):
    """Ids of the same form, which sort next to the real ones."""
    changed = {name: LONG_ID.sub(r"\g<1>0000", value) for name, value in vars(ids).items()} | {"tenant": "nobody"}
    assert not set(changed.values()) & set(vars(ids).values())
    return SimpleNamespace(**changed)


async def amounts_of(client, ids):
    views = [await client.get(f"/v1/{name}") for name in ("account", "ledger", "jobs", "requests")]
    return amounts_in(*views, await client.post(f"/v1/jobs/{ids.ready_draft}/estimate"))


async def rows_but_those_of(world, *ids):
    """Strangers in the tenant spend its money on their own work, so its row is left out."""

    def read(conn):
        tables = [table for table in metadata.sorted_tables if table.name != "tenants"]
        return {f"{table.name} {row}" for table in tables for row in map(tuple, conn.execute(table.select()))}

    return {row for row in await world.gate.db.read(read) if not any(each in row for each in ids)}


async def strangers_to(world, owner):
    """Each with a callback and some work of its own where it can have them, and the ids that make a row its own."""
    other_customer = (await owner.post("/v1/customers", {"name": "other", "markup_percent": "5"}))["customer_id"]
    other_project = (await owner.post("/v1/projects", {"name": "other"}))["project_id"]
    strangers = {
        "another tenant": await world.tenant("outsider"),
        "another customer": await owner.new_key(customer_id=other_customer),
        "a key of another project": await owner.new_key(project_id=other_project),
        "a key of no project": await owner.new_key(),
    }
    for stranger in strangers.values():
        await stranger.call("PUT", "/v1/callback", {"url": f"https://{HOOK_HOST}/own"})
        await stranger.draft([chat("hello")])
    return strangers, ["outsider", other_customer, other_project, *(each.key_id for each in strangers.values())]


def with_proof(call, world, estate):
    """Two routes take no key: an upload's URL has a secret, and a provider signs its webhook."""
    if call.name == "continue_gemini_upload":
        return replace(call, query={"upload_id": estate.upload_secret})
    if call.name == "receive_provider_webhook":
        provider = world.sandbox.providers["openai"]
        headers, body = provider.webhook(provider.batches[0], WEBHOOK_SECRET)
        return replace(call, headers=headers, data=lambda: body)
    return call


async def test_strangers_get_nothing_that_is_not_theirs_from_any_route(world, estate, description):
    ids, owner = estate.ids, estate.owner
    calls, decoys = (walk(description, each, estate.batch_number) for each in (ids, unknown(ids)))
    strangers, their_ids = await strangers_to(world, owner)
    # The part that an id shares with its other forms, such as a job's with its items' and files'.
    stems = {found[1].lower() for value in vars(ids).values() if (found := LONG_ID.search(value))}
    secrets = {MARKER, *stems, *await amounts_of(estate.customer, ids), *await amounts_of(owner, ids)}
    balance = amounts_in(await owner.get("/v1/account"))
    rows_before, faults = await rows_but_those_of(world, *their_ids), []

    for who, stranger in strangers.items():
        # A tenant's own keys may know its name, and all but a customer's its balance.
        hidden = {"another tenant": secrets | {TENANT}, "another customer": secrets}.get(who, secrets - balance)
        for call, decoy in zip(calls, decoys, strict=True):
            reply = await call.send(stranger)
            shown = everything_in(reply).lower()
            if seen := [secret for secret in hidden if secret in shown]:
                faults.append(f"{who} sees {seen} at {call}")
            if reply.status >= 500 or (call.is_operators and reply.status != 403):
                faults.append(f"{who} gets {reply.status} at {call}")
            if str(call) != str(decoy) and not call.is_operators:
                expected = await decoy.send(stranger)
                if (reply.status, reply.content) != (expected.status, expected.content):
                    faults.append(f"{who} can tell a real id at {call}: {reply.content}, not {expected.content}")

    rows_after = await rows_but_those_of(world, *their_ids)
    faults += [f"changed: {row}" for row in rows_before - rows_after]
    faults += [f"added: {row}" for row in rows_after - rows_before if any(stem in row.lower() for stem in stems)]

    # The refusals above mean something only if the same calls work for those who may make them.
    for call in calls:
        if call.is_operators and (await call.send(owner)).status != 403:
            faults.append(f"an owner key is let in at {call}")
        reply = await with_proof(call, world, estate).send(world.admin if call.is_operators else owner)
        if reply.status != call.status:
            faults.append(f"the owner gets {reply.status} at {call}: {reply.content}")
    assert not faults, "\n".join(faults)


async def test_a_customer_sees_neither_its_partners_amounts_nor_a_providers_ids_on_any_route(
    world, estate, description
):
    ids, owner, customer = estate.ids, estate.owner, estate.customer
    prices = (await owner.get("/v1/models/openai"))["price"]
    hidden = {"3141.59", "2718.28", f'"{prices["input"]}"', f'"{prices["output"]}"', *await amounts_of(owner, ids)}
    replies = {str(call): await call.send(customer) for call in walk(description, ids, estate.batch_number)}

    # Now the partner runs out of money, and then its project does.
    draft = await customer.draft([chat("hello")])
    await world.admin.post(f"/v1/admin/tenants/{TENANT}/adjustments", {"amount": "-8000"})
    for limit in "account", "project":
        replies[f"quote, {limit}"] = await customer.call("POST", f"{draft.path}/estimate")
        for path, body in (f"{draft.path}/submit", None), ("/anthropic/v1/messages", messages("hello", 10)):
            replies[f"{path}, {limit}"] = refusal = await customer.call("POST", path, body)
            assert refusal.status == 402 and limit in refusal.content.decode()
            assert not AMOUNT.search(refusal.content.decode())
        hidden |= amounts_in(await owner.get("/v1/account"))
        await owner.patch(f"/v1/projects/{ids.project}", spend_limit="0")

    hidden |= amounts_in(await owner.all("/v1/ledger"))
    for provider in world.sandbox.providers.values():
        hidden |= {provider.api_key, *provider.batches_by_id, *(file.id for file in provider.files)}
    seen = {
        call: found for call, reply in replies.items() if (found := [s for s in hidden if s in everything_in(reply)])
    }
    assert not seen
    assert sum(MARKER in everything_in(reply) for reply in replies.values()) > 30, "it does see its own work"
