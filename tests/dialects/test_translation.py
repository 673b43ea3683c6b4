import base64
import json
import struct
from itertools import permutations

import openai
import pytest
from google.genai import types as genai

from modelgate.dialects import inspect_request, translate_reply
from tests.dialects.helpers import (
    CHAT,
    CONTENTS,
    GEMINI,
    HELLO,
    KINDS,
    MESSAGES,
    anthropic_reply,
    as_sdk_object,
    chat_reply,
    gemini_reply,
    read,
    refusal,
    send,
)
from tests.dialects.same_request import CITY, SAME_REQUEST

PAIRS = list(permutations(KINDS, 2))
NESTED = {"type": "object", "properties": {"minimum": {"type": "array", "items": CITY}}}
SIGNATURE = base64.b64encode(b"\xfb\xff signed").decode()
THINKING = [{"type": "thinking", "thinking": "Hm", "signature": "sig"}, {"type": "redacted_thinking", "data": "xyz"}]


def with_schema(schema, **rest):
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, **rest}}
    return {"messages": HELLO, "response_format": form}


def gemini_with(**config):
    return {"contents": CONTENTS, "generationConfig": config}


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_one_request_reads_the_same_in_every_dialect(source, target):
    assert send(source, SAME_REQUEST[source], KINDS[target]) == SAME_REQUEST[target]


def test_every_system_message_arrives_in_order():
    """D2"""
    body = {"messages": [{"role": "system", "content": "One"}, *HELLO, {"role": "developer", "content": "Two"}]}
    assert [block["text"] for block in send(CHAT, body, "anthropic")["system"]] == ["One", "Two"]
    assert send(CHAT, body, "gemini")["systemInstruction"] == {"parts": [{"text": "One"}, {"text": "Two"}]}


@pytest.mark.parametrize(
    ("source", "body", "kind", "field"),
    [
        (CHAT, {"messages": HELLO, "logit_bias": {"1": 5}}, "gemini", "logit_bias"),
        (CHAT, {"messages": HELLO, "seed": 0}, "anthropic", "seed"),
        (CHAT, {"messages": HELLO, "n": 2}, "anthropic", "n"),
        (CHAT, {"messages": HELLO, "temperature": 1.5}, "anthropic", "temperature"),
        (CHAT, {"messages": [{**HELLO[0], "name": "Ann"}]}, "anthropic", "messages[0].name"),
        (
            CHAT,
            {"messages": [{"role": "tool", "tool_call_id": "a", "content": ""}]},
            "gemini",
            "messages[0].tool_call_id",
        ),
        (
            CHAT,
            with_schema({"anyOf": [{"maxLength": 3}]}),
            "anthropic",
            "response_format.json_schema.schema.anyOf[0].maxLength",
        ),
        (CHAT, with_schema({"items": {"$ref": "#"}}), "anthropic", "response_format.json_schema.schema.items.$ref"),
        (MESSAGES, {"messages": HELLO, "top_k": 5}, "openai", "top_k"),
        (MESSAGES, {"messages": HELLO, "metadata": {"user_id": "u"}}, "gemini", "metadata.user_id"),
        (MESSAGES, {"messages": HELLO, "stop_sequences": list("abcde")}, "openai", "stop_sequences"),
        (MESSAGES, {"system": "Hi", "messages": [{"role": "user", "content": ""}]}, "gemini", "messages[0]"),
        (GEMINI, {"contents": CONTENTS, "safetySettings": [{"threshold": "OFF"}]}, "openai", "safetySettings"),
        (GEMINI, {"contents": CONTENTS, "tools": [{"googleSearch": {}}]}, "openai", "tools[0].googleSearch"),
        (GEMINI, gemini_with(seed=1), "anthropic", "generationConfig.seed"),
        (GEMINI, gemini_with(responseSchema={"minimum": 1}), "anthropic", "generationConfig.responseSchema.minimum"),
        (MESSAGES, {"messages": HELLO, "tool_choice": {"type": "any"}}, "openai", "tool_choice"),
        (
            GEMINI,
            {"contents": CONTENTS, "toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
            "openai",
            "toolConfig.functionCallingConfig.mode",
        ),
        ("embeddings", {"input": ["a", "b"]}, "gemini", "input"),
        ("embed_content", {"content": CONTENTS[0], "task_type": "CLUSTERING"}, "openai", "taskType"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_the_callers_name_for_it(source, body, kind, field):
    """D2"""
    error = refusal(source, body, kind)
    assert error.field == field
    assert error.message.startswith(f"{field} ")


@pytest.mark.parametrize("kind", ["anthropic", "gemini"])
def test_a_field_that_asks_for_nothing_is_no_obstacle(kind):
    idle = {"n": 1, "presence_penalty": 0, "logprobs": False, "store": False, "tools": [], "tool_choice": "auto"}
    assert send(CHAT, {"messages": HELLO, **idle}, kind) == send(CHAT, {"messages": HELLO}, kind)


@pytest.mark.parametrize("batch", [True, False])
@pytest.mark.parametrize("strict", [{}, {"strict": True}, {"strict": False}])
def test_a_nested_schema_always_reaches_the_provider(batch, strict):
    """D4"""
    body = with_schema(NESTED, **strict)
    config = send(CHAT, body, "gemini", batch=batch)["generationConfig"]
    assert config == {"responseMimeType": "application/json", "responseJsonSchema": NESTED}
    form = send(CHAT, body, "anthropic", batch=batch)["output_config"]["format"]
    assert form == {"type": "json_schema", "schema": {**NESTED, "additionalProperties": False}}


def test_a_definition_used_twice_is_not_recursion():
    use = {"$ref": "#/$defs/City"}
    schema = {"properties": {"a": use, "b": use}, "additionalProperties": False, "$defs": {"City": CITY}}
    assert send(CHAT, with_schema(schema), "anthropic")["output_config"]["format"]["schema"] == schema


def test_geminis_own_schema_becomes_a_json_schema():
    properties = {"a_b": {"type": "STRING", "nullable": True}, "type": {"type": "ARRAY", "max_items": "3"}}
    body = gemini_with(responseSchema={"type": "OBJECT", "properties": properties, "property_ordering": ["type"]})
    sent = send(GEMINI, body, "openai")["response_format"]["json_schema"]
    assert sent["strict"] is False
    assert list(sent["schema"]["properties"].items()) == [
        ("type", {"type": "array", "maxItems": 3}),
        ("a_b", {"anyOf": [{"type": "string"}, {"type": "null"}]}),
    ]


def test_reasoning_effort_takes_the_form_that_the_model_knows():
    body = {"messages": HELLO, "reasoning_effort": "medium"}
    sent = send(CHAT, body, "anthropic", "claude-opus-5")
    assert (sent["thinking"], sent["output_config"]) == ({"type": "adaptive"}, {"effort": "medium"})
    assert send(CHAT, body, "anthropic", "claude-haiku-4-5")["thinking"] == {"type": "enabled", "budget_tokens": 3072}
    for model, config in (
        ("gemini-2.5-flash", {"thinkingBudget": 8192}),
        ("gemini-3.5-flash", {"thinkingLevel": "MEDIUM"}),
    ):
        assert send(CHAT, body, "gemini", model)["generationConfig"] == {"thinkingConfig": config}
        assert send(GEMINI, gemini_with(thinkingConfig=config), "openai")["reasoning_effort"] == "medium"
    assert "reasoning_effort" not in send(GEMINI, gemini_with(thinkingConfig={"thinkingBudget": 0}), "openai", "gpt-4o")


def test_images_from_googles_sdk_arrive_in_standard_base64():
    part = genai.Part.from_bytes(data=b"\xfb\xff", mime_type="image/png").model_dump(mode="json", exclude_none=True)
    sent = send(GEMINI, {"contents": [{"parts": [part]}]}, "anthropic")
    assert sent["messages"][0]["content"][0]["source"]["data"] == "+/8="


def next_turn(dialect, answer):
    """The request that a client of this dialect makes after it has run the tool."""
    if dialect == CHAT:
        message = answer.choices[0].message
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Sunny"}
        return {"messages": [*HELLO, message.model_dump(), result]}
    if dialect == MESSAGES:
        result = {"type": "tool_result", "tool_use_id": answer.content[-1].id, "content": "Sunny"}
        said = {"role": "assistant", "content": [block.model_dump() for block in answer.content]}
        return {"messages": [*HELLO, said, {"role": "user", "content": [result]}]}
    result = {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {"output": "Sunny"}}}]}
    return {"contents": [*CONTENTS, answer.candidates[0].content.model_dump(mode="json"), result]}


@pytest.mark.parametrize("dialect", [CHAT, MESSAGES])
def test_gemini_gets_its_thought_signature_back(dialect):
    call = {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}, "thoughtSignature": SIGNATURE}
    answer = as_sdk_object(GEMINI, dialect, gemini_reply([{"text": "Hm", "thought": True}, call]))
    _, said, result = send(dialect, next_turn(dialect, answer), "gemini")["contents"]
    call["functionCall"]["id"] = call_id = result["parts"][0]["functionResponse"]["id"]
    assert said["parts"] == [call]
    assert result["parts"] == [
        {"functionResponse": {"id": call_id, "name": "weather", "response": {"output": "Sunny"}}}
    ]


@pytest.mark.parametrize("dialect", [CHAT, GEMINI])
def test_anthropic_gets_its_thinking_blocks_back(dialect):
    blocks = [*THINKING, {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}}]
    answer = as_sdk_object(MESSAGES, dialect, anthropic_reply(blocks, "tool_use"))
    _, said, result = send(dialect, next_turn(dialect, answer), "anthropic")["messages"]
    assert said["content"] == blocks
    assert result["content"] == [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "Sunny"}]


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_an_answer_keeps_its_usage_and_is_the_same_each_time(source, target):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    details = {"prompt_tokens_details": {"cached_tokens": 8}, "completion_tokens_details": {"reasoning_tokens": 3}}
    body = chat_reply({"content": "Hi", "tool_calls": [call]}, "tool_calls")
    body["usage"] |= details
    raw = translate_reply(CHAT, source, json.dumps(body).encode(), 0, model="m", now=1)
    translated = translate_reply(source, target, raw, 0, model="m", now=1)
    assert translated == translate_reply(source, target, raw, 0, model="m", now=1)
    assert read(target, json.loads(translated)).usage == read(CHAT, body).usage
    valid = as_sdk_object(source, target, json.loads(raw)).model_dump(mode="json", by_alias=True, exclude_none=True)
    back = as_sdk_object(target, CHAT, valid).choices[0]
    assert (back.finish_reason, back.message.content, back.message.tool_calls[0].model_dump()) == (
        "tool_calls",
        "Hi",
        call,
    )


def test_a_blocked_prompt_is_filtered_and_an_empty_answer_at_its_cap_is_cut_off():
    """D3"""
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 9}}
    cut = {
        "candidates": [{"content": {"role": "model"}, "finishReason": "MAX_TOKENS"}],
        "usageMetadata": {"promptTokenCount": 9, "thoughtsTokenCount": 50},
    }
    for body, reason, output, finish, stop in (
        (blocked, "SAFETY", 0, "content_filter", "refusal"),
        (cut, None, 50, "length", "max_tokens"),
    ):
        reply = read(GEMINI, body)
        assert (reply.blocked, reply.broken, reply.usage.input, reply.usage.output) == (reason, None, 9, output)
        assert as_sdk_object(GEMINI, CHAT, body).choices[0].finish_reason == finish
        assert as_sdk_object(GEMINI, MESSAGES, body).stop_reason == stop


def test_a_call_with_broken_arguments_is_never_offered_as_a_call():
    body = chat_reply({"tool_calls": [{"id": "c", "function": {"name": "f", "arguments": '{"a":'}}]}, "tool_calls")
    message = as_sdk_object(CHAT, MESSAGES, body)
    assert (message.stop_reason, message.content[0].text) == ("schema_enforcement_failed", 'f({"a":)')
    generated = as_sdk_object(CHAT, GEMINI, body)
    assert (generated.candidates[0].finish_reason, generated.function_calls) == ("MALFORMED_FUNCTION_CALL", None)


def test_several_answers_come_back_as_several_choices():
    assert send(CHAT, {"messages": HELLO, "n": 2}, "gemini")["generationConfig"] == {"candidateCount": 2}
    body = gemini_reply([{"text": "a"}])
    body["candidates"] += gemini_reply([{"text": "b"}])["candidates"]
    assert [(c.index, c.message.content) for c in as_sdk_object(GEMINI, CHAT, body).choices] == [(0, "a"), (1, "b")]


def test_embeddings_go_both_ways_and_come_back_in_the_form_asked_for():
    own = {"content": {"parts": [{"text": "Hi"}]}, "outputDimensionality": 2}
    assert send("embeddings", {"input": ["Hi"], "dimensions": 2, "encoding_format": "base64"}, "gemini") == own
    assert send("embed_content", own, "openai") == {"input": "Hi", "dimensions": 2}

    raw = b'{"embedding":{"values":[0.5,-1.0]},"tokenCount":"3"}'
    floats = translate_reply("embed_content", "embeddings", raw, 0, model="m", now=1)
    answer = openai.types.CreateEmbeddingResponse.model_validate_json(floats, strict=True)
    assert (answer.data[0].embedding, answer.usage.prompt_tokens) == ([0.5, -1], 3)
    form = inspect_request("embeddings", {"input": "Hi", "encoding_format": "base64"}).reply_form
    packed = json.loads(translate_reply("embed_content", "embeddings", raw, form, model="m", now=1))
    assert struct.unpack("<2f", base64.b64decode(packed["data"][0]["embedding"])) == (0.5, -1)
    back = json.loads(translate_reply("embeddings", "embed_content", floats, 0, model="m", now=1))
    assert back["embedding"] == {"values": [0.5, -1]}


@pytest.mark.parametrize(
    ("calls", "results", "paired"),
    [("abc", ["c", None, None], "cab"), ("aa", ["a", "a"], "aa"), ("ab", ["x", {"y": 1}], "ab")],
)
def test_a_gemini_result_finds_its_call_by_id_or_else_in_order(calls, results, paired):
    said = {"role": "model", "parts": [{"functionCall": {"name": "f", "id": each}} for each in calls]}
    answered = {"parts": [{"functionResponse": {"name": "f", "id": each}} for each in results]}
    sent = send(GEMINI, {"contents": [said, answered]}, "openai")["messages"]
    assert [message["tool_call_id"] for message in sent[1:]] == list(paired)


def test_a_schemas_overlong_path_is_refused_whatever_stands_at_its_end():
    body = gemini_with(responseJsonSchema={"properties": {"a" * 3000: [1, 2]}})
    assert "nested too deeply" in refusal(GEMINI, body, "openai").message


@pytest.mark.parametrize(("kind", "enum"), [("INTEGER", [101, -2]), ("NUMBER", [101, -2]), ("STRING", ["101", "-2"])])
def test_geminis_enum_of_numbers_becomes_numbers(kind, enum):
    body = gemini_with(responseSchema={"type": kind, "format": "enum", "enum": ["101", "-2"]})
    assert send(GEMINI, body, "openai")["response_format"]["json_schema"]["schema"]["enum"] == enum


def test_an_unspecified_thinking_level_asks_for_nothing():
    body = gemini_with(thinkingConfig={"thinkingLevel": "THINKING_LEVEL_UNSPECIFIED"})
    assert send(GEMINI, body, "openai") == {"messages": HELLO}


def test_recursion_is_found_through_a_part_of_a_definition():
    inner, outer = {"$ref": "#/$defs/A/items"}, {"$ref": "#/$defs/A"}
    schema = {"anyOf": [inner, outer], "$defs": {"A": {"items": {"anyOf": [CITY]}}, "AB": outer}}
    assert send(CHAT, with_schema(schema), "anthropic")["output_config"]["format"]["schema"] == schema
    schema["$defs"]["A"]["items"]["anyOf"].append(outer)
    assert refusal(CHAT, with_schema(schema), "anthropic").field.endswith("$defs.A.items.anyOf[1].$ref")


def test_a_schema_of_too_many_references_is_refused():
    schema = {"anyOf": [{"$ref": "#/$defs/City"}] * 10_001}
    assert "at most 10,000 references" in refusal(CHAT, with_schema(schema), "anthropic").message
