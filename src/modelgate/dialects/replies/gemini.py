"""Gemini's replies. Zeros are left out, the prompt count includes the cache, and thoughts stand beside the answer."""

from msgspec import Raw

from modelgate.dialects.replies.reading import Count, Wire, decoder, estimated_usage
from modelgate.dialects.tiers import tier_named
from modelgate.dialects.types import Reply, UnreadableReply, Usage

BLOCKING_FINISHES = frozenset(
    {"SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "LANGUAGE"}
    | {"IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION"}
)
_USABLE_FINISHES = frozenset({"STOP", "MAX_TOKENS", "CONTINUATION"})
_BROKEN_FINISHES = frozenset(
    {"MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "MISSING_THOUGHT_SIGNATURE"}
    | {"UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"}
)


class Camel(Wire, rename="camel"):
    pass


class _Modality(Camel):
    modality: str = ""
    token_count: Count = 0


class _Usage(Camel):
    prompt_token_count: Count = 0
    cached_content_token_count: Count = 0
    tool_use_prompt_token_count: Count = 0
    candidates_token_count: Count = 0
    thoughts_token_count: Count = 0
    prompt_tokens_details: tuple[_Modality, ...] = ()
    prompt_token_details: tuple[_Modality, ...] = ()  # as embeddings spell it
    cache_tokens_details: tuple[_Modality, ...] = ()
    candidates_tokens_details: tuple[_Modality, ...] = ()
    service_tier: str | None = None


class _Grounding(Camel):
    web_search_queries: tuple[str, ...] = ()
    image_search_queries: tuple[str, ...] = ()


class _Content(Camel):
    parts: list[Wire] | None = None


class _Candidate(Camel):
    content: _Content | None = None
    finish_reason: str | None = None
    grounding_metadata: _Grounding | None = None


class Feedback(Camel):
    block_reason: str | None = None


class _Generated(Camel):
    candidates: list[_Candidate] | None = None
    prompt_feedback: Feedback | None = None
    usage_metadata: _Usage | None = None
    model_version: str | None = None


class _Vector(Camel):
    values: Raw


class _Embedded(Camel):
    embedding: _Vector
    token_count: Count = 0
    usage_metadata: _Usage | None = None


_decode_generated = decoder(_Generated, "usageMetadata")
_decode_embedded = decoder(_Embedded, "usageMetadata", "tokenCount")


def read_generate_content(raw: bytes | Raw) -> Reply:
    generated = _decode_generated(raw)
    counts = generated.usage_metadata
    blocked = broken = None
    searches = 0
    if generated.candidates:
        blocked, broken = _verdict(generated.candidates)
        searches = _searches(generated.candidates, generated.model_version or "")
    elif generated.prompt_feedback and generated.prompt_feedback.block_reason:
        blocked = generated.prompt_feedback.block_reason
    elif counts and counts.prompt_token_count:
        broken = "no_candidates"
    else:
        raise UnreadableReply("The reply has neither candidates nor a reason for their absence.")
    tier = tier_named(counts.service_tier) if counts else None
    usage = _count(counts, searches) if counts else None
    if usage:
        return Reply(usage, False, blocked, False, broken, tier)
    return Reply(estimated_usage(raw, "candidates", searches), True, blocked, False, broken, tier)


def read_embed_content(raw: bytes | Raw) -> Reply:
    embedded = _decode_embedded(raw)
    usage = _count(embedded.usage_metadata, 0) if embedded.usage_metadata else None
    return Reply(usage or Usage(embedded.token_count), estimated=not (usage or embedded.token_count))


def _verdict(candidates: list[_Candidate]) -> tuple[str | None, str | None]:
    """Why the answer is blocked, and why it is broken. One usable candidate among several is enough."""
    blocked = broken = None
    for candidate in candidates:
        finish = candidate.finish_reason
        if finish in _USABLE_FINISHES:
            return None, None
        if finish in BLOCKING_FINISHES:
            blocked = finish
        elif finish in _BROKEN_FINISHES or not (candidate.content and candidate.content.parts):
            broken = finish or "no_content"
        else:
            return None, None
    return blocked, None if blocked else broken


def _searches(candidates: list[_Candidate], model: str) -> int:
    queries = 0
    for candidate in candidates:
        if grounding := candidate.grounding_metadata:
            queries += len({*grounding.web_search_queries} - {""}) + len({*grounding.image_search_queries} - {""})
    # Before Gemini 3 the fee is for a grounded prompt, however many queries it took.
    return 1 if queries and model.removeprefix("models/").startswith(("gemini-1.", "gemini-2.")) else queries


def _count(counts: _Usage, searches: int) -> Usage | None:
    cached = counts.cached_content_token_count
    output = counts.candidates_token_count + counts.thoughts_token_count
    if not (counts.prompt_token_count or output) or cached > counts.prompt_token_count:
        return None
    fresh = counts.prompt_token_count - cached + counts.tool_use_prompt_token_count
    given = _media(counts.prompt_tokens_details or counts.prompt_token_details)
    kept, made = _media(counts.cache_tokens_details), _media(counts.candidates_tokens_details)
    if not (given or kept or made):
        return Usage(fresh, cached, 0, output, counts.thoughts_token_count, web_searches=searches)
    uncached = {kind: count - kept.get(kind, 0) for kind, count in given.items()}
    audio, image, video = _shares(fresh, uncached, "AUDIO", "IMAGE", "VIDEO")
    output_audio, output_image, output_video = _shares(counts.candidates_token_count, made, "AUDIO", "IMAGE", "VIDEO")
    return Usage(
        input=fresh,
        cache_read=cached,
        output=output,
        reasoning=counts.thoughts_token_count,
        input_audio=audio,
        input_image=image,
        input_video=video,
        cache_read_audio=min(kept.get("AUDIO", 0), cached),
        output_audio=output_audio,
        output_image=output_image,
        output_video=output_video,
        web_searches=searches,
    )


def _media(details: tuple[_Modality, ...]) -> dict[str, int]:
    counts = {}
    for detail in details:
        if detail.modality != "TEXT":
            counts[detail.modality] = detail.token_count
    return counts


def _shares(total: int, counts: dict[str, int], *kinds: str) -> list[int]:
    """The count of each kind, held to what is left of the total."""
    shares = []
    for kind in kinds:
        shares.append(max(0, min(counts.get(kind, 0), total)))
        total -= shares[-1]
    return shares
