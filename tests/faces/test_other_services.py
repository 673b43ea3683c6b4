"""OpenAI-shaped batch services, each played by a proxy that insists on its ways in front of the sandbox."""

import json

from aiohttp import web

from modelgate.clock import DAY
from modelgate.sandbox import answer_to
from tests.faces.sdks import on_sqlite, proxy
from tests.support.client import answer, chats
from tests.support.world import PRICES


async def add_service(world, url, model, **settings):
    provider = {"kind": "openai", "base_url": url, "api_key_env": "TEST_OPENAI_KEY", **settings}
    await world.start(providers={"other": provider}, models={"other": {"provider": "other", "model": model, **PRICES}})


@on_sqlite
async def test_azure_takes_its_key_header_deployment_names_and_paths(world, acme):
    def azure(request, path, headers, body):
        if "Authorization" in headers or b"/v1/chat" in body:
            raise web.HTTPBadRequest
        headers["Authorization"] = f"Bearer {headers.pop('api-key')}"
        return path, headers, body.replace(b'"/chat/completions"', b'"/v1/chat/completions"')

    async with proxy(world.sandbox.openai.base_url, "/openai/v1", azure) as url:
        await add_service(world, url, "my-deployment", api_key_header="api-key", batch_path_prefix="")
        job = await acme.submit(chats(2), model="other")
        await world.finish(job, within=DAY)
    assert [answer(result) for result in await job.results()] == [answer_to(f"question {n}") for n in range(2)]
    assert world.sandbox.openai.batches[0].model == "my-deployment"


@on_sqlite
async def test_groq_has_its_own_window_size_and_endpoints_and_an_unpaged_list(world, acme):
    """O3"""
    provider, windows = world.sandbox.openai, set()

    def groq(request, path, headers, body):
        if (request.method, path) == ("POST", "/batches"):
            windows.add(json.loads(body)["completion_window"])
            body = body.replace(b'"7d"', b'"24h"')
        return path.partition("?")[0], headers, body

    async with proxy(provider.base_url, "/openai/v1", groq) as url:
        own = {"completion_window": "7d", "max_batch_bytes": 600, "batch_endpoints": ["chat.completions"]}
        await add_service(world, url, "meta/llama", **own)
        refused = await acme.try_submit(
            [{"custom_id": "a", "request": {"input": "hi"}}], model="other", endpoint="embeddings"
        )
        assert (refused.status, refused.json["error"]) == (400, "batch_capability_not_supported")
        provider.fault("create", "error_after")
        assert (await world.finish(await acme.submit(chats(6), model="other"), within=DAY))["status"] == "completed"
    assert windows == {"7d"} and len(provider.work) == 6
    assert len(provider.batches) > 1 and max(batch.bytes for batch in provider.batches) <= 600
