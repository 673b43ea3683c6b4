"""A callback's secrets, and the headers that they sign."""

import base64
import hmac
from collections.abc import Sequence
from secrets import token_bytes

import msgspec

from modelgate.callbacks.verify import SIGNATURE_HEADER, signature
from modelgate.clock import DAY
from modelgate.store.vault import Vault

PREFIX = "whsec_"
OVERLAP_SECONDS = DAY
# Each secret lengthens two headers, so a run of rotations retires the oldest early.
MAX_SECRETS = 5


class Secret(msgspec.Struct):
    text: str
    until: float | None = None  # set once it has been replaced

    @classmethod
    def new(cls) -> "Secret":
        return cls(PREFIX + base64.b64encode(token_bytes(32)).decode())


def seal_secrets(vault: Vault, secrets: Sequence[Secret]) -> bytes:
    return vault.seal(msgspec.json.encode(secrets[:MAX_SECRETS]))


def open_secrets(vault: Vault, stored: bytes, now: float) -> list[Secret]:
    """Those that sign now, newest first."""
    secrets = msgspec.json.decode(vault.open(stored), type=list[Secret])
    return [secret for secret in secrets if secret.until is None or secret.until > now]


def signed_headers(event_id: str, body: bytes, secrets: Sequence[Secret], now: float) -> dict[str, str]:
    timestamp = int(now)
    ours, standard = [f"t={timestamp}"], []
    for secret in secrets:
        ours.append(f"v1={signature(secret.text, timestamp, body)}")
        # Standard Webhooks signs the id too, and is keyed with the bytes that the secret spells.
        key = base64.b64decode(secret.text.removeprefix(PREFIX))
        digest = hmac.digest(key, f"{event_id}.{timestamp}.".encode() + body, "sha256")
        standard.append(f"v1,{base64.b64encode(digest).decode()}")
    return {
        "Content-Type": "application/json",
        "X-Model-Gate-Event-ID": event_id,
        SIGNATURE_HEADER: ",".join(ours),
        "webhook-id": event_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(standard),
    }
