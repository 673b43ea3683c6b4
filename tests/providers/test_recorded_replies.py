"""What the three providers really returned."""

import json

import pytest

from modelgate.providers.base import Failure

FAILURES = {
    "openai-error-400-null-code": ("validation", "invalid_request_error"),
    "openai-error-400-invalid-type": ("validation", "invalid_type"),
    "openai-error-400-null-param": ("validation", "unsupported_parameter"),
    "anthropic-errored-bad-image": ("validation", "invalid_request_error"),
    "anthropic-errored-system-role": ("validation", "invalid_request_error"),
    "anthropic-errored-spend-limit": ("provider_account", "account_unavailable"),
}
BODIES = {
    "openai": lambda line: line["response"]["body"],
    "anthropic": lambda line: line["result"]["message"],
    "gemini": lambda line: line["response"],
}
# In the order recorded: the phase, the result files, and what became of items with no line.
PROGRESS = [
    ("accepted", [], None),
    ("ended", ["file-sample002"], None),
    ("ended", [], "cancelled"),
    ("ended", ["file-sample005"], "cancelled"),
    ("ended", ["file-sample007"], "expired"),
    ("ended", ["file-sample009"], "expired"),
    ("running", [], None),
    ("running", [], None),
    ("ended", ["results"], None),
    ("running", [], None),
    ("ended", ["files/batch-sample000000000000000000000000000002"], None),
    ("ended", ["inline"], None),
    ("running", [], None),
]


def recorded_batches(samples):
    return [json.loads(line) for line in (samples / "statuses.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize("kind", BODIES)
async def test_every_result_line_gives_its_id_and_its_untouched_answer_or_its_reason(kind, samples, connect, stub):
    adapter = connect(kind, stub.url)
    expected = json.loads((samples / "expected.json").read_text())
    outcomes = {}
    for line in (samples / f"{kind}.jsonl").read_bytes().splitlines():
        item_id, result = adapter.item_id(line), adapter.read_line(line)
        if isinstance(result, Failure):
            assert (result.error_class, result.code) == FAILURES[item_id]
            assert json.dumps(result.message).encode() in line
        else:
            assert bytes(result) in line
            assert json.loads(bytes(result)) == BODIES[kind](json.loads(line))
        outcomes[item_id] = "failed" if isinstance(result, Failure) else "completed"
    assert outcomes == {name: line["outcome"] for name, line in expected.items() if line["provider"] == kind}


async def test_every_batch_object_gives_its_progress(samples, connect, stub):
    for recorded, expected in zip(recorded_batches(samples), PROGRESS, strict=True):
        stub.reply = recorded["batch"]
        progress = await connect(recorded["provider"], stub.url).poll("any")
        assert (progress.phase, progress.files, progress.rest and progress.rest.error_class) == expected
        assert progress.native_status in json.dumps(stub.reply)
        assert progress.counts
        assert "Sample answer" not in repr(progress)


async def test_inline_results_given_twice_come_out_once_as_lines(samples, connect, stub):
    """P8"""
    stub.reply = recorded_batches(samples)[11]["batch"]
    adapter = connect("gemini", stub.url)
    chunks = [chunk async for chunk in adapter.results("batches/x", await adapter.poll("batches/x"))]
    inlined = stub.reply["response"]["inlinedResponses"]["inlinedResponses"]
    assert [json.loads(line) for line in b"".join(chunks).splitlines()] == [
        {"key": str(position), "response": entry["response"]} for position, entry in enumerate(inlined)
    ]
