import pytest

from modelgate.dialects import UnreadableReply, Usage, read_reply
from tests.dialects.helpers import (
    CHAT,
    GEMINI,
    KINDS,
    MESSAGES,
    anthropic_reply,
    chat_reply,
    gemini_reply,
    read,
    text_reply,
)

TEXT = [{"type": "text", "text": "Hi"}]


def test_gemini_thoughts_are_output_and_its_cache_is_not_input():
    """B5"""
    counts = {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": 800,
        "toolUsePromptTokenCount": 5,
        "candidatesTokenCount": 40,
        "thoughtsTokenCount": 700,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 300}, {"modality": "IMAGE", "tokenCount": 20}],
        "cacheTokensDetails": [{"modality": "AUDIO", "tokenCount": 250}],
        "serviceTier": "SERVICE_TIER_FLEX",
    }
    reply = read(GEMINI, gemini_reply([{"text": "Hi"}], usageMetadata=counts))
    assert reply.usage == Usage(205, 800, 0, 740, 700, input_audio=50, input_image=20, cache_read_audio=250)
    assert reply.tier == "flex"


def test_video_that_gemini_makes_is_counted_apart():
    made = [{"modality": "VIDEO", "tokenCount": 30}]
    counts = {"promptTokenCount": 5, "candidatesTokenCount": 40, "candidatesTokensDetails": made}
    assert read(GEMINI, gemini_reply([{"text": "Hi"}], usageMetadata=counts)).usage == Usage(
        5, 0, 0, 40, output_video=30
    )


def test_a_response_counts_its_cache_writes_and_searches():
    """B5"""
    details = {"cached_tokens": 20, "cache_write_tokens": 30, "cache_write_tokens_details": {"ttl_12h_tokens": 10}}
    output = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page", "search")]
    usage = {"input_tokens": 90, "output_tokens": 7, "input_tokens_details": details}
    reply = read("responses", {"output": output, "usage": usage, "service_tier": "priority"})
    assert (reply.usage, reply.tier) == (Usage(40, 20, 30, 7, cache_write_long=10, web_searches=2), "priority")


def test_anthropic_counts_compaction_speed_and_place():
    usage = {
        "input_tokens": 10,
        "output_tokens": 5,
        "cache_read_input_tokens": 800,
        "cache_creation_input_tokens": 30,
        "cache_creation": {"ephemeral_5m_input_tokens": 10, "ephemeral_1h_input_tokens": 20},
        "iterations": [{"type": kind, "input_tokens": 100, "output_tokens": 50} for kind in ("compaction", "message")],
        "server_tool_use": {"web_search_requests": 3},
        "speed": "fast",
        "inference_geo": "us",
    }
    reply = read(MESSAGES, anthropic_reply(TEXT, usage=usage))
    assert (reply.usage, reply.tier) == (Usage(110, 800, 30, 55, 0, 20, web_searches=3, us_only=True), "fast")


@pytest.mark.parametrize(("model", "fees"), [("gemini-2.5-flash", 1), ("gemini-3.5-flash", 2)])
def test_gemini_searches_are_counted_as_the_model_is_billed(model, fees):
    body = gemini_reply([{"text": "Hi"}], modelVersion=model)
    body["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["a", "b"]}
    assert read(GEMINI, body).usage.web_searches == fees


@pytest.mark.parametrize("endpoint", KINDS)
@pytest.mark.parametrize("count", [None, "many", -5, 2**40])
def test_unreadable_usage_is_flagged_and_estimated(endpoint, count):
    """B5"""
    body = text_reply(endpoint, "word" * 100)
    key = "usageMetadata" if endpoint == GEMINI else "usage"
    first, second = body[key]
    for usage in None, {"units": 3}, "none", {first: 0, second: 0}, {first: 10, second: count}:
        reply = read(endpoint, {**body, key: usage})
        assert (reply.estimated, reply.usage) == (True, Usage(output=100))


@pytest.mark.parametrize("endpoint", KINDS)
@pytest.mark.parametrize("counts", [(10, 0), (0, 10)])
def test_a_count_of_zero_beside_another_is_billed_as_reported(endpoint, counts):
    body = text_reply(endpoint, "word" * 100)
    key = "usageMetadata" if endpoint == GEMINI else "usage"
    reply = read(endpoint, {**body, key: dict(zip(body[key], counts, strict=True))})
    assert (reply.estimated, reply.usage.input, reply.usage.output) == (False, *counts)


def test_only_moderations_need_no_usage():
    assert not read("moderations", {"results": [{"flagged": False}]}).estimated
    assert read("embed_content", {"embedding": {"values": [0.5]}}).estimated


@pytest.mark.parametrize("endpoint", [*KINDS, "responses", "embeddings", "moderations", "embed_content"])
@pytest.mark.parametrize(
    "raw", [b"", b"{}", b"null", b"[]", b"<html>", b'{"error":{"message":"x"}}', b'{"choices":[]}']
)
def test_an_empty_or_foreign_body_is_unreadable(endpoint, raw):
    with pytest.raises(UnreadableReply):
        read_reply(endpoint, raw)


@pytest.mark.parametrize(
    ("endpoint", "body", "blocked", "broken"),
    [
        (CHAT, chat_reply({"refusal": "No."}), "refusal", None),
        (CHAT, chat_reply({}, "content_filter"), "content_filter", None),
        ("responses", {"output": [], "status": "failed", "error": {"code": "bio_policy"}}, "bio_policy", None),
        ("responses", {"output": [], "status": "failed", "error": {"code": "server_error"}}, None, "server_error"),
        (MESSAGES, anthropic_reply(TEXT, "schema_enforcement_failed"), None, "schema_enforcement_failed"),
        (GEMINI, gemini_reply([], "RECITATION"), "RECITATION", None),
        (GEMINI, gemini_reply([], "MALFORMED_FUNCTION_CALL"), None, "MALFORMED_FUNCTION_CALL"),
    ],
)
def test_a_refusal_is_told_from_a_broken_answer(endpoint, body, blocked, broken):
    reply = read(endpoint, body)
    assert (reply.blocked, reply.broken, reply.estimated) == (blocked, broken, False)


@pytest.mark.parametrize(
    ("content", "category", "free"), [([], "cyber", True), ([], None, True), ([], "bio", False), (TEXT, "cyber", False)]
)
def test_some_anthropic_refusals_before_any_output_are_free(content, category, free):
    reply = read(MESSAGES, anthropic_reply(content, "refusal", stop_details={"category": category}))
    assert (reply.blocked, reply.free, reply.usage.input) == (category or "refusal", free, 10)


@pytest.mark.parametrize(
    ("model", "fees"),
    [
        ("gpt-4o-mini-search-preview-2025-03-11", 1),
        ("gpt-5-search-api", 1),
        ("ft:gpt-4o-mini-2024-07-18:acme:product-search-api:abc", 0),
        ("acme/code-search-7b", 0),
    ],
)
def test_only_openais_search_models_pay_for_a_search(model, fees):
    assert read(CHAT, chat_reply({"content": "Hi"}, model=model)).usage.web_searches == fees


@pytest.mark.parametrize(("total", "output"), [(132, 100), (226, 194), (None, 100), ("many", 100)])
def test_reasoning_is_added_to_the_output_only_where_the_total_shows_it_apart(total, output):
    usage = {"prompt_tokens": 32, "completion_tokens": 100, "total_tokens": total}
    usage["completion_tokens_details"] = {"reasoning_tokens": 94}
    assert read(CHAT, chat_reply({"content": "Hi"}, usage=usage)).usage == Usage(32, 0, 0, output, 94)


@pytest.mark.parametrize("keys", [["reasoning"], ["reasoning_content"], ["reasoning", "reasoning_content"]])
def test_an_estimate_counts_reasoning_once_under_either_name(keys):
    assert read(CHAT, chat_reply(dict.fromkeys(keys, "word" * 100), usage=None)).usage.output == 100


def test_media_in_a_gemini_embedding_is_counted_apart():
    details = [{"modality": "AUDIO", "tokenCount": 250}, {"modality": "VIDEO", "tokenCount": 40}]
    body = {"embedding": {"values": [0.5]}, "usageMetadata": {"promptTokenCount": 300, "promptTokenDetails": details}}
    assert read("embed_content", body).usage == Usage(300, input_audio=250, input_video=40)


@pytest.mark.parametrize(
    ("content", "thinking_tokens"),
    [([{"type": "thinking", "thinking": "", "signature": "s"}], 0), ([{"type": "redacted_thinking"}], 0), ([], 900)],
)
def test_a_refusal_after_hidden_thinking_is_billed(content, thinking_tokens):
    usage = {"input_tokens": 10, "output_tokens": 900, "output_tokens_details": {"thinking_tokens": thinking_tokens}}
    reply = read(MESSAGES, anthropic_reply(content, "refusal", usage=usage))
    assert (reply.blocked, reply.free) == ("refusal", False)
