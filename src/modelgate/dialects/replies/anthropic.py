"""Anthropic's replies. Its input count leaves out cache reads and writes; its output count includes thinking."""

import msgspec
from msgspec import Raw

from modelgate.dialects.replies.reading import Count, Wire, decoder, estimated_usage
from modelgate.dialects.tiers import tier_named
from modelgate.dialects.types import Reply, UnreadableReply, Usage

# A refusal that comes before any output is not charged in these categories.
_FREE_REFUSALS = ("cyber", "cryptanalysis", "general_harms", None)


class _CacheWrites(Wire):
    ephemeral_5m_input_tokens: Count = 0
    ephemeral_1h_input_tokens: Count = 0


class _Tokens(Wire):
    input_tokens: Count
    output_tokens: Count
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: _CacheWrites | None = None


class _Iteration(_Tokens):
    type: str | None = None


class _OutputDetails(Wire):
    thinking_tokens: Count | None = None


class _ServerTools(Wire):
    web_search_requests: Count | None = None


class _Usage(_Tokens):
    output_tokens_details: _OutputDetails | None = None
    server_tool_use: _ServerTools | None = None
    iterations: list[_Iteration] | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None


class _StopDetails(Wire):
    category: str | None = None


class _Message(Wire):
    content: list[Wire]
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: _Usage | None = None


_decode = decoder(_Message, "usage")


def read_message(raw: bytes | Raw) -> Reply:
    message = _decode(raw)
    if not message.content and message.stop_reason is None:
        raise UnreadableReply("The reply has neither content nor a stop reason.")
    refused = message.stop_reason == "refusal"
    reply = _count(message.usage) if message.usage else None
    if reply is None:
        reply = Reply(estimated_usage(raw, "content"), estimated=True)
    if refused:
        category = message.stop_details.category if message.stop_details else None
        reply.blocked = category or "refusal"
        reply.free = category in _FREE_REFUSALS and not reply.usage.reasoning and not _has_output(raw)
    elif message.stop_reason == "schema_enforcement_failed":
        reply.broken = message.stop_reason
    return reply


def _has_output(raw: bytes | Raw) -> bool:
    """Thinking is output even where its text is hidden."""
    return any(block.get("type") != "text" or block.get("text") for block in msgspec.json.decode(raw)["content"])


def _count(usage: _Usage) -> Reply | None:
    steps: list[_Tokens] = [usage]
    if usage.iterations:  # the totals leave out what compaction used
        steps += [step for step in usage.iterations if step.type == "compaction"]
    fresh = read = written = long = output = 0
    for step in steps:
        fresh += step.input_tokens
        output += step.output_tokens
        read += step.cache_read_input_tokens or 0
        by_age = 0
        if writes := step.cache_creation:
            long += writes.ephemeral_1h_input_tokens
            by_age = writes.ephemeral_5m_input_tokens + writes.ephemeral_1h_input_tokens
        written += max(step.cache_creation_input_tokens or 0, by_age)
    if not (fresh or read or written or output):
        return None
    details, tools = usage.output_tokens_details, usage.server_tool_use
    counted = Usage(
        fresh,
        read,
        written,
        output,
        reasoning=min(details.thinking_tokens or 0, output) if details else 0,
        cache_write_long=long,
        web_searches=(tools.web_search_requests or 0) if tools else 0,
        us_only=usage.inference_geo == "us",
    )
    return Reply(counted, tier=tier_named(usage.speed) or tier_named(usage.service_tier))
