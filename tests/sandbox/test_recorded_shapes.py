"""The sandbox's objects hold every key that recorded real ones do, with the same types."""

import json
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[3] / "shared/samples/results"
pytestmark = pytest.mark.skipif(not SAMPLES.exists(), reason="no recorded samples")


def recorded(name):
    return [json.loads(line) for line in (SAMPLES / f"{name}.jsonl").read_text().splitlines()]


def differences(real, ours, path=""):
    if real is None or ours is None:
        return []
    if type(real) is not type(ours):
        return [path]
    if isinstance(real, list):
        return differences(real[0], ours[0], path + "[0]") if real and ours else []
    found = []
    for key in real if isinstance(real, dict) else ():
        found += differences(real[key], ours[key], f"{path}.{key}") if key in ours else [f"{path}.{key}"]
    return found


@pytest.mark.parametrize(
    ("name", "request_or_prompt", "route"),
    [
        ("openai-chat-plain", "hi", ()),
        ("openai-responses-plain", {"model": "m", "input": "hi"}, ("/v1/responses",)),
        ("openai-embedding", {"model": "m", "input": "hi"}, ("/v1/embeddings",)),
        ("openai-error-400-invalid-type", "[sandbox: error=400]", ()),
        ("anthropic-output-details", "hi", ()),
        ("anthropic-thinking", "[sandbox: thoughts=5]", ()),
        ("anthropic-errored-bad-image", "[sandbox: error=400]", ()),
        ("anthropic-errored-spend-limit", "[sandbox: no_credit]", ()),
        ("gemini-thoughts", "[sandbox: thoughts=5]", ()),
        ("gemini-embedding", {"content": {"parts": [{"text": "hi"}]}}, ("asyncBatchEmbedContent",)),
    ],
)
async def test_result_lines(wires, name, request_or_prompt, route):
    wire = wires[name.split("-")[0]]
    [real] = [line for line in recorded(wire.kind) if line[wire.key] == name]
    body = wire.request(request_or_prompt) if isinstance(request_or_prompt, str) else request_or_prompt
    await wire.submit({"a": body}, *route)
    [ours] = await wire.results(wire.provider.batches[0])
    assert differences(real, ours) == []


async def test_batch_objects(wires):
    real = [line["batch"] for line in recorded("statuses")]
    for kind, (created, ended) in {"openai": (0, 1), "anthropic": (6, 8), "gemini": (9, 10)}.items():
        wire = wires[kind]
        assert differences(real[created], await wire.submit({"a": wire.request("a")})) == []
        assert differences(real[ended], await wire.poll(wire.provider.batches[0])) == []


async def test_a_stale_gemini_list_entry(wires):
    wire = wires["gemini"]
    await wire.submit_inline({"a": wire.request("a"), "b": wire.request("b")})
    wire.provider.fault("list", "stale")
    [ours], real = await wire.listed(), recorded("statuses")[12]["batch"]
    assert differences(real, ours) == differences(ours, real) == []
    assert ours["metadata"]["batchStats"] == real["metadata"]["batchStats"]
