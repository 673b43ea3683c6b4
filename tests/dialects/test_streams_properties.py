"""What holds for any stream, however it is cut, and the habits of particular servers."""

import json
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from modelgate.dialects import Reply, Usage, read_reply, translate_reply
from modelgate.dialects.streams import MAX_EVENT_BYTES, can_stream, open_relay
from tests.dialects.helpers import CHAT, GEMINI, MESSAGES, anthropic_reply, gemini_reply

RESPONSES = "responses"
PAIRS = [(wire, wire) for wire in (CHAT, RESPONSES, MESSAGES, GEMINI)] + [(CHAT, MESSAGES), (CHAT, GEMINI)]
NOW = 1_800_000_000
DONE = b"data: [DONE]\n\n"
CHAT_USAGE = {"prompt_tokens": 10, "completion_tokens": 5}
quick = settings(derandomize=True, deadline=None, max_examples=40)


def opened(caller, wire, wants_usage=True):
    return open_relay(
        caller, wire, model="small", now=NOW, wants_usage=wants_usage, clean=lambda s: s.replace("SECRET", "hidden")
    )


def relayed(caller, wire, chunks, wants_usage=True):
    relay = opened(caller, wire, wants_usage)
    return relay, b"".join(map(relay.feed, chunks)), relay.end()


def sse(data, indent=None):
    name = f"event: {data['type']}\n" if "type" in data else ""
    lines = json.dumps(data, ensure_ascii=False, indent=indent).split("\n")
    return (name + "".join(f"data: {line}\n" for line in lines) + "\n").encode()


def chunk(delta, finish=None, index=0, **rest):
    return {"choices": [{"index": index, "delta": delta, "finish_reason": finish}], **rest}


def gist(completion):
    """A chat completion, less its ids."""
    choices = []
    for choice in completion["choices"]:
        message = choice["message"]
        calls = message.get("tool_calls") or []
        assert len({call["id"] for call in calls}) == len(calls)
        made = [(c["function"]["name"], json.loads(c["function"]["arguments"]), c.get("extra_content")) for c in calls]
        fields = [message.get(key) for key in ("role", "content", "refusal", "extra_content")]
        choices.append((choice["index"], choice["finish_reason"], made, fields))
    return choices, completion["usage"], completion["model"], completion["created"]


def accumulated(stream):
    *events, done, _ = stream.split(b"\n\n")
    assert done == DONE.strip()
    chunks = [ChatCompletionChunk.model_validate_json(event[6:], strict=True) for event in events]
    assert chunks[0].choices[0].delta.role == "assistant"
    state = ChatCompletionStreamState()
    for each in chunks:
        state.handle_chunk(each)
    return state.current_completion_snapshot.to_dict()


words = st.text(min_size=1, max_size=8) | st.sampled_from(['"error":{', "data: [DONE]\n\n", '"usage":{}', "Zürich"])
arguments = st.dictionaries(st.sampled_from(["city", "error"]), words, max_size=2)


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


@st.composite
def anthropic_answers(draw):
    block = st.one_of(
        st.builds(dict, type=st.just("text"), text=words),
        st.builds(dict, type=st.just("thinking"), thinking=words, signature=words),
        st.builds(dict, type=st.just("redacted_thinking"), data=words),
        st.builds(dict, type=st.sampled_from(["tool_use", "server_tool_use"]), name=st.just("f"), input=arguments),
    )
    blocks = draw(st.lists(block, min_size=1, max_size=5))
    stop = draw(st.sampled_from(["end_turn", "tool_use", "max_tokens", "refusal", "pause_turn"]))
    details = {"category": "bio", "explanation": "No."} if stop == "refusal" else None
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        streamed = [key for key in ("text", "thinking", "signature") if key in block]
        start = dict.fromkeys(streamed, "")
        deltas = [{"type": f"{key}_delta", key: half} for key in streamed for half in halves(block[key])]
        if "input" in block:
            block["id"], start["input"] = f"toolu_{index}", {}
            text = json.dumps(block["input"]) if block["input"] else ""
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(text)]
        events.append({"type": "content_block_start", "index": index, "content_block": block | start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events += [{"type": "content_block_stop", "index": index}, {"type": "ping"}]
    ending = {"stop_reason": stop, "stop_details": details}
    events.append({"type": "message_delta", "delta": {}, "usage": {"output_tokens": 2}})
    events.append({"type": "message_delta", "delta": ending, "usage": {"input_tokens": None, "output_tokens": 5}})
    return anthropic_reply(blocks, stop, stop_details=details), [*events, {"type": "message_stop"}]


@st.composite
def gemini_answers(draw):
    signed = {"thoughtSignature": words}
    part = st.fixed_dictionaries({"text": words}, optional=signed | {"thought": st.just(True)}) | st.fixed_dictionaries(
        {"functionCall": st.builds(dict, name=st.just("f"), args=arguments)}, optional=signed
    )
    answers = draw(st.lists(st.lists(part, min_size=1, max_size=3), min_size=1, max_size=3))
    finishes = st.sampled_from(["STOP", "MAX_TOKENS", "SAFETY", "MALFORMED_FUNCTION_CALL"])
    endings = [{"index": index, "finishReason": draw(finishes)} for index in range(len(answers))]
    usage = {"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, "thoughtsTokenCount": 7}}
    events = [
        {"candidates": [{"index": index, "content": {"parts": [part]}}], "usageMetadata": {"promptTokenCount": 10}}
        for index in draw(st.permutations(range(len(answers))))
        for part in answers[index]
    ]
    whole = [ending | {"content": {"parts": parts}} for ending, parts in zip(endings, answers, strict=True)]
    return {"candidates": whole, **usage}, [*events, {"candidates": endings, **usage}]


@st.composite
def chat_answers(draw):
    texts = draw(st.lists(words, min_size=1, max_size=4))
    whole = {"choices": [{"message": {"content": "".join(texts)}, "finish_reason": "stop"}], "usage": CHAT_USAGE}
    events = [chunk({"role": "assistant"}), *(chunk({"content": text}, usage=None) for text in texts)]
    return whole, [*events, chunk({}, "stop"), {"choices": [], "usage": CHAT_USAGE}]


@st.composite
def responses_answers(draw):
    texts = draw(st.lists(words, min_size=1, max_size=4))
    output = [{"type": "message", "content": [{"type": "output_text", "text": "".join(texts)}]}]
    whole = {"id": "resp_1", "output": output, "usage": {"input_tokens": 10, "output_tokens": 5}}
    deltas = [{"type": "response.output_text.delta", "delta": text} for text in texts]
    return whole, [*deltas, {"type": "response.completed", "response": whole}]


ANSWERS = {CHAT: chat_answers, RESPONSES: responses_answers, MESSAGES: anthropic_answers, GEMINI: gemini_answers}


def cut_up(data, stream):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=12)))
    return [stream[start:end] for start, end in pairwise([0, *cuts, len(stream)])]


def outcome(caller, wire, chunks, wants_usage=True):
    relay, early, last = relayed(caller, wire, chunks, wants_usage)
    return early, last, relay.reply(), relay.complete, relay.started


def test_only_openai_chat_streams_from_another_dialect():
    endpoints = (CHAT, RESPONSES, MESSAGES, GEMINI, "embeddings")
    assert {(caller, wire) for caller in endpoints for wire in endpoints if can_stream(caller, wire)} == {*PAIRS}


@pytest.mark.parametrize(("caller", "wire"), PAIRS)
@quick
@given(data=st.data(), crlf=st.booleans(), indent=st.sampled_from([None, 1]), wants_usage=st.booleans())
def test_any_cutting_gives_the_same_bytes_and_the_same_bill(caller, wire, data, crlf, indent, wants_usage):
    whole, events = data.draw(ANSWERS[wire]())
    noise = st.sampled_from([b"", b"", b": keep-alive\n\n", b"\n", b": a comment\nid: 4\n"])
    rows = [data.draw(noise) + sse(event, indent) for event in events] + [DONE] * (wire == CHAT)
    rows = [row.replace(b"\n", b"\r\n") for row in rows] if crlf else rows
    stream = b"".join(rows)
    expected = early, last, reply, complete, _ = outcome(caller, wire, rows, wants_usage)
    for chunks in ([stream], cut_up(data, stream), [bytes([byte]) for byte in stream]):
        assert outcome(caller, wire, chunks, wants_usage) == expected
    assert complete and last and reply == read_reply(wire, json.dumps(whole).encode())
    if caller == wire and (wants_usage or wire != CHAT):
        assert early + last == stream


@pytest.mark.parametrize("wire", [MESSAGES, GEMINI])
@quick
@given(data=st.data())
def test_a_translated_stream_adds_up_to_the_translated_reply(wire, data):
    whole, events = data.draw(ANSWERS[wire]())
    relay, early, last = relayed(CHAT, wire, map(sse, events))
    assume(not relay.reply().broken)
    expected = translate_reply(wire, CHAT, json.dumps(whole).encode(), 0, model="small", now=NOW)
    assert gist(accumulated(early + last)) == gist(json.loads(expected))


@pytest.mark.parametrize(("caller", "wire"), PAIRS)
@settings(quick, max_examples=5)
@given(data=st.data())
def test_every_truncation_ends_in_an_error_and_is_billed(caller, wire, data):
    _, events = data.draw(ANSWERS[wire]())
    rows = [sse(event) for event in events]
    stream = b"".join(rows)
    counted_at = len(stream) - len(rows[-1]) * (wire == MESSAGES)
    for length in range(len(stream)):
        relay, early, last = relayed(caller, wire, [stream[:length]])
        reply = relay.reply()
        assert not relay.complete and json.loads(last.rpartition(b"data: ")[2])["error"]["message"]
        assert not early or early.endswith(b"\n\n")
        assert reply.estimated == (length < counted_at)
        assert reply.usage.output or not relay.started
        if wire in (MESSAGES, GEMINI) and length >= len(rows[0]):
            assert reply.usage.input == 10
    assert relay.started


KEYS = "type choices delta content usage error index message response candidates parts text finishReason content_block"
KEYS += " usageMetadata functionCall promptFeedback blockReason item tool_calls function finish_reason output_tokens"
KINDS = "message_start message_delta message_stop content_block_delta content_block_stop tool_use response.failed"
junk = st.recursive(
    st.none() | st.integers(-1, 2) | st.sampled_from([*KINDS.split(), "response.completed", "thinking", 2**70]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=8,
)
ODD = [b"\n", b"\r\n", b"data:", b"data: \xff\n\n", b'data: {"usage":' + b"[" * 5000 + b"\n\n", DONE, b"{"]
junk_rows = st.binary(max_size=9) | st.sampled_from(ODD) | junk.map(lambda v: b"data: %b\n\n" % json.dumps(v).encode())


def spoiled(data, value):
    """The value with one of its parts replaced."""
    if not value or type(value) not in (dict, list) or data.draw(st.integers(0, 4)) == 0:
        return data.draw(junk)
    key = data.draw(st.sampled_from(list(value) if type(value) is dict else range(len(value))))
    copy = value.copy()
    copy[key] = spoiled(data, value[key])
    return copy


@pytest.mark.parametrize(("caller", "wire"), PAIRS)
@settings(quick, max_examples=80)
@given(data=st.data(), wants_usage=st.booleans())
def test_no_bytes_make_a_relay_raise(caller, wire, data, wants_usage):
    _, events = data.draw(ANSWERS[wire]())
    rows = [sse(event) for event in events]
    place = data.draw(st.integers(0, len(rows) - 1))
    rows[place] = b"data: %b\n\n" % json.dumps(spoiled(data, events[place])).encode()
    rows[place + 1 : place + 1] = data.draw(st.lists(junk_rows, max_size=2))
    expected = outcome(caller, wire, rows, wants_usage)
    assert expected[1] and outcome(caller, wire, cut_up(data, b"".join(rows)), wants_usage) == expected


@pytest.mark.parametrize("done", [DONE, b"", DONE.strip()])
@pytest.mark.parametrize("wants_usage", [True, False])
def test_a_server_may_put_usage_beside_the_choices_and_send_no_done(done, wants_usage):
    rows = [sse(chunk({"content": "Hi"})), sse(chunk({"content": "!"}, "length", usage=CHAT_USAGE)), done]
    relay, early, last = relayed(CHAT, CHAT, rows, wants_usage)
    assert (relay.complete, last, relay.reply()) == (True, DONE, Reply(Usage(10, output=5)))
    sent = json.loads(early.rpartition(b"data: ")[2])
    assert sent == chunk({"content": "!"}, "length", **({"usage": CHAT_USAGE} if wants_usage else {}))


def test_a_running_count_is_not_the_final_usage():
    rows = [chunk({"content": "a"}, index=1), chunk({"content": "b" * 39}, "stop", usage=CHAT_USAGE)]
    relay, _, _ = relayed(CHAT, CHAT, map(sse, rows))
    assert (relay.complete, relay.reply()) == (False, Reply(Usage(10, output=10), estimated=True))


def test_an_estimate_counts_text_reasoning_and_tool_arguments():
    call = {"index": 0, "function": {"arguments": "a" * 40}}
    deltas = [{"content": "a" * 40}, {"reasoning_content": "a" * 40, "reasoning": "a" * 40}, {"tool_calls": [call]}]
    deltas.append({"content": "a" * 40, "reasoning_content": "a" * 40})
    relay, _, _ = relayed(CHAT, CHAT, [*(sse(chunk(delta)) for delta in deltas), DONE])
    assert (relay.complete, relay.reply()) == (True, Reply(Usage(output=50), estimated=True))


@pytest.mark.parametrize(
    "error",
    [
        b'data: {"error": "SECRET broke"}\n\n',
        b'data: {"object": "error", "message": "SECRET broke"}\n\n',
        b'error: {"code": 500, "message": "SECRET broke"}\n\n',
        sse(chunk({"content": ""}, "error", error={"message": "SECRET broke"})),
    ],
)
def test_a_self_hosted_servers_error_is_cleaned(error):
    relay, early, last = relayed(CHAT, CHAT, [error, DONE])
    assert (relay.complete, early, json.loads(last[6:])["error"]["message"]) == (False, b"", "hidden broke")


@pytest.mark.parametrize(("text", "free"), [("", True), ("Some text", False)])
def test_a_failed_response_is_cleaned_and_is_free_only_if_nothing_was_written(text, free):
    response = {"status": "failed", "output": [], "error": {"code": "server_error", "message": "SECRET broke"}}
    rows = [{"type": "response.output_text.delta", "delta": text}, {"type": "response.failed", "response": response}]
    relay, _, last = relayed(RESPONSES, RESPONSES, map(sse, rows))
    assert last.startswith(b"event: response.failed\n") and b"hidden broke" in last and not relay.complete
    assert relay.reply() == Reply(Usage(output=0 if free else 3), not free, free=free, broken="server_error")


def test_gemini_usage_that_follows_the_finish_reason_is_billed():
    rows = [{"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]}]
    rows.append({"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5}})
    relay, early, last = relayed(GEMINI, GEMINI, map(sse, rows))
    assert (early, last, relay.reply()) == (b"", b"".join(map(sse, rows)), Reply(Usage(10, output=5)))


@pytest.mark.parametrize("step", [1 << 16, 1 << 26])
@pytest.mark.parametrize(("excess", "complete"), [(0, True), (1, False)])
def test_an_event_may_be_32_mb_and_no_more(step, excess, complete):
    row = sse(chunk({"content": "a" * (MAX_EVENT_BYTES + excess - len(sse(chunk({"content": ""}))))}))
    relay, early, last = relayed(CHAT, CHAT, [*(row[at : at + step] for at in range(0, len(row), step)), DONE])
    assert (relay.complete, bool(early), b"32 MB" in last) == (complete, complete, not complete)


def test_a_long_stream_keeps_none_of_its_text():
    relay = opened(CHAT, CHAT)
    tracemalloc.start()
    for _ in range(2000):
        relay.feed(sse(chunk({"content": "a" * 1000})))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 and relay.reply().usage.output == 500_000


def anthropic_rows(blocks, stop=None):
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}}]
    events += [{"type": "content_block_start", "index": i, "content_block": block} for i, block in enumerate(blocks)]
    if stop:
        events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 900}})
        events.append({"type": "message_stop"})
    return map(sse, events)


@pytest.mark.parametrize(("kind", "free"), [("text", True), ("thinking", False), ("redacted_thinking", False)])
def test_a_streamed_refusal_after_hidden_thinking_is_billed(kind, free):
    relay, _, _ = relayed(MESSAGES, MESSAGES, anthropic_rows([{"type": kind}], "refusal"))
    assert relay.reply() == Reply(Usage(10, output=900), blocked="refusal", free=free)


def test_a_cut_anthropic_stream_pays_for_the_searches_that_ran():
    results = [[{"type": "web_search_result"}], [], {"type": "web_search_tool_result_error"}]
    blocks = [{"type": "web_search_tool_result", "content": content} for content in results]
    relay, _, _ = relayed(MESSAGES, MESSAGES, anthropic_rows(blocks))
    assert relay.reply().usage.web_searches == 2


@pytest.mark.parametrize(
    ("wire", "reason"), [(MESSAGES, "schema_enforcement_failed"), (GEMINI, "MALFORMED_FUNCTION_CALL")]
)
def test_a_translated_stream_of_an_unusable_answer_ends_in_an_error(wire, reason):
    text = {"type": "text", "text": "{"}
    rows = anthropic_rows([text], reason) if wire == MESSAGES else [sse(gemini_reply([text], reason))]
    _, _, last = relayed(CHAT, wire, rows)
    error = json.loads(last[6:])["error"]
    assert (error["code"], error["message"]) == ("unusable_answer", f"The model's answer was unusable ({reason}).")
