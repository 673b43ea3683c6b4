"""Standard Webhooks, as OpenAI and Gemini sign them."""

import base64
import hmac
import logging

import aiohttp

from modelgate.sandbox.wire import Json, encode

_TIMEOUT = aiohttp.ClientTimeout(total=5)


def sign(message_id: str, timestamp: int, event: Json, secret: str) -> tuple[dict[str, str], bytes]:
    body = encode(event)
    key = base64.b64decode(secret.removeprefix("whsec_"))
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    return headers, body


async def send(url: str, headers: dict[str, str], body: bytes) -> None:
    """One attempt only: a receiver has to cope with a notice that never comes."""
    try:
        async with aiohttp.ClientSession(timeout=_TIMEOUT, raise_for_status=True) as session:
            await session.post(url, data=body, headers=headers, allow_redirects=False)
    except (aiohttp.ClientError, TimeoutError) as error:
        logging.getLogger(__name__).warning("A sandbox webhook was not delivered: %s", type(error).__name__)
