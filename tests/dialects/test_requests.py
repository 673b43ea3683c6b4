import copy

import pytest

from modelgate.dialects import BadRequest, inspect_request, render_request, wire_endpoint
from modelgate.providers.capabilities import model_profile, owns_model, provider_profile
from tests.dialects.helpers import CHAT, CONTENTS, GEMINI, HELLO, KINDS, MESSAGES, refusal, send

OWN_KIND = {**KINDS, "responses": "openai", "embeddings": "openai", "moderations": "openai"}
BIG = "A" * 2_000_000
ADD_ADVISOR = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"type": "advisor_1"}}}


def user(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def gemini_user(*parts):
    return {"contents": [{"parts": list(parts)}]}


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def test_a_loose_gemini_request_equals_the_clean_one_and_keeps_the_users_own_keys():
    """F1"""
    schema = {"type": "object", "properties": {"first_name": {"default": None}}}
    call = {"name": "f", "args": {"user_id": None}}
    loose = {
        "system_instruction": {"parts": {"text": "Be brief"}},
        "contents": [{"role": "model", "parts": [{"function_call": call}]}],
        "generation_config": {"max_output_tokens": 9.0, "top_p": None, "response_json_schema": copy.deepcopy(schema)},
        "tools": None,
    }
    assert inspect_request(GEMINI, loose).output_cap == 9
    assert loose == {
        "systemInstruction": {"parts": [{"text": "Be brief"}]},
        "contents": [{"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"user_id": None}}}]}],
        "generationConfig": {"maxOutputTokens": 9, "responseJsonSchema": schema},
    }


@pytest.mark.parametrize("kind", KINDS.values())
def test_a_null_is_the_same_as_no_field(kind):
    """F1"""
    assert send(CHAT, {"messages": HELLO, "top_p": None, "n": None}, kind) == send(CHAT, {"messages": HELLO}, kind)


def test_a_request_in_the_models_own_dialect_passes_as_it_is_with_its_new_fields():
    body = {"messages": HELLO, "next_years_field": {"a": 1}}
    inspect_request(CHAT, body)
    assert render_request(CHAT, CHAT, body, model_profile("openai", "gpt-4o"), 4096, batch=True) is body
    assert body["next_years_field"] == {"a": 1}


def test_anthropic_gets_the_cap_that_it_requires_within_the_models_limit():
    body = {"messages": HELLO}
    sent = render_request(MESSAGES, MESSAGES, body, model_profile("anthropic", "claude-3-haiku"), 9000, batch=True)
    assert (sent["max_tokens"], "max_tokens" in body) == (4096, False)


@pytest.mark.parametrize(
    ("endpoint", "body", "model", "field"),
    [
        (CHAT, {"contents": CONTENTS}, "m", "contents"),
        (CHAT, {"messages": []}, "m", "messages"),
        (CHAT, {"messages": [{"role": "robot", "content": "x"}]}, "m", "messages[0].role"),
        (CHAT, {"messages": HELLO, "n": True}, "m", "n"),
        (CHAT, {"messages": HELLO, "n": 10**6}, "m", "n"),
        (CHAT, {"messages": HELLO, "max_tokens": -1}, "m", "max_tokens"),
        (CHAT, {"messages": HELLO, "max_tokens": "9"}, "m", "max_tokens"),
        (CHAT, {"messages": HELLO, "max_completion_tokens": 2**40}, "m", "max_completion_tokens"),
        (CHAT, {"messages": HELLO, "max_completion_tokens": 20_000}, "gpt-4o-mini", "max_completion_tokens"),
        (CHAT, {"messages": HELLO, "max_tokens": 5}, "o3", "max_tokens"),
        (CHAT, {"messages": HELLO}, "gpt-realtime", "model"),
        (CHAT, user(image("cat.png")), "m", "messages[0].content[0].image_url.url"),
        (MESSAGES, {"messages": [{"role": "system", "content": "x"}, *HELLO]}, "m", "messages[0].role"),
        (MESSAGES, {"messages": HELLO, "max_tokens": 70_000}, "claude-haiku-4-5", "max_tokens"),
        (MESSAGES, {"messages": HELLO, "max_tokens": 0}, "m", "max_tokens"),
        (MESSAGES, {"messages": HELLO, "speed": "fast"}, "m", "speed"),
        (MESSAGES, {"messages": [*HELLO, {"role": "assistant", "content": "{"}]}, "claude-opus-4-6", "messages[1]"),
        (MESSAGES, {"messages": HELLO, "tool_choice": {"type": "any"}}, "claude-opus-5-5", "tool_choice"),
        (MESSAGES, {"messages": HELLO, "thinking": {"type": "enabled", "budget_tokens": 5000}}, "m", "max_tokens"),
        ("responses", {"input": "x", "response_format": {"type": "json_object"}}, "m", "response_format"),
        (GEMINI, {"messages": HELLO}, "m", "messages"),
        (GEMINI, {"contents": CONTENTS, "service_tier": "flex"}, "m", "serviceTier"),
        (GEMINI, {"contents": CONTENTS, "generationConfig": {}, "generation_config": {}}, "m", "generationConfig"),
        ("embeddings", {"input": ["a", ""]}, "m", "input[1]"),
        ("moderations", {"input": 5}, "m", "input"),
    ],
)
def test_what_is_certain_to_fail_is_refused_by_name(endpoint, body, model, field):
    """F3"""
    assert refusal(endpoint, body, OWN_KIND[endpoint], model).field == field


def test_only_a_live_call_can_stream():
    body = {"messages": HELLO, "stream": True}
    error = refusal(CHAT, body, "openai")
    assert (error.code, error.field) == ("batch_capability_not_supported", "stream")
    assert error.message == "Batches cannot stream. Remove stream=true or use the live endpoint."
    assert send(CHAT, body, "openai", batch=False) == body


@pytest.mark.parametrize(
    ("endpoint", "body"),
    [
        (CHAT, user({"type": "file", "file": {"file_id": "file-1"}})),
        (CHAT, user(image("https://generativelanguage.googleapis.com/v1beta/files/abc"))),
        (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]}),
        ("responses", {"input": "x", "previous_response_id": "resp_1"}),
        ("responses", {"input": "x", "conversation": "conv_1"}),
        ("responses", {"prompt": {"id": "pmpt_1"}}),
        ("responses", {"input": [{"id": "msg_1"}]}),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        ("responses", {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
        ("responses", {"input": [{"type": "function_call_output", "output": [{"file_id": "file-1"}]}]}),
        ("responses", {"input": "x", "tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}),
        (MESSAGES, {"messages": HELLO, "container": "container_1"}),
        (MESSAGES, user({"type": "tool_result", "content": [{"type": "image", "source": {"type": "file"}}]})),
        (GEMINI, {"contents": CONTENTS, "cached_content": "cachedContents/1"}),
        (GEMINI, gemini_user({"file_data": {"file_uri": "files/abc"}})),
        (GEMINI, gemini_user({"fileData": {"fileUri": "https://proxy.example/v1beta/files/abc"}})),
        (GEMINI, gemini_user({"fileData": {"fileUri": "gs://bucket/a.pdf"}})),
    ],
)
def test_a_request_cannot_point_at_an_object_stored_at_the_provider(endpoint, body):
    assert "stored at the provider" in refusal(endpoint, body, OWN_KIND[endpoint], batch=False).message


@pytest.mark.parametrize(
    ("endpoint", "body"),
    [
        ("responses", {"input": "x", "background": True}),
        ("responses", {"input": "x", "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}),
        ("responses", {"input": "x", "tools": [{"type": "next_years_tool"}]}),
        (MESSAGES, {"messages": HELLO, "tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
        (MESSAGES, user(ADD_ADVISOR)),
        (MESSAGES, user({"type": "compaction", "content": "x", "tool_changes": [ADD_ADVISOR]})),
        (GEMINI, {"contents": CONTENTS, "tools": [{"google_maps": {}}]}),
    ],
)
def test_a_request_cannot_start_work_that_could_not_be_billed(endpoint, body):
    assert "cannot be billed" in refusal(endpoint, body, OWN_KIND[endpoint], batch=False).message


def test_the_demand_counts_answers_inputs_and_the_tier():
    """F4"""
    demand = inspect_request(CHAT, {"messages": HELLO, "n": 40, "service_tier": "priority"})
    assert (demand.answers, demand.output_cap, demand.tier) == (40, None, "priority")
    demand = inspect_request("embeddings", {"input": ["a", "b", "c"]})
    assert (demand.inputs, demand.output_cap) == (3, 0)
    demand = inspect_request("embeddings", {"input": [5, 6, 7]})
    assert (demand.inputs, demand.input_tokens) == (1, 3)


@pytest.mark.parametrize(
    ("endpoint", "body"),
    [
        (CHAT, user(image(f"data:image/png;base64,{BIG}"))),
        (CHAT, user(image("https://example.com/cat.png"))),
        (MESSAGES, user({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BIG}})),
        (GEMINI, gemini_user({"inline_data": {"mime_type": "image/png", "data": BIG}})),
        ("responses", {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": f"data:,{BIG}"}]}]}),
    ],
)
def test_an_image_counts_as_an_image_whatever_its_bytes(endpoint, body):
    """F4"""
    demand = inspect_request(endpoint, body)
    assert 1600 <= demand.input_tokens <= 1620
    assert "images" in demand.features


def test_the_estimate_counts_tools_and_dense_scripts():
    def estimate(text, **rest):
        return inspect_request(CHAT, {"messages": [{"role": "user", "content": text}], **rest}).input_tokens

    assert estimate("word" * 100) == 104
    assert estimate("語" * 400) >= 400
    assert estimate("", tools=[{"type": "function", "function": {"name": "f", "description": "word" * 100}}]) > 100


def test_deep_nesting_is_refused():
    nested = {}
    for _ in range(5000):
        nested = {"a": nested}
    with pytest.raises(BadRequest, match="nested too deeply"):
        inspect_request(GEMINI, {"contents": CONTENTS, "x": nested})


@pytest.mark.parametrize("endpoint", [CHAT, MESSAGES])
def test_temperature_reaches_claude_unless_the_model_refuses_it(endpoint):
    """F5"""
    body = {"messages": HELLO, "temperature": 0.2}
    for model in "claude-haiku-4-5", "claude-sonnet-4-6", "claude-made-up":
        assert send(endpoint, body, "anthropic", model)["temperature"] == 0.2
    assert refusal(endpoint, body, "anthropic", "claude-opus-4-7").field == "temperature"


@pytest.mark.parametrize(
    ("endpoint", "kind", "model", "wire"),
    [
        (CHAT, "anthropic", "anything", MESSAGES),
        (MESSAGES, "openai-compatible", "llama", CHAT),
        ("embeddings", "gemini", "gemini-embedding-001", "embed_content"),
        ("moderations", "openai", "made-up", "moderations"),
        ("responses", "anthropic", "anything", None),
        ("embeddings", "anthropic", "anything", None),
        ("embeddings", "openai", "gpt-4o", None),
        (CHAT, "openai", "text-embedding-3-small", None),
        (CHAT, "openai", "gpt-5-pro", None),
        (CHAT, "gemini", "gemini-2.5-flash-image", None),
    ],
)
def test_each_model_is_sent_a_dialect_that_it_speaks(endpoint, kind, model, wire):
    assert wire_endpoint(endpoint, model_profile(kind, model)) == wire


@pytest.mark.parametrize(
    ("model", "owners"),
    [
        ("o3", ["openai"]),
        ("ft:gpt-4o:acme::1", ["openai"]),
        ("text-embedding-3-small", ["openai"]),
        ("text-embedding-004", ["gemini"]),
        ("claude-sonnet-5", ["anthropic"]),
        ("llama-4", []),
    ],
)
def test_a_model_name_has_at_most_one_owner(model, owners):
    assert [kind for kind in (*KINDS.values(), "openai-compatible") if owns_model(kind, model)] == owners


def test_a_server_with_no_batch_api_still_takes_jobs():
    assert [provider_profile(kind).batch for kind in (*KINDS.values(), "openai-compatible")] == [True] * 3 + [False]
    assert send(CHAT, {"messages": HELLO}, "openai-compatible") == {"messages": HELLO}


@pytest.mark.parametrize(
    ("endpoint", "body"),
    [
        *((CHAT, {"messages": [{"role": "assistant", key: BIG}]}) for key in ("refusal", "reasoning_content", "name")),
        (CHAT, user({"type": "file", "file": {"file_data": f"data:text/plain;base64,{BIG}"}})),
        (MESSAGES, user({"type": "document", "context": BIG, "source": {"type": "text", "data": "x"}})),
        (MESSAGES, {"messages": HELLO, "output_format": {"schema": {"description": BIG}}}),
        (GEMINI, gemini_user({"inlineData": {"mimeType": "application/json", "data": BIG}})),
        (GEMINI, {"contents": CONTENTS, "generationConfig": {"responseFormat": {"text": {"schema": {"title": BIG}}}}}),
    ],
    ids=range(8),
)
def test_text_counts_as_text_wherever_it_stands(endpoint, body):
    assert inspect_request(endpoint, body).input_tokens >= len(BIG) // 4


def test_the_other_spelling_of_geminis_json_schema_keeps_the_users_own_keys():
    body = {"contents": CONTENTS, "generationConfig": {"_responseJsonSchema": {"properties": {"a_b": {"const": None}}}}}
    assert send(GEMINI, body, "gemini") == body
