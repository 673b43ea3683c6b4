from decimal import Decimal

import aiohttp
import pytest
from sqlalchemy import select, update

from modelgate.accounts.tables import tenants
from modelgate.alerts import raise_alert
from modelgate.callbacks import history
from modelgate.callbacks.retention import erase_content
from modelgate.callbacks.tables import attempts, callbacks, contents, events
from modelgate.clock import DAY, HOUR
from tests.callbacks.receivers import deliver, end_requests, reply, send_test
from tests.support.client import chats


async def stored(world, table):
    return await world.gate.db.read(lambda conn: conn.execute(select(table)).all())


async def test_the_secret_is_shown_once_and_stored_encrypted(world, acme, receiver):
    assert (await acme.call("GET", "/v1/callback")).status == 404
    assert (await acme.call("POST", "/v1/callback/test")).status == 409
    secret = await receiver.subscribe(acme, balance_threshold="20")
    first = await acme.get("/v1/callback")
    second = (await acme.succeed("PUT", "/v1/callback", {"url": receiver.url, "events": ["batch.completed"]})).json
    once = {"Idempotency-Key": "a"}
    rotated = [await acme.post("/v1/callback/secret", headers=once) for _ in range(2)]

    assert secret.startswith("whsec_") and "secret" not in {**first, **second}
    assert (first["url"], first["balance_threshold"], len(first["events"])) == (receiver.url, "20.0000000000", 8)
    assert (second["events"], second["balance_threshold"]) == (["batch.completed"], None)
    assert secret != rotated[0]["secret"] == rotated[1]["secret"]
    assert secret[6:] not in repr(await stored(world, callbacks))
    refusal = await acme.call("PUT", "/v1/callback", {"url": receiver.url, "events": ["audit.failed"]})
    assert (refusal.status, refusal.json["field"]) == (400, "events")


async def test_nothing_is_stored_unless_a_callback_wants_it(world, acme, receiver):
    await end_requests(world)
    await receiver.subscribe(acme, events=["account.balance_low"])
    await end_requests(world)
    await world.finish(await acme.submit(chats(1)))
    assert await stored(world, events) == []


async def test_an_event_is_lost_with_its_transaction(world, receiver):
    await receiver.subscribe(world.admin, "/v1/admin/callback")

    def fail(conn):
        raise_alert(conn, "provider_account", "openai", "No credit.", world.clock())
        raise LookupError

    with pytest.raises(LookupError):
        await world.gate.db.write(fail)
    assert await stored(world, events) == []


async def test_a_cancelled_job_is_reported_too(world, acme, receiver):
    await receiver.subscribe(acme)
    job = await acme.submit(chats(1))
    await job.do("cancel")
    shown = await world.finish(job)
    await deliver(world)
    assert shown["status"] == "cancelled" and receiver.take() == [("batch.completed", shown)]


async def test_a_customer_hears_of_its_own_work_in_its_own_price(world, acme, new_receiver):
    ours, theirs = await new_receiver(), await new_receiver()
    customer_id = (await acme.post("/v1/customers", {"name": "c", "markup_percent": "100"}))["customer_id"]
    customer = await acme.new_key(customer_id=customer_id)
    assert await ours.subscribe(acme) != await theirs.subscribe(customer)
    await world.finish(await acme.submit(chats(1)))
    shown = await world.finish(await customer.submit(chats(1)))
    await deliver(world)

    assert theirs.take() == [("batch.completed", shown)]
    [for_partner] = [data for _, data in ours.take() if data["customer_id"]]
    assert Decimal(shown["cost"]["settled"]) == 2 * Decimal(for_partner["cost"]["settled"]) > 0
    [event] = await customer.all("/v1/events")
    assert await acme.all("/v1/events", customer_id=customer_id) == [event]
    assert await acme.get(f"/v1/events/{event['event_id']}") == event


async def test_nobody_reaches_anothers_callback_or_events(world, acme, receiver):
    ids = [(await acme.post("/v1/customers", {"name": name}))["customer_id"] for name in "ab"]
    customer, plain, other = await acme.new_key(customer_id=ids[0]), await acme.new_key(), await world.tenant("acm")
    await receiver.subscribe(acme)
    path = await send_test(acme)
    own = [("GET", path), ("POST", f"{path}/replay"), ("GET", "/v1/callback"), ("DELETE", "/v1/callback")]
    for method, route in (*own, ("POST", "/v1/callback/secret"), ("GET", f"/v1/events?customer_id={ids[1]}")):
        assert [(await key.call(method, route)).status for key in (customer, other, plain)] == [404, 404, 403], route
    assert await customer.all("/v1/events") == await other.all("/v1/events") == []
    assert (await plain.call("PUT", "/v1/callback", {"url": receiver.url})).status == 403
    assert (await acme.call("PUT", "/v1/admin/callback", {"url": receiver.url})).status == 403


async def test_removing_the_callback_fails_what_is_pending(world, acme, receiver):
    await receiver.subscribe(acme)
    path = await send_test(acme)
    await acme.delete("/v1/callback")
    await deliver(world)
    assert (receiver.calls, (await acme.get(path))["status"]) == ([], "failed")
    assert (await acme.call("POST", f"{path}/replay")).status == 409


async def test_events_are_listed_newest_first_in_pages_of_bounded_size(world, acme, receiver, monkeypatch):
    monkeypatch.setattr(history, "PAGE_BYTES", 1)
    await receiver.subscribe(acme)
    await end_requests(world, 3)
    await send_test(acme)
    assert len((await acme.get("/v1/events"))["data"]) == 1
    listed = await acme.all("/v1/events", event="request.completed")
    assert [event["data"]["request_id"] for event in listed] == ["req_2", "req_1", "req_0"]


async def test_a_response_is_stored_encrypted_and_erased_with_what_quotes_it(world, acme, receiver):
    await receiver.subscribe(acme)
    receiver.usual = reply(422, text="cannot take the answer")
    await end_requests(world, 2)
    await deliver(world)
    data = {"status": "completed", "response_status": 200, "key_id": "key_1", "project_id": None, "customer_id": None}
    assert {**data, "request_id": "req_0", "response": {"text": "the answer"}} in [data for _, data in receiver.take()]
    assert "the answer" not in repr([await stored(world, table) for table in (events, contents, attempts)])

    await world.gate.db.write(erase_content, ["req_0"])
    assert len(await stored(world, contents)) == 1
    kept, erased = await acme.all("/v1/events")
    assert repr(kept).count("the answer") == 2 and "the answer" not in repr(erased)
    await deliver(world, after=5)
    assert {**data, "request_id": "req_0", "response": None} in [data for _, data in receiver.take()]


async def test_under_metadata_storage_the_response_is_null(world, receiver):
    await receiver.subscribe(await world.tenant(storage="metadata"))
    await end_requests(world)
    assert await stored(world, contents) == []
    await deliver(world)
    assert receiver.take()[0][1]["response"] is None


async def test_content_lapses_with_retention_and_history_after_30_days(world, receiver):
    acme = await world.tenant(retention_days=2)
    await receiver.subscribe(acme)
    error = {"class": "validation", "code": "bad", "message": "Bad: the prompt"}
    await end_requests(world, status="failed", response_status=None, response=None, error=error)
    await deliver(world)
    assert receiver.take()[0][1]["error"] == error

    world.clock.now += 2 * DAY
    assert (await acme.all("/v1/events"))[0]["data"]["error"] == {**error, "message": None}
    await world.work()
    assert await stored(world, contents) == []
    await world.wait(28 * DAY)
    assert await stored(world, events) == await stored(world, attempts) == []


async def test_the_operator_hears_of_a_repeating_fault_once_an_hour(world, acme, receiver):
    await receiver.subscribe(world.admin, "/v1/admin/callback")
    await receiver.subscribe(acme)
    for after in 0, 0, HOUR - 1, 1:
        await world.wait(after)
        await world.gate.db.write(raise_alert, "provider_account", "openai", "No credit.", world.clock())
        await deliver(world)

    fault = {
        "kind": "provider_account",
        "subject": "openai",
        "message": "No credit.",
        "first_at": "2027-01-06T12:00:00Z",
    }
    assert receiver.take() == [("provider.fault", {**fault, "count": count}) for count in (1, 4)]
    assert (len(await world.admin.all("/v1/admin/events")), await acme.all("/v1/events")) == (2, [])


async def test_the_operator_hears_of_books_that_do_not_add_up(world, acme, receiver):
    async def shift_balance(amount):
        shift = update(tenants).where(tenants.c.id == "acme").values(balance=tenants.c.balance + amount)
        await world.gate.db.write(lambda conn: conn.execute(shift))

    await receiver.subscribe(world.admin, "/v1/admin/callback")
    await deliver(world, after=DAY)
    assert receiver.take() == []
    await shift_balance(1)
    assert not (await world.admin.get("/v1/admin/audit"))["ok"]
    await deliver(world)
    await deliver(world, after=DAY)
    await shift_balance(-1)
    assert [(kind, "tenant acme: balance" in data["message"]) for kind, data in receiver.take()] == [
        ("audit.failed", True)
    ] * 2


async def test_an_sdks_batch_that_fails_for_its_manifest_is_reported_too(world, acme, receiver):
    await acme.succeed("PUT", "/v1/callback", {"url": receiver.url})
    form = aiohttp.FormData({"purpose": "batch"})
    form.add_field("file", b"not a manifest", filename="in.jsonl")
    file = await acme.post("/v1/files", data=form)
    await acme.post(
        "/v1/batches", {"input_file_id": file["id"], "endpoint": "/v1/responses", "completion_window": "24h"}
    )
    await deliver(world)
    assert [(kind, job["status"]) for kind, job in receiver.take()] == [("batch.completed", "failed")]
