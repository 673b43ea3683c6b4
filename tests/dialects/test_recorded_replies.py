import json
from pathlib import Path

import msgspec
import pytest

from modelgate.dialects import read_reply
from tests.dialects.helpers import KINDS, as_sdk_object

SAMPLES = Path(__file__).parents[3] / "shared/samples/results"
OPENAI_ENDPOINTS = {"chat.completion": "chat.completions", "response": "responses", "list": "embeddings"}

pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the recorded results are not here")


def lines(provider):
    return map(json.loads, (SAMPLES / f"{provider}.jsonl").read_text().splitlines())


def recorded_answers():
    for line in lines("openai"):
        if line["response"]["status_code"] == 200:
            body = line["response"]["body"]
            yield line["custom_id"], OPENAI_ENDPOINTS[body["object"]], body
    for line in lines("anthropic"):
        if line["result"]["type"] == "succeeded":
            yield line["custom_id"], "messages", line["result"]["message"]
    for line in lines("gemini"):
        yield line["key"], "embed_content" if "embedding" in line["response"] else "generate_content", line["response"]


def test_every_recorded_answer_is_billed_as_expected():
    expected = json.loads((SAMPLES / "expected.json").read_text())
    found = {}
    for name, endpoint, body in recorded_answers():
        reply = read_reply(endpoint, msgspec.Raw(json.dumps(body).encode()))
        assert not (reply.estimated or reply.blocked or reply.broken or reply.free or reply.tier), name
        found[name] = {kind: getattr(reply.usage, kind) for kind in ("input", "cache_read", "cache_write", "output")}
    assert found == {name: line["billable"] for name, line in expected.items() if line["outcome"] == "completed"}


def test_every_recorded_chat_answer_is_valid_for_the_other_two_sdks():
    answers = [(endpoint, body) for _, endpoint, body in recorded_answers() if endpoint in KINDS]
    assert len(answers) == 15
    for endpoint, body in answers:
        for target in KINDS.keys() - {endpoint}:
            assert "sample" in as_sdk_object(endpoint, target, body).model_dump_json().lower()
