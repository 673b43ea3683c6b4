import pytest
from aiohttp import ClientResponseError

from tests.sandbox.wire import jsonl

OPEN = {"type": "object", "properties": {"a": {"type": "string"}}}
CLOSED = OPEN | {"additionalProperties": False}
USER = {"role": "user", "content": "hi"}


def openai_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "strict": True, "schema": schema}}}


def anthropic_schema(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


BAD_FIELDS = [
    ("openai", {"nonsense": 1}, "Unknown parameter: 'nonsense'"),
    ("openai", {"messages": []}, "messages"),
    ("openai", {"model": "gpt-5", "max_tokens": 9}, "max_completion_tokens"),
    ("openai", {"messages": [USER, {"role": "tool", "tool_call_id": "x", "content": "1"}]}, "preceding"),
    ("openai", {"stream_options": {"include_usage": True}}, "stream_options"),
    ("openai", openai_schema(OPEN), "additionalProperties"),
    ("openai", openai_schema(CLOSED), "every key"),
    ("anthropic", {"nonsense": 1}, "nonsense: Extra inputs"),
    ("anthropic", {"max_tokens": None}, "max_tokens"),
    ("anthropic", {"messages": [{"role": "system", "content": "x"}, USER]}, "top-level `system`"),
    ("anthropic", {"messages": [{"role": "user", "content": ""}]}, "non-whitespace"),
    ("anthropic", {"model": "claude-opus-5-5", "tool_choice": {"type": "any"}}, "forced"),
    ("anthropic", {"model": "claude-sonnet-4-6", "messages": [USER, {"role": "assistant", "content": "A"}]}, "prefill"),
    ("anthropic", anthropic_schema(OPEN), "additionalProperties"),
    ("anthropic", anthropic_schema(CLOSED | {"properties": {"a": {"type": "integer", "minimum": 1}}}), "minimum"),
    ("anthropic", anthropic_schema(CLOSED | {"properties": {"a": {"$ref": "#"}}}), "Recursive"),
    ("gemini", {"nonsense": 1}, "Unknown name"),
    ("gemini", {"contents": [{"role": "assistant", "parts": [{"text": "x"}]}]}, "valid role"),
    ("gemini", {"generationConfig": {"responseJsonSchema": OPEN}}, "mime type"),
    ("gemini", {"generation_config": {"response_schema": CLOSED}}, "additionalProperties"),
]


@pytest.mark.parametrize(("kind", "fields", "reason"), BAD_FIELDS)
async def test_a_bad_request_is_refused_at_once_live_and_at_the_end_in_a_batch(wires, kind, fields, reason):
    wire = wires[kind]
    with pytest.raises(ClientResponseError, match="400"):
        await wire.live("hi", **fields)
    assert reason in wire.body.decode()
    await wire.submit({"bad": wire.request("hi") | fields})
    assert reason in (await wire.download(wire.provider.batches[0])).decode()
    assert wire.provider.work == []


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"model":"\xff"}', b'{"contents":' + b"[" * 100_000])
async def test_a_body_that_is_no_request_gets_400(wire, body):
    with pytest.raises(ClientResponseError, match="400"):
        await wire.send("POST", wire.live_path, data=body)


async def test_openai_fails_a_bad_file_and_names_its_lines(wires):
    wire = wires["openai"]
    good = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": wire.request("hi")}
    rows = [good, good, good | {"custom_id": "c", "url": "/v1/responses"}, good | {"body": {"model": "other"}}]
    assert (await wire.submit_file(jsonl(rows) + b'{"cut'))["status"] == "validating"
    shown = await wire.poll(wire.provider.batches[0])
    assert (shown["status"], wire.provider.work) == ("failed", [])
    assert [(error["line"], error["code"]) for error in shown["errors"]["data"]] == [
        (2, "duplicate_custom_id"),
        (3, "mismatched_url"),
        (4, "mismatched_model"),
        (5, "invalid_json_line"),
    ]


@pytest.mark.parametrize(("limit", "value"), [("max_items", 2), ("max_bytes", 3000)])
async def test_a_batch_over_a_cap_does_not_run(wire, limit, value):
    setattr(wire.provider.limits, limit, value)
    assert (await wire.create(*["x" * 1000] * 2)).status == "completed"
    if wire.kind == "openai":
        assert (await wire.create(*["x" * 1000] * 3)).status == "failed"
    else:
        with pytest.raises(ClientResponseError, match="413" if (wire.kind, value) == ("anthropic", 3000) else "400"):
            await wire.create(*["x" * 1000] * 3)
    assert len(wire.provider.work) == 2


async def test_openai_counts_embedding_inputs_across_a_file(wires):
    wire = wires["openai"]
    wire.provider.limits.max_embedding_inputs = 3
    for inputs in ("c", ["c", "d"]):
        await wire.submit(
            {"a": {"model": "m", "input": ["a", "b"]}, "b": {"model": "m", "input": inputs}}, "/v1/embeddings"
        )
    assert [batch.status for batch in wire.provider.batches] == ["completed", "failed"]


@pytest.mark.parametrize("kind", ["openai", "gemini"])
async def test_a_full_file_store_refuses_uploads(wires, kind):
    wires[kind].provider.limits.max_files = 1
    await wires[kind].upload(b"{}")
    with pytest.raises(ClientResponseError):
        await wires[kind].upload(b"{}")
    assert b"uota" in wires[kind].body


@pytest.mark.parametrize("ids", [["q/1"], ["größe"], ["x" * 65], ["a\n"], ["a", "a"], []])
async def test_anthropic_refuses_bad_ids(wires, ids):
    wire = wires["anthropic"]
    with pytest.raises(ClientResponseError, match="400"):
        await wire.call(
            "POST", wire.batches, {"requests": [{"custom_id": i, "params": wire.request("a")} for i in ids]}
        )
    assert wire.provider.batches == []


async def test_anthropic_takes_sampling_only_under_the_old_version(wires):
    """F5"""
    wire = wires["anthropic"]
    assert (await wire.live("hi", temperature=1))["type"] == "message"
    for version, reason in (("2026-10-21", b"temperature"), ("", b"anthropic-version")):
        with pytest.raises(ClientResponseError, match="400"):
            body = wire.request("hi") | {"temperature": 1}
            await wire.call("POST", wire.live_path, body, headers={"anthropic-version": version})
        assert reason in wire.body


@pytest.mark.parametrize("fields", [{"nonsense": 1}, {"serviceTier": "flex"}])
async def test_one_bad_inline_item_fails_a_whole_gemini_create(wires, fields):
    wire = wires["gemini"]
    with pytest.raises(ClientResponseError, match="400"):
        await wire.submit_inline({"a": wire.request("a"), "b": wire.request("b") | fields})
    assert wire.provider.batches == []
