import asyncio
import sys
import time

import pytest
import standardwebhooks
from aiohttp import ClientResponseError, web
from aiohttp.test_utils import RawTestServer

SECRET = "whsec_c2FuZGJveCB3ZWJob29rIHNlY3JldA=="


@pytest.fixture
def control(box, http):
    async def call(method, path, body=None):
        async with http.request(method, f"{box.url}/sandbox{path}", json=body, raise_for_status=True) as reply:
            return await reply.json()

    return call


async def test_settings_batches_and_faults_are_driven_over_http(wire, control):
    root = f"/{wire.kind}"
    await control("PATCH", root, {"batch_seconds": None, "limits": {"max_items": 7}})
    assert wire.provider.limits.max_items == 7
    await control("POST", f"{root}/faults", {"operation": "download", "kind": "omit", "rows": [1]})
    held = await control("POST", f"{root}/faults", {"operation": "create", "kind": "hold"})
    creating = asyncio.create_task(wire.create("a", "b"))
    await wire.provider.faults[held["id"]].reached.wait()
    await control("POST", f"{root}/faults/{held['id']}/release")
    batch = f"{root}/batches/{(await creating).id}"
    assert (await control("POST", f"{batch}/run", {"items": 1}))["status"] == "running"
    assert (await control("POST", f"{batch}/finish"))["status"] == "completed"
    assert (await control("GET", f"{batch}/requests"))[1] == ["k1", wire.request("b")]
    assert [work["available"] for work in await control("GET", f"{root}/work")] == [True, False]


async def test_the_summary_shows_what_was_done_twice(wire, control):
    await wire.create("a", "b")
    assert not any((await control("GET", f"/{wire.kind}"))["repeated"].values())
    await wire.create("b")
    summary = (await control("GET", ""))[wire.kind]
    labels = [] if wire.kind == "anthropic" else ["t1"]
    assert summary["repeated"] == {"labels": labels, "first_ids": ["k0"], "custom_ids": ["k0"], "prompts": ["b"]}
    assert (summary["work"]["items"], summary["calls"]["create"]) == (3, 2)


@pytest.mark.parametrize("settings", [{"speed": 1}, {"batch_seconds": "soon"}, {"limits": {"max_cats": 1}}])
async def test_a_bad_setting_is_refused(control, settings):
    with pytest.raises(ClientResponseError, match="400"):
        await control("PATCH", "/openai", settings)


@pytest.mark.parametrize(("kind", "event"), [("openai", "batch.completed"), ("gemini", "batch.succeeded")])
async def test_the_end_of_a_batch_is_announced_by_a_signed_webhook(wires, clock, kind, event):
    clock.now = time.time()
    received = asyncio.Queue()

    async def receive(request):
        received.put_nowait((dict(request.headers), await request.read()))
        return web.Response()

    provider = wires[kind].provider
    async with RawTestServer(receive) as receiver:
        provider.webhook_url, provider.webhook_secret = str(receiver.make_url("/")), SECRET
        batch = await wires[kind].create("a")
        batch.finish()
        headers, body = await received.get()
    notice = standardwebhooks.Webhook(SECRET).verify(body, headers)
    assert (notice["type"], notice["data"]["id"].endswith(batch.id)) == (event, True)
    assert provider.webhook(batch, SECRET)[1] == body


async def test_serve_runs_until_told_to_stop_and_leaves_no_files(http, tmp_path):
    code = "from modelgate.sandbox import serve; serve(batch_seconds=5, on_ready=lambda box: print(box.url))"
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-uc", code, stdout=asyncio.subprocess.PIPE, env={"TMPDIR": str(tmp_path)}
    )
    try:
        url = (await process.stdout.readline()).decode().strip()
        async with http.get(f"{url}/sandbox/gemini") as reply:
            assert (await reply.json())["batch_seconds"] == 5
    finally:
        process.terminate()
    assert (await process.wait(), list(tmp_path.iterdir())) == (0, [])
