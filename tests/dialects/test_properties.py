import copy
import json
from contextlib import suppress
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelgate.dialects import (
    BadRequest,
    UnreadableReply,
    check_fit,
    inspect_request,
    read_reply,
    render_request,
    translate_reply,
    wire_endpoint,
)
from modelgate.providers.capabilities import model_profile
from tests.dialects.helpers import (
    CHAT,
    CONTENTS,
    GEMINI,
    KINDS,
    MESSAGES,
    anthropic_reply,
    as_sdk_object,
    chat_reply,
    gemini_reply,
    send,
)
from tests.dialects.same_request import CITY, SAME_REQUEST

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
LINK = "https://example.com/a.png"
PDF = {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}
REQUESTS = [
    *SAME_REQUEST.items(),
    (
        CHAT,
        {
            "messages": [
                {
                    "role": "user",
                    "content": [
                        {"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAA"}},
                        {"type": "image_url", "image_url": {"url": LINK, "detail": "auto"}},
                    ],
                },
                {
                    "role": "assistant",
                    "content": "a",
                    "refusal": "b",
                    "extra_content": {"anthropic": {"thinking_blocks": [{"type": "thinking"}]}},
                },
            ],
            "reasoning_effort": "low",
            "n": 1,
            "stream": False,
            "top_k": 1,
            "tools": [{"type": "function", "function": {"name": "f", "strict": True, "parameters": CITY}}],
        },
    ),
    (
        MESSAGES,
        {
            "system": [{"type": "text", "text": "a"}],
            "messages": [
                {
                    "role": "user",
                    "content": [
                        {"type": "document", "source": PDF},
                        {"type": "image", "source": {"type": "url", "url": LINK}},
                        {
                            "type": "tool_result",
                            "tool_use_id": "a",
                            "is_error": True,
                            "content": [{"type": "text", "text": "a"}],
                        },
                    ],
                }
            ],
            "thinking": {"type": "enabled", "budget_tokens": 1024},
            "output_config": {"effort": "low"},
            "metadata": {"user_id": "u"},
        },
    ),
    (
        GEMINI,
        {
            "contents": [
                {
                    "parts": [
                        {"fileData": {"fileUri": LINK, "mimeType": "image/png"}},
                        {"text": "a", "thought": True, "thoughtSignature": "AAAA"},
                    ]
                }
            ],
            "generationConfig": {
                "responseSchema": {
                    "type": "OBJECT",
                    "properties": {"a": {"nullable": True, "ref": "#/defs/a"}},
                    "propertyOrdering": ["a"],
                },
                "thinkingConfig": {"thinkingBudget": 5},
                "candidateCount": 1,
                "topK": 1.0,
            },
        },
    ),
    (
        "responses",
        {
            "input": [
                {"role": "user", "content": [{"type": "input_image", "image_url": LINK}]},
                {"type": "function_call_output", "output": "a"},
            ],
            "instructions": "a",
            "tools": [{"type": "shell", "environment": {"type": "local"}}],
            "text": {"format": {"type": "json_schema"}},
            "max_output_tokens": 20,
        },
    ),
    ("embeddings", {"input": ["a"], "dimensions": 3, "encoding_format": "float"}),
    ("moderations", {"input": ["a", {"type": "image_url", "image_url": {"url": LINK}}]}),
    ("embed_content", {"content": CONTENTS[0], "outputDimensionality": 3}),
]
REPLIES = {
    CHAT: chat_reply({"content": "a", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]}),
    MESSAGES: anthropic_reply(
        [{"type": "thinking", "thinking": "a"}, {"type": "tool_use", "id": "c", "name": "f", "input": {}}]
    ),
    GEMINI: gemini_reply([{"text": "a"}, {"functionCall": {"name": "f", "args": {}}}]),
}
ODD_VALUES = [None, True, 0, -1, 1.5, 2**70, "", "x", "text", [], [None], [[]], [{}], ["x"], {}, {"x": []}]
any_json = st.recursive(
    st.sampled_from(ODD_VALUES) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["messages", "contents", "input", "role", "content", "parts", "type", "text"]),
            inner,
            max_size=3,
        )
    ),
    max_leaves=8,
).map(copy.deepcopy)


def variants(value, replacements):
    """The value with one thing in it, at any depth, replaced or left out."""
    yield from replacements
    if isinstance(value, dict):
        for key, inner in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from ({**value, key: changed} for changed in variants(inner, replacements))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from ([*value[:index], changed, *value[index + 1 :]] for changed in variants(inner, replacements))


def check_sent_or_refused(endpoint, given_body):
    """Fails on any error but BadRequest, and on a body that rendering has changed."""
    text = json.dumps(given_body)
    body = json.loads(text)
    try:
        demand = inspect_request(endpoint, body)
    except BadRequest:
        return
    assert 0 <= demand.input_tokens + (demand.output_cap or 0) * demand.answers < 2**30
    before = json.dumps(body)
    for kind in KINDS.values():
        profile = model_profile(kind, "made-up")
        if target := wire_endpoint(endpoint, profile):
            with suppress(BadRequest):
                check_fit(demand, profile, batch=True)
                render_request(endpoint, target, body, profile, 4096, batch=True)
    assert json.dumps(body) == before


@pytest.mark.parametrize(("endpoint", "body"), REQUESTS)
def test_a_request_with_any_one_fault_is_sent_or_refused_and_never_changed(endpoint, body):
    for variant in variants(body, ODD_VALUES):
        check_sent_or_refused(endpoint, variant)


@quick
@given(any_json)
def test_any_json_is_sent_or_refused(value):
    for endpoint, body in REQUESTS:
        check_sent_or_refused(endpoint, value)
        for key in body:
            check_sent_or_refused(endpoint, {**body, key: value})


@pytest.mark.parametrize(("source", "target"), list(permutations(KINDS, 2)))
def test_a_reply_with_any_one_fault_is_unreadable_or_valid_for_the_callers_sdk(source, target):
    for variant in variants(REPLIES[source], ODD_VALUES):
        with suppress(UnreadableReply):
            assert read_reply(source, json.dumps(variant).encode()).usage.input >= 0
            as_sdk_object(source, target, variant)


@quick
@given(st.lists(st.text(min_size=1), min_size=4, max_size=4))
def test_a_round_trip_keeps_every_text(texts):
    roles = "system", "user", "assistant", "user"
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    for first, second in permutations((MESSAGES, GEMINI)):
        there = send(first, send(CHAT, {"messages": messages}, KINDS[first]), KINDS[second])
        assert send(second, there, "openai")["messages"] == messages

        raw = json.dumps(chat_reply({"content": texts[0]})).encode()
        for source, target in (CHAT, first), (first, second), (second, CHAT):
            raw = translate_reply(source, target, raw, 0, model="m", now=1)
        assert json.loads(raw)["choices"][0]["message"]["content"] == texts[0]
