"""A provider's webhook is only a cue to poll: nothing in it is believed but which batch to ask about."""

from collections.abc import Mapping

from sqlalchemy import Connection

from modelgate.errors import NotFound, Unauthorized
from modelgate.gateway import Gateway
from modelgate.jobs.batches import wake_batches
from modelgate.jobs.states import BatchState
from modelgate.jobs.tables import batches
from modelgate.providers.base import BadWebhook, Cue
from modelgate.store.receipts import keep_receipt, receipt_key


async def take_cue(gate: Gateway, provider: str, headers: Mapping[str, str], body: bytes) -> bool:
    """False for an event that has been seen before."""
    settings = gate.config.providers.get(provider)
    if settings is None or not settings.webhook_secret or provider not in gate.adapters:
        raise NotFound("webhook")
    try:
        cue = gate.adapter(provider).read_webhook(headers, body, settings.webhook_secret, gate.clock())
    except BadWebhook as error:
        raise Unauthorized("invalid_signature", f"The webhook was refused: {error}") from None
    return await gate.db.write(_wake, provider, cue, gate.clock())


def _wake(conn: Connection, provider: str, cue: Cue, now: float) -> bool:
    is_new = keep_receipt(conn, receipt_key("webhook", provider, cue.event_id), now)
    if is_new and cue.batch_id:
        named = (batches.c.provider == provider, batches.c.native_id == cue.batch_id)
        wake_batches(conn, now, *named, batches.c.state == BatchState.OPEN)
    return is_new
