"""The three official SDKs, unmodified, each behind the same few verbs."""

import io
import json
from contextlib import asynccontextmanager

import aiohttp
import anthropic
import openai
import pytest
from aiohttp import web
from google import genai

from tests.support.client import Job, manifest

REFUSALS = (openai.APIStatusError, anthropic.APIStatusError, genai.errors.APIError)
# For what does not depend on the database.
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def status_of(error):
    return getattr(error, "status_code", None) or error.code


def body_of(error):
    return str(error.details if isinstance(error, genai.errors.APIError) else error.body)


def openai_line(prompt, model="openai", **fields):
    body = {"model": model, "messages": [{"role": "user", "content": prompt}], "max_tokens": 100, **fields}
    return {"custom_id": f"id {prompt[:10]}", "method": "POST", "url": "/v1/chat/completions", "body": body}


def anthropic_request(prompt, model="anthropic", **fields):
    line = openai_line(prompt, model, **fields)
    return {"custom_id": line["custom_id"], "params": line["body"]}


def gemini_line(prompt):
    request = {"contents": [{"parts": [{"text": prompt}]}], "generation_config": {"max_output_tokens": 100}}
    return {"key": f"id {prompt[:10]}", "request": request}


def json_lines(content):
    return [json.loads(line) for line in content.splitlines()]


class Face:
    """`outcomes` gives each request's answer, or else `blocked`, `rejected` or `cancelled`, by its id."""

    def __init__(self, user, url=None):
        self.user = user
        self.sdk = self.connect(url or user.url, user.secret)

    def job(self, batch_id):
        return Job(self.user, f"job_{batch_id[-26:]}")

    async def close(self):
        await self.sdk.close()

    async def cancel(self, batch_id):
        await self.batches.cancel(batch_id)

    async def listed(self, page_size=2):
        return [batch.id async for batch in self.batches.list(limit=page_size)]


class OpenAI(Face):
    statuses = ("validating", "in_progress", "cancelling", "completed", "cancelled")

    def connect(self, url, key):
        sdk = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, _strict_response_validation=True)
        self.batches = sdk.batches
        return sdk

    async def upload(self, lines, **options):
        content = lines if isinstance(lines, bytes) else manifest(lines)
        return await self.sdk.files.create(file=("größe.jsonl", content), purpose="batch", **options)

    async def start(self, file, endpoint="/v1/chat/completions", **options):
        return await self.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h", **options)

    async def prepare(self, prompts, model):
        file = await self.upload([openai_line(prompt, model) for prompt in prompts])

        async def create(headers=None):
            return (await self.start(file, extra_headers=headers)).id

        return create

    async def status(self, batch_id):
        return (await self.batches.retrieve(batch_id)).status

    async def lines(self, file_id):
        return json_lines((await self.sdk.files.content(file_id)).content) if file_id else []

    async def outcomes(self, batch_id):
        batch, found = await self.batches.retrieve(batch_id), {}
        for line in await self.lines(batch.output_file_id):
            assert (line["response"]["status_code"], line["error"]) == (200, None)
            choice = openai.types.chat.ChatCompletion.model_validate(line["response"]["body"]).choices[0]
            is_blocked = choice.message.refusal or choice.finish_reason == "content_filter"
            found[line["custom_id"]] = "blocked" if is_blocked else choice.message.content
        assert len(found) == batch.request_counts.completed
        for line in await self.lines(batch.error_file_id):
            if response := line["response"]:
                assert response["body"]["error"]["message"]
            code = response["status_code"] if response else line["error"]["code"]
            found[line["custom_id"]] = {400: "rejected", "batch_cancelled": "cancelled"}[code]
        assert len(found) == batch.request_counts.total == batch.request_counts.completed + batch.request_counts.failed
        return found


class Anthropic(Face):
    statuses = ("in_progress", "in_progress", "canceling", "ended", "ended")

    def connect(self, url, key):
        sdk = anthropic.AsyncAnthropic(base_url=f"{url}/anthropic", api_key=key, _strict_response_validation=True)
        self.batches = sdk.messages.batches
        return sdk

    async def prepare(self, prompts, model):
        async def create(headers=None):
            requests = [anthropic_request(prompt, model) for prompt in prompts]
            return (await self.batches.create(requests=requests, extra_headers=headers)).id

        return create

    async def status(self, batch_id):
        return (await self.batches.retrieve(batch_id)).processing_status

    async def results(self, batch_id):
        shape = anthropic.types.messages.MessageBatchIndividualResponse
        return [shape.model_validate(line.to_dict()) async for line in await self.batches.results(batch_id)]

    async def outcomes(self, batch_id):
        found, lines = {}, await self.results(batch_id)
        for line in lines:
            result = line.result
            if result.type == "succeeded":
                is_blocked = result.message.stop_reason == "refusal"
                found[line.custom_id] = "blocked" if is_blocked else result.message.content[0].text
            else:
                kind = result.error.error.type if result.type == "errored" else result.type
                found[line.custom_id] = {"invalid_request_error": "rejected", "canceled": "cancelled"}[kind]
        for kind, count in (await self.batches.retrieve(batch_id)).request_counts:
            assert count == sum(line.result.type == kind for line in lines)
        return found


class Gemini(Face):
    statuses = tuple(f"JOB_STATE_{name}" for name in ("PENDING", "RUNNING", "RUNNING", "SUCCEEDED", "CANCELLED"))

    def connect(self, url, key, version=None):
        self._client = genai.Client(api_key=key, http_options={"base_url": f"{url}/gemini", "api_version": version})
        self.batches = self._client.aio.batches
        return self._client.aio

    async def close(self):
        await self.sdk.aclose()

    async def upload(self, lines):
        return await self.sdk.files.upload(file=io.BytesIO(manifest(lines)), config={"mime_type": "application/jsonl"})

    async def prepare(self, prompts, model):
        file = await self.upload(map(gemini_line, prompts))

        async def create(headers=None):
            config = {"http_options": {"headers": headers}}
            return (await self.batches.create(model=model, src=file.name, config=config)).name

        return create

    async def status(self, batch_id):
        return (await self.batches.get(name=batch_id)).state

    async def cancel(self, batch_id):
        await self.batches.cancel(name=batch_id)

    async def listed(self, page_size=2):
        return [batch.name async for batch in await self.batches.list(config={"page_size": page_size})]

    async def lines(self, batch_id):
        return json_lines(await self.sdk.files.download(file=(await self.batches.get(name=batch_id)).dest.file_name))

    async def outcomes(self, batch_id):
        found = {}
        for line in await self.lines(batch_id):
            if "error" in line:
                found[line["key"]] = {3: "rejected", 1: "cancelled"}[line["error"]["code"]]
                continue
            response = genai.types.GenerateContentResponse.model_validate(line["response"])
            is_blocked = not response.candidates or response.candidates[0].finish_reason == "SAFETY"
            found[line["key"]] = "blocked" if is_blocked else response.text
        return found


FACES = {"openai": OpenAI, "anthropic": Anthropic, "gemini": Gemini}


@asynccontextmanager
async def proxy(target, prefix, adapt):
    """Serves `target` under a path prefix. `adapt` returns the path, headers and body to send on."""

    async def forward(request):
        headers = {
            name: value for name, value in request.headers.items() if name.lower() not in ("host", "content-length")
        }
        path, headers, body = adapt(request, request.path_qs.removeprefix(prefix), headers, await request.read())
        async with session.request(request.method, target + path, headers=headers, data=body) as reply:
            kept = {
                name: value for name, value in reply.headers.items() if name.lower().startswith(("x-", "content-type"))
            }
            return web.Response(status=reply.status, headers=kept, body=await reply.read())

    app = web.Application()
    app.router.add_route("*", prefix + "/{rest:.*}", forward)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    async with aiohttp.ClientSession() as session:
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}{prefix}"
        finally:
            await runner.cleanup()


def stored_anywhere(world, text):
    """Whether any file of the gateway's, database or blob, holds the text."""
    return any(text.encode() in path.read_bytes() for path in world.data.parent.rglob("*") if path.is_file())
