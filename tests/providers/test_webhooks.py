import json
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from modelgate.providers.base import BadWebhook, Cue

SECRET = "whsec_c2VjcmV0LW9mLXRoZS10ZXN0cw=="
NOW = 1_800_000_000


def signed(event_type="batch.completed", subject="batch_1", secret=SECRET):
    body = json.dumps({"type": event_type, "data": {"id": subject}, "note": "ü"}, ensure_ascii=False)
    signature = Webhook(secret).sign("evt_1", datetime.fromtimestamp(NOW, UTC), body)
    headers = {"Webhook-Id": "evt_1", "Webhook-Timestamp": str(NOW), "Webhook-Signature": f"v1,b2xk {signature}"}
    return headers, body.encode()


@pytest.mark.parametrize(
    ("kind", "event_type", "subject", "batch_id"),
    [
        ("openai", "batch.completed", "batch_1", "batch_1"),
        ("openai", "response.completed", "resp_1", None),
        ("gemini", "batch.succeeded", "batches/x", "batches/x"),
        ("gemini", "batch.succeeded", "x", "batches/x"),
        ("gemini", "video.generated", "x", None),
    ],
)
async def test_a_signed_event_names_the_batch_to_poll(kind, event_type, subject, batch_id, connect, stub):
    for now in (NOW - 300, NOW + 300):
        cue = connect(kind, stub.url).read_webhook(*signed(event_type, subject), SECRET, now)
        assert cue == Cue("evt_1", batch_id)


@pytest.mark.parametrize("kind", ["openai", "gemini"])
async def test_a_forged_changed_or_stale_event_is_refused(kind, connect, stub):
    headers, body = signed()
    for attempt in [
        (*signed(secret="whsec_b3RoZXI="), SECRET, NOW),
        (headers, body + b" ", SECRET, NOW),
        (headers | {"Webhook-Id": "evt_2"}, body, SECRET, NOW),
        (headers | {"Webhook-Timestamp": "9" * 400}, body, SECRET, float(NOW)),
        (headers | {"Webhook-Signature": "v1,ü"}, body, SECRET, NOW),
        ({}, body, SECRET, NOW),
        (headers, body, "", NOW),
        (headers, body, SECRET, NOW + 301),
        (headers, body, SECRET, NOW - 301),
    ]:
        with pytest.raises(BadWebhook):
            connect(kind, stub.url).read_webhook(*attempt)


async def test_anthropic_has_no_webhooks(connect, stub):
    with pytest.raises(BadWebhook):
        connect("anthropic", stub.url).read_webhook(*signed(), SECRET, NOW)
