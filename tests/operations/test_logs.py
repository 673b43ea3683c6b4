"""What a real `modelgate serve` writes, from its first start to SIGTERM."""

import asyncio
import json
import os
import sys

import aiohttp

from modelgate.first_start import SECRET_KEY_FILE
from modelgate.sandbox import Sandbox, answer_to
from modelgate.settings import CREDENTIALS_FILE
from tests.operations.helpers import until
from tests.support.client import Client, chat
from tests.support.world import MODELS


async def use(client, provider):
    """A job with a failed item and a provider's fault, and calls that go wrong. Returns the job and a call's id."""
    provider.fault("upload", "error", status=401, message=f"The key {provider.api_key} is wrong.")
    job = await client.submit([chat("confidential"), chat("confidential [sandbox: error=400]")], model=MODELS["openai"])

    async def has_ended():
        return (await job.get())["completed_at"]

    await until(has_ended)
    await client.call("POST", "/v1/jobs", data=b'{"confidential')
    await client.try_submit([chat("confidential", stream=True)])
    reply = await client.succeed("GET", f"{job.path}/results", params={"key": client.secret})
    assert answer_to("confidential").encode() in reply.content
    return job, reply.headers["X-Model-Gate-Request-ID"]


async def test_logs_are_json_with_request_and_job_ids_and_hold_no_content_or_secret(tmp_path):
    data, config = tmp_path / "data", tmp_path / "modelgate.toml"
    config.write_text("[jobs]\nretry_backoff_seconds = 0\npoll_min_seconds = 0.05\n")
    async with Sandbox() as sandbox, aiohttp.ClientSession() as session:
        provider = sandbox.openai
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "modelgate", "serve", "--port", "0", "--data", data, "--config", config),
            env={**os.environ, "OPENAI_API_KEY": provider.api_key, "OPENAI_BASE_URL": provider.base_url},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            output = await process.stdout.readuntil(b'"listening"') + await process.stdout.readline()
            rest = asyncio.create_task(process.stdout.read())
            made = dict(line.split("=") for line in (data / CREDENTIALS_FILE).read_text().split())
            url = json.loads(output.splitlines()[-1])["url"]
            job, request_id = await use(Client(session, url, made["MODELGATE_API_KEY"]), provider)
        finally:
            process.terminate()
        output += await rest
        assert await process.wait() == 0

    entries = [json.loads(line) for line in output.splitlines()]
    assert all(entry.keys() >= {"event", "level", "timestamp"} for entry in entries)
    (call,) = (entry for entry in entries if entry.get("request_id") == request_id)
    assert (call["job_id"], call["status"]) == (job.id, 200)
    assert [entry["job_id"] for entry in entries if entry["event"] == "batch_created"] == [job.id]
    assert [entry["kind"] for entry in entries if entry["event"] == "alert"] == ["provider_account"]
    secrets = *made.values(), provider.api_key, (data / SECRET_KEY_FILE).read_text().strip()
    for private in "confidential", answer_to("confidential"), *secrets:
        assert private.encode() not in output
