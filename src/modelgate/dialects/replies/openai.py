"""OpenAI's replies. Its input count includes cache reads and writes, and its output count includes reasoning."""

import re
from typing import Annotated, Any

from msgspec import Meta, Raw, field

from modelgate.dialects.replies.reading import Count, Wire, decoder, estimated_usage
from modelgate.dialects.tiers import tier_named
from modelgate.dialects.types import Reply, UnreadableReply, Usage


class _CacheWrites(Wire):
    ttl_12h_tokens: Count | None = None


class _InputDetails(Wire):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    cache_write_tokens_details: _CacheWrites | None = None
    audio_tokens: Count | None = None
    image_tokens: Count | None = None


class _OutputDetails(Wire):
    reasoning_tokens: Count | None = None
    audio_tokens: Count | None = None


class _ChatUsage(Wire):
    input: Count = field(name="prompt_tokens")
    output: Count = field(name="completion_tokens")
    input_details: _InputDetails | None = field(name="prompt_tokens_details", default=None)
    output_details: _OutputDetails | None = field(name="completion_tokens_details", default=None)
    total_tokens: Any = None


class _ResponseUsage(Wire):
    input: Count = field(name="input_tokens")
    output: Count = field(name="output_tokens")
    input_details: _InputDetails | None = field(name="input_tokens_details", default=None)
    output_details: _OutputDetails | None = field(name="output_tokens_details", default=None)
    total_tokens: Any = None


class _Message(Wire):
    refusal: str | None = None


class _Choice(Wire):
    message: _Message | None = None
    finish_reason: str | None = None


class _Chat(Wire):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    model: str | None = None
    usage: _ChatUsage | None = None
    service_tier: str | None = None


class _Typed(Wire):
    type: str | None = None


class _Item(Wire):
    type: str | None = None
    content: list[_Typed] | None = None
    action: _Typed | None = None


class _Cause(Wire):
    code: str | None = None
    reason: str | None = None


class _Searches(Wire):
    num_requests: Count = 0


class _ToolUsage(Wire):
    web_search: _Searches | None = None


class _Response(Wire):
    output: list[_Item]
    status: str | None = None
    error: _Cause | None = None
    incomplete_details: _Cause | None = None
    usage: _ResponseUsage | None = None
    tool_usage: _ToolUsage | None = None
    service_tier: str | None = None


class _Vector(Wire):
    embedding: Raw


class _EmbeddingUsage(Wire):
    prompt_tokens: Count


class _Embeddings(Wire):
    data: Annotated[list[_Vector], Meta(min_length=1)]
    usage: _EmbeddingUsage | None = None


class _Moderations(Wire):
    results: Annotated[list[Wire], Meta(min_length=1)]


_decode_chat = decoder(_Chat, "usage")
_decode_response = decoder(_Response, "usage", "tool_usage")
_decode_embeddings = decoder(_Embeddings, "usage")
_decode_moderations = decoder(_Moderations)
_is_search_model = re.compile(r"gpt-[\w.-]*-search-(preview|api)").match
_NO_INPUT_DETAILS = _InputDetails()
_NO_OUTPUT_DETAILS = _OutputDetails()


def read_chat(raw: bytes | Raw) -> Reply:
    chat = _decode_chat(raw)
    for choice in chat.choices:  # one usable answer among several is enough
        if choice.finish_reason == "content_filter":
            blocked: str | None = "content_filter"
        elif choice.message is None:
            raise UnreadableReply("The reply has a choice with no message.")
        elif choice.message.refusal:
            blocked = "refusal"
        else:
            blocked = None
            break
    # A search model searches once for every request, and no field says so.
    searches = 1 if chat.model and "-search-" in chat.model and _is_search_model(chat.model) else 0
    return _reply(raw, "choices", chat.usage, chat.service_tier, blocked, searches, 0)


def read_response(raw: bytes | Raw) -> Reply:
    response = _decode_response(raw)
    blocked = None
    web_searches = file_searches = 0
    for item in response.output:
        if item.type == "web_search_call":
            web_searches += item.action is None or item.action.type == "search"  # opening a page is free
        elif item.type == "file_search_call":
            file_searches += 1
        elif item.content and any(part.type == "refusal" for part in item.content):
            blocked = "refusal"
    if response.tool_usage and response.tool_usage.web_search:
        web_searches = response.tool_usage.web_search.num_requests or web_searches
    if response.incomplete_details and response.incomplete_details.reason == "content_filter":
        blocked = "content_filter"
    reply = _reply(raw, "output", response.usage, response.service_tier, blocked, web_searches, file_searches)

    if response.error or response.status not in ("completed", "incomplete", None):
        code = (response.error and response.error.code) or response.status or "failed"
        if code == "invalid_prompt" or "policy" in code:
            reply.blocked = code
        else:
            reply.broken = code
        if reply.estimated and not response.output:  # nothing ran, so there is nothing to estimate
            reply.estimated, reply.free = False, True
    elif reply.estimated and not response.output and not response.incomplete_details:
        raise UnreadableReply("The reply has neither output nor usage.")
    return reply


def read_embeddings(raw: bytes | Raw) -> Reply:
    usage = _decode_embeddings(raw).usage
    count = usage.prompt_tokens if usage else 0
    return Reply(Usage(count), estimated=not count)


def read_moderations(raw: bytes | Raw) -> Reply:
    _decode_moderations(raw)
    return Reply(Usage())


def _reply(
    raw: bytes | Raw,
    key: str,
    counts: _ChatUsage | _ResponseUsage | None,
    tier: str | None,
    blocked: str | None,
    web_searches: int,
    file_searches: int,
) -> Reply:
    if counts and (counts.input or counts.output):
        given = counts.input_details or _NO_INPUT_DETAILS
        made = counts.output_details or _NO_OUTPUT_DETAILS
        read = given.cached_tokens or 0
        written = given.cache_write_tokens or 0
        fresh = counts.input - read - written
        if fresh >= 0:
            output = counts.output
            if made.reasoning_tokens and counts.total_tokens == counts.input + output + made.reasoning_tokens:
                output += made.reasoning_tokens  # some compatible servers count it beside the output
            long = given.cache_write_tokens_details
            audio = min(given.audio_tokens, fresh) if given.audio_tokens else 0
            # By position, as this runs for every item of a job.
            usage = Usage(
                fresh,
                read,
                written,
                output,
                min(made.reasoning_tokens, output) if made.reasoning_tokens else 0,
                min(long.ttl_12h_tokens or 0, written) if long else 0,
                audio,
                min(given.image_tokens, fresh - audio) if given.image_tokens else 0,
                0,
                0,
                min(made.audio_tokens, output) if made.audio_tokens else 0,
                0,
                web_searches,
                file_searches,
            )
            return Reply(usage, False, blocked, False, None, tier_named(tier))
    return Reply(estimated_usage(raw, key, web_searches, file_searches), True, blocked, tier=tier_named(tier))
