"""Carrying a request to a model's own dialect, and its answer back."""

from msgspec import Raw

from modelgate.dialects.fit import NOT_IN_BATCH, refuse_fields, with_output_cap
from modelgate.dialects.types import BadRequest, Body, Endpoint, ModelProfile


def render_request(
    source: Endpoint, target: Endpoint, body: Body, profile: ModelProfile, default_output_cap: int, *, batch: bool
) -> Body:
    """The body to send for an inspected request. `body` is never changed, and is itself returned if it will do."""
    if source != target:
        raise NotImplementedError
    if not profile.refused_fields.isdisjoint(body) or (batch and not profile.refused_in_batch.isdisjoint(body)):
        refuse_fields(body, profile, batch)
    if profile.requires_output_cap:
        if "max_tokens" not in body:
            return with_output_cap(body, min(default_output_cap, profile.output_limit or default_output_cap))
        if batch and not body["max_tokens"]:
            raise BadRequest(NOT_IN_BATCH, "max_tokens", "max_tokens cannot be 0 in a batch. Raise it.")
    return body


def translate_reply(
    source: Endpoint, target: Endpoint, raw: bytes | Raw, reply_form: int, *, model: str, now: int
) -> bytes:
    """An answer in the provider's dialect, `source`, written in the caller's, `target`."""
    if source != target:
        raise NotImplementedError
    return bytes(raw)
