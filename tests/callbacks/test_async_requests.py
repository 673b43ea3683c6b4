"""The end of an async request reaches its owner's callback."""

from modelgate.sandbox import answer_to
from tests.callbacks.receivers import deliver
from tests.support.client import answer


async def queue(client, prompt):
    body = {"model": "openai", "messages": [{"role": "user", "content": prompt}]}
    reply = await client.call("POST", "/v1/chat/completions", body, {"Prefer": "respond-async"})
    return reply.json["request_id"]


async def test_each_end_is_reported_once_with_its_response_or_error(world, acme, receiver):
    await acme.succeed("PUT", "/v1/callback", {"url": receiver.url})
    good, bad, cancelled = [await queue(acme, prompt) for prompt in ("hi", "[sandbox: error=400]", "never")]
    await acme.post(f"/v1/requests/{cancelled}/cancel")
    await deliver(world)
    events = receiver.take()
    reported = {data["request_id"]: data for _, data in events}
    assert [kind for kind, _ in events] == ["request.completed"] * 3
    assert (answer(reported[good]), reported[good]["key_id"]) == (answer_to("hi"), acme.key_id)
    assert (reported[bad]["status"], reported[bad]["response_status"]) == ("failed", 400)
    assert reported[bad]["error"] == (await acme.get(f"/v1/requests/{bad}"))["error"]
    assert (reported[cancelled]["status"], reported[cancelled]["response_status"]) == ("cancelled", None)


async def test_erasing_a_request_erases_its_answer_from_its_event(world, acme, receiver):
    await acme.succeed("PUT", "/v1/callback", {"url": receiver.url})
    request_id = await queue(acme, "hi")
    await world.work()
    await acme.delete(f"/v1/requests/{request_id}/content")
    await deliver(world)
    [(_, data)] = receiver.take()
    assert (data["status"], data["response"]) == ("completed", None)
