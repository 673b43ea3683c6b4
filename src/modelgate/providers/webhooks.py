"""Checks a provider's webhook by the Standard Webhooks scheme, which OpenAI and Gemini both use."""

import base64
import hmac
from collections.abc import Mapping

import msgspec

from modelgate.providers.base import BadWebhook, Cue
from modelgate.providers.faults import NOT_JSON

REPLAY_WINDOW_SECONDS = 300


class Subject(msgspec.Struct):
    id: str | None = None


class Event(msgspec.Struct):
    type: str
    data: Subject


def read_signed_event(headers: Mapping[str, str], body: bytes, secret: str, now: float) -> Cue:
    headers = {name.lower(): value for name, value in headers.items()}
    try:
        event_id, timestamp = headers["webhook-id"], headers["webhook-timestamp"]
        signed = f"{event_id}.{timestamp}.".encode() + body
        signatures = headers["webhook-signature"].encode().split()
        is_fresh = abs(now - int(timestamp)) <= REPLAY_WINDOW_SECONDS
    except (KeyError, ValueError, OverflowError) as error:
        raise BadWebhook("The webhook-id, webhook-timestamp or webhook-signature header is missing or bad.") from error
    expected = b"v1," + base64.b64encode(hmac.digest(_signing_key(secret), signed, "sha256"))
    if not any(hmac.compare_digest(expected, signature) for signature in signatures):
        raise BadWebhook("The signature does not match.")
    if not is_fresh:
        raise BadWebhook(f"The timestamp is more than {REPLAY_WINDOW_SECONDS} seconds from now.")
    try:
        event = msgspec.json.decode(body, type=Event)
    except NOT_JSON:
        return Cue(event_id, None)
    return Cue(event_id, event.data.id if event.type.startswith("batch.") else None)


def _signing_key(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
    except ValueError as error:
        raise BadWebhook("The configured webhook secret is not base64 after whsec_.") from error
    if not key:
        raise BadWebhook("No webhook secret is configured.")
    return key
