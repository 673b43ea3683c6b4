"""Carrying a request to a model's own dialect, and its answer back. OpenAI chat is the hub of the chat dialects."""

from collections.abc import Callable

import msgspec
from msgspec import Raw

from modelgate.dialects.fit import NOT_IN_BATCH, refuse_fields, with_output_cap
from modelgate.dialects.replies import UNREADABLE, read_reply
from modelgate.dialects.shape import too_deep
from modelgate.dialects.translate import embeddings
from modelgate.dialects.translate.answers_in import ANSWER_READERS, fingerprint
from modelgate.dialects.translate.answers_out import ANSWER_WRITERS
from modelgate.dialects.translate.carry import Hub
from modelgate.dialects.translate.from_gemini import gemini_to_chat
from modelgate.dialects.translate.from_messages import messages_to_chat
from modelgate.dialects.translate.to_chat import finish_chat
from modelgate.dialects.translate.to_gemini import chat_to_gemini
from modelgate.dialects.translate.to_messages import chat_to_messages
from modelgate.dialects.types import BadRequest, Body, Endpoint, ModelProfile, UnreadableReply, Usage

_TO_HUB: dict[Endpoint, Callable[[Body], Hub]] = {"messages": messages_to_chat, "generate_content": gemini_to_chat}
_FROM_HUB: dict[Endpoint, Callable[[Body, ModelProfile, int], Body]] = {
    "chat.completions": finish_chat,
    "messages": chat_to_messages,
    "generate_content": chat_to_gemini,
}


def render_request(
    source: Endpoint, target: Endpoint, body: Body, profile: ModelProfile, default_output_cap: int, *, batch: bool
) -> Body:
    """The body to send in `target` for an inspected request in the caller's dialect, `source`.

    `body` is never changed, and is itself returned if it will do.
    """
    if source != target:
        try:
            return _translate(source, target, body, profile, _within_limit(default_output_cap, profile))
        except RecursionError:
            raise too_deep() from None
    if not profile.refused_fields.isdisjoint(body) or (batch and not profile.refused_in_batch.isdisjoint(body)):
        refuse_fields(body, profile, batch)
    if profile.requires_output_cap:
        if "max_tokens" not in body:
            return with_output_cap(body, _within_limit(default_output_cap, profile))
        if batch and not body["max_tokens"]:
            raise BadRequest(NOT_IN_BATCH, "max_tokens", "max_tokens cannot be 0 in a batch. Raise it.")
    return body


def translate_reply(
    source: Endpoint,
    target: Endpoint,
    raw: bytes | Raw,
    reply_form: int,
    *,
    model: str,
    now: int,
    usage: Usage | None = None,
) -> bytes:
    """An answer in the provider's dialect, `source`, written in the caller's, `target`. Raises UnreadableReply.

    Pass the `usage` that `read_reply` gave for this answer, if it is at hand, to save reading it again.
    """
    if source == target:
        return bytes(raw)
    usage = usage or read_reply(source, raw).usage
    try:
        if target == "embeddings":
            answer = embeddings.reply_as_embeddings(raw, usage, reply_form, model)
        elif target == "embed_content":
            answer = embeddings.reply_as_embed_content(raw, usage)
        else:
            answer = ANSWER_WRITERS[target](ANSWER_READERS[source](raw), usage, fingerprint(raw), model, now)
        return msgspec.json.encode(answer)
    except (*UNREADABLE, OverflowError) as error:
        raise UnreadableReply(f"The reply is not a {source} answer: {error}") from None


def _within_limit(cap: int, profile: ModelProfile) -> int:
    return min(cap, profile.output_limit or cap)


def _translate(source: Endpoint, target: Endpoint, body: Body, profile: ModelProfile, default_cap: int) -> Body:
    if source == "embeddings":
        return embeddings.embeddings_to_gemini(body)
    if source == "embed_content":
        return embeddings.gemini_to_embeddings(body)
    if source == "chat.completions":
        return _leave_hub(target, body, profile, default_cap)
    hub = _TO_HUB[source](body)
    try:
        return _leave_hub(target, hub.body, profile, default_cap)
    except BadRequest as error:
        raise hub.traced(error) from None


def _leave_hub(target: Endpoint, body: Body, profile: ModelProfile, default_cap: int) -> Body:
    if not body["messages"]:
        raise BadRequest("invalid_request", "messages", "messages holds nothing but thinking. Add a user turn.")
    request = _FROM_HUB[target](body, profile, default_cap)
    # The fields that a model refuses have the same names in the hub, so the error can be traced to the caller's.
    if not profile.refused_fields.isdisjoint(request):
        refuse_fields(request, profile, batch=False)
    return request
