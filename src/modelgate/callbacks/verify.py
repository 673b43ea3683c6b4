"""For receivers: checks that a callback came from the gateway, and lately. Needs only the standard library."""

import hmac
import json
import time
from collections.abc import Mapping
from typing import Any

SIGNATURE_HEADER = "X-Model-Gate-Signature"
REPLAY_WINDOW_SECONDS = 300


class InvalidSignature(ValueError):
    """The call is not to be trusted. The message says why."""


def signature(secret: str, timestamp: int, body: bytes) -> str:
    return hmac.digest(secret.encode(), b"%d.%b" % (timestamp, body), "sha256").hex()


def verify(
    body: bytes,
    headers: Mapping[str, str],
    secret: str,
    *,
    tolerance_seconds: float = REPLAY_WINDOW_SECONDS,
    now: float | None = None,
) -> dict[str, Any]:
    """Return the event, or raise `InvalidSignature`. `body` is the bytes as they came, never JSON written anew."""
    if not secret:
        raise InvalidSignature("The secret is empty.")
    header = next((value for name, value in headers.items() if name.lower() == SIGNATURE_HEADER.lower()), "")
    fields = [field.strip().partition("=")[::2] for field in header.split(",")]
    signed_at = dict(fields).get("t", "")
    if not (header.isascii() and signed_at.isdigit() and len(signed_at) < 16):
        raise InvalidSignature(f"The {SIGNATURE_HEADER} header is missing or malformed.")
    expected = signature(secret, int(signed_at), body)
    if not any(hmac.compare_digest(expected, value) for name, value in fields if name == "v1"):
        raise InvalidSignature("No signature matches this body and secret.")
    if abs((time.time() if now is None else now) - int(signed_at)) > tolerance_seconds:
        raise InvalidSignature(f"The signature's time is more than {tolerance_seconds:g} seconds from now.")
    event: dict[str, Any] = json.loads(body)
    return event
