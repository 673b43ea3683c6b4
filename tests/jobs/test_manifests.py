"""Manifests as people really write them: the same result as a clean one, or a refusal that names line and field."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelgate.clock import DAY
from modelgate.jobs import manifest as manifest_reader
from modelgate.sandbox import answer_to
from tests.support.client import answer, chat, chats, manifest

REQUEST = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 5}
GEMINI = {"contents": [{"parts": [{"text": "hi"}]}], "generationConfig": {"maxOutputTokens": 5}}


def problems(reply):
    return [(problem["line"], problem["error"], problem["field"]) for problem in reply.json["problems"]]


async def pieces(content, size):
    for start in range(0, len(content), size):
        yield content[start : start + size]


async def assert_nothing_happened(world, tenant, job):
    assert (await job.get())["counts"]["submitted"] == 0 and await job.items() == []
    assert await tenant.money() == (100, 0)
    assert not any(provider.calls for provider in world.sandbox.providers.values())
    assert not [path for path in world.data.parent.glob("**/blobs/**/*") if path.is_file()]


async def test_a_byte_order_mark_crlf_and_blank_lines_change_nothing(world, acme):
    """M1"""
    job = await acme.draft()
    await job.append(b"\xef\xbb\xbf" + manifest(chats(3)).replace(b"\n", b"\r\n \r\n"))
    await job.do("submit")
    assert (await world.finish(job))["counts"]["completed"] == 3
    assert [work.prompt for work in world.sandbox.openai.work] == ["question 0", "question 1", "question 2"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "latin-1"])
async def test_another_encoding_is_named(world, acme, encoding):
    """M1"""
    job = await acme.draft()
    refused = await job.append(manifest([chat("größe")]).decode().encode(encoding))
    assert (refused.status, refused.json["error"]) == (400, "unsupported_encoding")
    assert "UTF-8" in refused.json["message"]


@pytest.mark.parametrize("ending", [b"", b"\n", b"\n\n"])
async def test_lines_are_whole_however_the_upload_is_cut(world, acme, ending):
    """M2"""
    prompts = [f"año {n} ñññ \u2028" for n in range(4)]
    job = await acme.draft()
    await job.append(pieces(manifest(map(chat, prompts)).removesuffix(b"\n") + ending, 7))
    await job.do("submit")
    await world.finish(job)
    assert [(r["custom_id"], answer(r)) for r in await job.results()] == [(x, answer_to(x)) for x in prompts]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\0"))), st.integers(1, 40), st.integers(1, 60)
)
def test_any_cutting_of_a_stream_gives_the_same_numbered_lines(lines, piece_size, chunk_bytes):
    content = "".join(f"{line}\n" for line in lines).encode()

    async def read():
        chunks = manifest_reader.chunks_of_stream(pieces(content, piece_size), 10_000)
        return [pair async for chunk in chunks for pair in zip(chunk.numbers, chunk.lines, strict=True)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(manifest_reader, "CHUNK_BYTES", chunk_bytes)
        assert asyncio.run(read()) == [(number, f"{line}\n".encode()) for number, line in enumerate(lines, 1)]


async def test_a_repeated_id_is_refused_naming_both_lines(world, acme):
    """M4"""
    job = await acme.draft()
    refused = await job.append(manifest(chat("x", name) for name in ("a", "inv-7", "b", "INV-7", "inv-7")))
    assert problems(refused) == [(5, "duplicate_custom_id", "custom_id")]
    assert "line 5" in refused.json["message"] and "line 2" in refused.json["message"]
    await assert_nothing_happened(world, acme, job)


async def test_ids_are_unique_across_chunks_and_appends(world, acme):
    job = await acme.draft(chats(2))
    refused = await job.append(manifest([*chats(9000)[1:], chat("question 5")]))
    assert [(p["line"], p["custom_id"]) for p in refused.json["problems"]] == [(1, "question 1"), (9000, "question 5")]
    assert [item["custom_id"] for item in await job.items()] == ["question 0", "question 1"]
    assert (await job.append(manifest(chats(9000)[2:]))).json["counts"]["submitted"] == 9000


async def test_an_id_is_taken_by_any_earlier_append_until_its_item_is_deleted(world, acme):
    job = await acme.draft([chat("x", "a"), chat("x", "b")])
    for name in "c", "d":
        assert (await job.append(manifest([chat("x", name)]))).status == 200
    await acme.delete(f"{job.path}/items/{(await job.items())[0]['item_id']}")
    refused = await job.append(manifest(chat("x", name) for name in "abcdeee"))
    assert [problem["line"] for problem in refused.json["problems"]] == [2, 3, 4, 6, 7]
    assert (await job.append(manifest(chat("x", name) for name in "ae"))).json["counts"]["submitted"] == 5


async def test_a_manifest_joined_to_itself_is_refused_with_its_first_repeats(world, acme):
    refused = await (await acme.draft()).append(manifest([*chats(300), *chats(300), *chats(1)]))
    assert [problem["line"] for problem in refused.json["problems"]] == list(range(301, 401))


async def test_every_bad_line_is_reported_at_once(world, acme):
    """M5"""
    lines = manifest(chats(6)).splitlines()
    lines[1] = json.dumps(chat("streams", stream=True)).encode()
    lines[2] = lines[2][:30]
    lines[5] = json.dumps(
        {"custom_id": "f", "method": "POST", "url": "/v1/embeddings", "body": {"input": "x"}}
    ).encode()
    job = await acme.draft()
    refused = await job.append(b"\n".join(lines))
    assert (refused.status, refused.json["field"]) == (400, "items[*].request.stream")
    assert problems(refused) == [
        (2, "batch_capability_not_supported", "request.stream"),
        (3, "invalid_json", None),
        (6, "endpoint_mismatch", "url"),
    ]
    await assert_nothing_happened(world, acme, job)


async def test_only_the_first_hundred_problems_are_listed_and_no_job_is_left(world, acme):
    refused = await acme.try_submit(chats(500, stream=True))
    assert [problem["line"] for problem in refused.json["problems"]] == list(range(1, 101))
    assert await acme.all("/v1/jobs") == []


@pytest.mark.parametrize(
    ("endpoint", "clean", "loose"),
    [
        (
            "chat.completions",
            REQUEST,
            [
                {"url": "/chat/completions", "body": REQUEST},
                {"url": "/v1/chat/completions", "method": "post", "body": {**REQUEST, "top_p": None}},
                {"url": None, "request": REQUEST},
            ],
        ),
        (
            "generate_content",
            GEMINI,
            [{"request": {"contents": GEMINI["contents"], "generation_config": {"max_output_tokens": 5}}}],
        ),
    ],
)
async def test_loose_wrappers_are_the_same_as_the_clean_line(world, acme, endpoint, clean, loose):
    """F1"""
    lines = [{"custom_id": f"loose {n}", **line} for n, line in enumerate(loose)]
    lines += [
        {"key": "a", "request": clean},
        {"metadata": {"key": "b"}, "request": clean},
        {"custom_id": 7, "body": clean},
    ]
    job = await acme.draft(lines, endpoint=endpoint)
    items = await job.items()
    assert len({item["request_hash"] for item in items}) == 1
    assert [item["custom_id"] for item in items[-3:]] == ["a", "b", "7"]


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (json.dumps(chat("a"), indent=2), "invalid_json", "several lines"),
        (json.dumps(chats(2)), "not_an_object", "JSON array"),
        (json.dumps(chats(2), indent=2), "invalid_json", "JSON array"),
        ("\r".join(map(json.dumps, chats(2))), "invalid_json", "CR alone"),
        ("question,answer\nhi,ho", "invalid_json", "not valid JSON"),
        (json.dumps({"custom_id": {"a": 1}, "request": REQUEST}), "invalid_custom_id", "must be text"),
        (json.dumps({"custom_id": "x" * 513, "request": REQUEST}), "invalid_custom_id", "512"),
        (json.dumps({"custom_id": "a\0", "request": REQUEST}), "invalid_custom_id", "NUL"),
        (json.dumps({"request": REQUEST}), "missing_custom_id", "no custom_id"),
        (json.dumps({"custom_id": "a", **REQUEST}), "missing_request", "under request"),
        (json.dumps({"custom_id": "a", "request": REQUEST, "model": "x"}), "unknown_field", "'model'"),
        (json.dumps({"custom_id": "a", "params": REQUEST}), "endpoint_mismatch", "Anthropic"),
        (json.dumps({"custom_id": "a", "url": "/v1/chat/completions", "body": GEMINI}), None, "Gemini"),
        ('{"custom_id":"a","request":{"x":' + "[" * 5000 + "]" * 5000 + "}}", "nested_too_deeply", "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_what_is_not_a_manifest_is_refused_with_its_cause(world, acme, content, code, words):
    """F2"""
    refused = await (await acme.draft()).append(content.encode())
    first = refused.json["problems"][0]
    assert (refused.status, first["line"], first["error"]) == (400, 1, code or first["error"])
    assert words in first["message"]


@pytest.mark.parametrize(
    ("endpoint", "model", "request_", "field"),
    [
        ("messages", "anthropic", {"max_tokens": 5, "messages": [{"role": "system", "content": "x"}]}, "messages"),
        ("chat.completions", "openai", {**REQUEST, "max_tokens": 1_000_000}, "max_tokens"),
        ("responses", "openai", {"input": "hi", "response_format": {"type": "json_object"}}, "response_format"),
        ("responses", "openai", {"input": "hi", "previous_response_id": "resp_1"}, "previous_response_id"),
        ("chat.completions", "anthropic", {**REQUEST, "logit_bias": {"1": 1}}, "logit_bias"),
        ("chat.completions", "claude-opus-5-5", {**REQUEST, "temperature": 0.5}, "temperature"),
        ("embeddings", "anthropic", {"input": "hi"}, "model"),
        ("chat.completions", None, REQUEST, "model"),
        ("chat.completions", "gpt-4o/../files", REQUEST, "model"),
    ],
)
async def test_what_is_certain_to_fail_is_refused_in_preflight(world, acme, endpoint, model, request_, field):
    """F3, F5, D2"""
    refused = await acme.try_submit([{"custom_id": "a", "request": request_}], endpoint=endpoint, model=model)
    assert refused.status == 400
    assert refused.json["problems"][0]["field"].startswith(f"request.{field}")


async def test_input_past_a_limit_is_refused_and_nothing_is_kept(world, acme):
    await world.start(jobs={"max_items": 5, "max_bytes": 5000, "max_line_bytes": 1000, "max_json_bytes": 2000})
    job = await acme.draft()
    large = [chat("x" * 880, str(n)) for n in range(5)]
    for content in manifest(chats(6)), manifest([chat("x" * 2000, "a")]), pieces(b"x" * 2000, 100):
        assert (await job.append(content)).status == 413
    assert (await job.append(pieces(manifest(large) + b"\n" * 500, 1000))).status == 413
    assert (await acme.try_submit(large)).json["error"] == "body_too_large"
    await assert_nothing_happened(world, acme, job)


async def test_a_draft_is_edited_until_it_is_submitted(world, acme):
    job = await acme.draft(chats(2))
    await acme.post(f"{job.path}/items", {"items": [chat("third")]})
    dropped = (await job.items())[1]["item_id"]
    await acme.delete(f"{job.path}/items/{dropped}")
    assert (await acme.call("DELETE", f"{job.path}/items/{dropped}")).status == 404
    await job.do("submit")
    for method, path in ("POST", "/submit"), ("POST", "/estimate"), ("DELETE", ""), ("DELETE", f"/items/{dropped}"):
        assert (await acme.call(method, job.path + path)).status == 409
    assert (await job.append(manifest([chat("late")]))).status == 409
    await world.finish(job)
    assert [result["custom_id"] for result in await job.results()] == ["question 0", "third"]


async def test_appends_made_together_all_land(world, acme):
    job = await acme.draft()
    replies = await asyncio.gather(*(job.append(manifest(chats(40)[part::4])) for part in range(4)))
    assert sorted(reply.json["counts"]["submitted"] for reply in replies) == [10, 20, 30, 40]


async def test_an_empty_job_cannot_be_submitted(world, acme):
    assert (await acme.try_submit([])).json["error"] == "empty_job"


async def test_a_draft_is_dropped_on_request_or_a_week_after_it_was_last_touched(world, acme):
    deleted, forgotten, touched = [await acme.draft(chats(1)) for _ in range(3)]
    await acme.delete(deleted.path)
    await world.wait(6 * DAY)
    await touched.append(manifest([chat("more")]))
    await world.wait(DAY + 1)
    assert [job["job_id"] for job in await acme.all("/v1/jobs")] == [touched.id]
    assert (await acme.call("GET", forgotten.path)).status == 404
    assert [path.name for path in world.data.parent.glob("**/blobs/jobs/*")] == [touched.id]


async def test_an_upload_that_breaks_off_leaves_nothing(world, acme):
    job = await acme.draft()

    async def breaking():
        yield manifest(chats(30_000))
        raise ConnectionResetError

    with pytest.raises(OSError):
        await job.append(breaking())
    assert (await job.append(manifest(chats(3)))).json["counts"]["submitted"] == 3
    assert len(await job.items()) == 3


@pytest.mark.parametrize(
    "options",
    [
        {"endpoint": "images"},
        {"max_attempts": 0},
        {"max_cost": "-1"},
        {"max_cost": "1e400"},
        {"max_cost": "0.00000000001"},
        {"expires_at": "2020-01-01T00:00:00Z"},
        {"expires_at": "2030-01-01T00:00:00"},
        {"metadata": {"a": "x" * 20_000}},
        {"max_costs": "1"},
    ],
)
async def test_a_bad_option_is_named(world, acme, options):
    refused = await acme.try_submit(chats(1), **options)
    assert (refused.status, refused.json["field"]) == (400, *options)
