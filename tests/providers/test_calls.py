"""What happens on the wire: refusals, broken replies, redirects and long lists."""

import asyncio
import io
import json

import pytest

from modelgate.providers import http, listing
from modelgate.providers.base import (
    AccountFault,
    Order,
    OutcomeUnknown,
    Progress,
    Rejected,
    Throttled,
    Undecided,
    Unknown,
    Unreachable,
)

KINDS = ["openai", "anthropic", "gemini"]
ORDER = Order("tag", "chat.completions", "model", 2)
ENDED = Progress("ended", "ended", files=["files/out"])
NOW = 1_800_000_000


def create(adapter):
    return adapter.create(ORDER, io.BytesIO(b"{}"), "file")


async def download(adapter, progress=ENDED):
    return b"".join([chunk async for chunk in adapter.results("batch", progress)])


@pytest.mark.parametrize(
    ("kind", "status", "error", "expected"),
    [
        ("openai", 400, {"type": "invalid_request_error"}, Rejected),
        ("openai", 400, {"code": "billing_hard_limit_reached"}, AccountFault),
        ("openai", 400, {"code": "token_limit_exceeded"}, Throttled),
        ("openai", 401, {}, AccountFault),
        ("openai", 404, {}, Unknown),
        ("openai", 408, {}, OutcomeUnknown),
        ("openai", 429, {"code": "slow_down"}, Throttled),
        ("openai", 429, {"code": "rate_limit_exceeded", "message": "Request too large for gpt-4o on TPM"}, Rejected),
        ("openai", 429, {"code": "billing_not_active"}, AccountFault),
        ("openai", 429, {"type": "insufficient_quota", "code": "project_spend_limit_exceeded"}, AccountFault),
        ("openai", 500, {"code": "rate_limit_exceeded"}, OutcomeUnknown),
        ("openai", 502, "<html>Bad gateway</html>", OutcomeUnknown),
        ("anthropic", 400, {"message": "You have reached your specified API usage limits."}, AccountFault),
        ("anthropic", 402, {"type": "billing_error"}, AccountFault),
        ("anthropic", 403, {"type": "permission_error"}, AccountFault),
        ("anthropic", 409, {"type": "conflict_error"}, OutcomeUnknown),
        ("anthropic", 413, {"type": "request_too_large"}, Rejected),
        ("anthropic", 429, {"type": "rate_limit_error"}, Throttled),
        ("anthropic", 429, {"details": {"error_code": "enforced_spend_limit_reached"}}, AccountFault),
        ("anthropic", 529, {"type": "overloaded_error"}, OutcomeUnknown),
        ("gemini", 400, {"code": 400, "status": "INVALID_ARGUMENT"}, Rejected),
        ("gemini", 400, {"status": "INVALID_ARGUMENT", "details": [{"reason": "API_KEY_INVALID"}]}, AccountFault),
        ("gemini", 403, {"status": "PERMISSION_DENIED"}, AccountFault),
        ("gemini", 403, {"message": "No permission to access the File x or it may not exist."}, Unknown),
        ("gemini", 429, {"code": 429, "status": "RESOURCE_EXHAUSTED"}, Throttled),
        ("gemini", 200, "not JSON", OutcomeUnknown),
        ("gemini", 200, {}, OutcomeUnknown),
    ],
)
async def test_a_failed_create_is_sent_once_and_says_what_may_happen_next(kind, status, error, expected, connect, stub):
    stub.fail(status, error if isinstance(error, str) else {"error": error})
    with pytest.raises(expected) as caught:
        await create(connect(kind, stub.url))
    assert (type(caught.value), len(stub.requests)) == (expected, 1)


@pytest.mark.parametrize(
    ("headers", "details", "seconds"),
    [
        ({"Retry-After": "7"}, [], 7),
        ({"Retry-After": "2", "Retry-After-Ms": "1500"}, [], 1.5),
        ({"Retry-After": "Sat, 02 Jan 2027 10:00:30 GMT", "Date": "Sat, 02 Jan 2027 10:00:00 GMT"}, [], 30),
        ({"Retry-After": "inf"}, [], 86_400),
        ({"Retry-After": "nan"}, [], None),
        ({"Retry-After": "soon"}, [], None),
        ({}, [{"retryDelay": "12.5s"}], 12.5),
        ({}, [{"retryDelay": "3s"}, {"violations": [{"quotaId": "RequestsPerDayPerProject"}]}], 3600),
    ],
)
async def test_the_wait_is_read_in_all_its_forms(headers, details, seconds, connect, stub):
    stub.fail(429, {"error": {"details": details}}, headers)
    with pytest.raises(Throttled) as caught:
        await connect("gemini", stub.url).poll("batches/x")
    assert caught.value.retry_after == seconds


@pytest.mark.parametrize("kind", KINDS)
async def test_a_create_whose_connection_drops_is_not_sent_again(kind, connect, stub):
    """O3"""
    adapter = connect(kind, stub.url)
    await adapter.cancel("x")  # leaves a kept-alive connection, on which HTTP clients like to resend

    async def hang_up(request):
        request.transport.abort()

    stub.reply = hang_up
    with pytest.raises(OutcomeUnknown):
        await create(adapter)
    assert len(stub.requests) == 2


async def test_a_provider_that_is_not_listening_is_unreachable(connect, stub):
    await stub.stop()
    with pytest.raises(Unreachable):
        await create(connect("openai", stub.url))


@pytest.mark.parametrize("size", [2, 64 << 20], ids=["never answers", "stops reading"])
async def test_a_silent_provider_times_out(size, connect, monkeypatch):
    monkeypatch.setattr(http, "SILENCE_SECONDS", 0.05)
    peers = []
    async with await asyncio.start_server(lambda _, writer: peers.append(writer), "127.0.0.1", 0) as server:
        adapter = connect("anthropic", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        with pytest.raises(OutcomeUnknown, match="timeout"):
            await adapter.create(ORDER, io.BytesIO(bytes(size)), None)
        peers[0].close()


@pytest.mark.parametrize("kind", KINDS)
async def test_a_download_follows_a_redirect_without_the_key_and_a_create_follows_none(kind, connect, start_stub):
    provider, elsewhere = await start_stub(), await start_stub()
    provider.fail(307, "", {"Location": f"{elsewhere.url}/signed?sig=a%2Fb"})
    adapter = connect(kind, provider.url)
    with pytest.raises(OutcomeUnknown):
        await create(adapter)
    assert elsewhere.requests == []
    assert await download(adapter) == b"{}"
    assert "test-key" in str(provider.requests[-1].headers)
    assert "test-key" not in str(elsewhere.requests[0].headers)
    assert elsewhere.requests[0].raw_path == "/signed?sig=a%2Fb"


async def test_a_gemini_upload_goes_in_chunks_of_known_length_and_without_the_key(connect, start_stub):
    provider, storage = await start_stub(), await start_stub()
    provider.fail(200, "", {"x-goog-upload-url": f"{storage.url}/upload?id=1"})
    storage.reply = {"file": {"name": "files/x"}}
    content = bytes(range(256)) * (1 << 16) + b"end"
    assert await connect("gemini", provider.url).upload(ORDER, io.BytesIO(content)) == "files/x"
    assert b"".join(storage.bodies) == content
    assert [
        (request.headers["X-Goog-Upload-Command"], int(request.headers["X-Goog-Upload-Offset"]), request.content_length)
        for request in storage.requests
    ] == [("upload", 0, 8 << 20), ("upload", 8 << 20, 8 << 20), ("upload, finalize", 16 << 20, 3)]
    assert not any("test-key" in str(request.headers) for request in storage.requests)


@pytest.mark.parametrize(
    "reply",
    [
        b'Content-Length: 99\r\n\r\n{"a":1}\n',
        b'Transfer-Encoding: chunked\r\n\r\n8\r\n{"a":1}\n\r\n',
        b'Connection: close\r\n\r\n{"a":1}\n{"a"',
    ],
)
async def test_a_cut_download_raises_however_it_is_framed(reply, connect, stub):
    """P2"""

    async def cut(request):
        request.transport.write(b"HTTP/1.1 200 OK\r\n" + reply)
        request.transport.close()

    stub.reply = cut
    with pytest.raises(OutcomeUnknown):
        await download(connect("openai", stub.url))


async def test_openais_two_files_do_not_run_into_one_line(connect, stub):
    progress = Progress("ended", "completed", files=["output", "errors"])
    assert await download(connect("openai", stub.url), progress) == b"{}\n{}"


async def test_a_refused_delete_is_reported_and_spares_no_other_file(connect, stub):
    """P5"""
    stub.fail(400, {"error": {"message": "No."}})
    for kind, paths in [("openai", ["/files/files/out", "/files/b"]), ("gemini", ["/v1beta/files/out", "/v1beta/b"])]:
        stub.requests.clear()
        with pytest.raises(Rejected):
            await connect(kind, stub.url).delete_output("batches/x", Progress("ended", "", files=["files/out", "b"]))
        assert [request.path for request in stub.requests] == paths + ["/v1beta/batches/x"] * (kind == "gemini")


def serve_list(stub, ages):
    """OpenAI batches of these ages in seconds, two to a page. The one of age 0 is ours."""
    batches = [
        {"id": str(position), "created_at": NOW - age, "metadata": None if age else {"modelgate_tag": ORDER.tag}}
        for position, age in enumerate(ages)
    ]

    async def page(request):
        start = int(request.query.get("after", -1)) + 1
        return {"data": batches[start : start + 2], "has_more": start + 2 < len(batches)}

    stub.reply = page


@pytest.mark.parametrize(
    ("ages", "found", "pages"),
    [
        ([-9, -8, -7, -6, 0, 5], "4", 3),
        ([400, 450, 500, 550, 0], "4", 3),
        ([9000, 8000, 7000, 6000, 0], "4", 3),
        ([-1, 700, 800, 900, 1000, 1100, 1200], None, 2),
    ],
    ids=["newest first", "clock skew", "oldest first", "stops at older batches"],
)
async def test_find_pages_back_as_far_as_it_must(ages, found, pages, connect, stub):
    serve_list(stub, ages)
    assert await connect("openai", stub.url).find(ORDER, NOW, set()) == found
    assert len(stub.requests) == pages


async def test_a_list_too_long_to_search_is_not_proof_of_absence(connect, stub, monkeypatch):
    monkeypatch.setattr(listing, "MAX_PAGES", 2)
    serve_list(stub, [1] * 10)
    with pytest.raises(Undecided):
        await connect("openai", stub.url).find(ORDER, NOW, set())


async def test_anthropic_results_come_from_the_configured_address(connect, start_stub):
    provider, elsewhere = await start_stub(), await start_stub()
    provider.reply = {"id": "batch", "processing_status": "ended", "results_url": elsewhere.url}
    adapter = connect("anthropic", f"{provider.url}/prefix")
    assert json.loads(await download(adapter, await adapter.poll("batch"))) == provider.reply
    assert (provider.requests[-1].path, elsewhere.requests) == ("/prefix/v1/messages/batches/batch/results", [])
