"""Relays, fed the sandbox's streams and read by the official SDKs."""

import json

import aiohttp
import anthropic
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from google import genai

from modelgate.dialects import read_reply, translate_reply
from modelgate.sandbox import Sandbox, answer_to
from tests.dialects.helpers import CHAT, GEMINI, MESSAGES
from tests.dialects.test_streams_properties import NOW, PAIRS, RESPONSES, gist, relayed

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
SCRIPTS = ["", "thoughts=70", "cached=3 input_tokens=90", "searches=2", "tier=priority", "refusal", "blocked"]
SCRIPTS += ["blocked category=bio", "empty_length", "no_usage"]


@pytest.fixture
async def ask():
    """Calls the sandbox, for a whole reply or a stream."""
    async with Sandbox() as box, aiohttp.ClientSession() as http:

        async def call(wire, prompt, stream, tool=False):
            body = {"model": "small", "stream": stream, "messages": [{"role": "user", "content": prompt}]}
            if wire == GEMINI:
                verb = "streamGenerateContent?alt=sse" if stream else "generateContent"
                url = f"{box.gemini.base_url.rstrip('/')}/v1beta/models/small:{verb}"
                headers = {"x-goog-api-key": box.gemini.api_key}
                body = {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}
                tools = [{"functionDeclarations": [{"name": "weather", "parametersJsonSchema": SCHEMA}]}]
            elif wire == MESSAGES:
                url = f"{box.anthropic.base_url}/v1/messages"
                headers = {"x-api-key": box.anthropic.api_key, "anthropic-version": "2023-06-01"}
                body["max_tokens"] = 500
                tools = [{"name": "weather", "input_schema": SCHEMA}]
            else:
                url = f"{box.openai.base_url}/{wire.replace('.', '/')}"
                headers = {"authorization": f"Bearer {box.openai.api_key}"}
                function = {"name": "weather", "parameters": SCHEMA, "strict": False}
                tools = [{"type": "function", **({"function": function} if wire == CHAT else function)}]
                if wire == RESPONSES:
                    body["input"] = body.pop("messages")
                elif stream:
                    body["stream_options"] = {"include_usage": True}
            async with http.post(url, json=body | ({"tools": tools} if tool else {}), headers=headers) as response:
                assert response.status == 200, await response.text()
                return await response.read()

        yield call


@pytest.fixture
async def sdk():
    """Serves bytes to a caller's SDK, and gives what that makes of them."""
    served = {}

    async def serve(_):
        return web.Response(body=served["body"], content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/{path:.*}", serve)
    async with TestServer(app, host="127.0.0.1") as server:
        url = str(server.make_url(""))
        options = {"base_url": url, "api_key": "k", "max_retries": 0, "_strict_response_validation": True}
        async with (
            openai.AsyncOpenAI(**options) as gpt,
            anthropic.AsyncAnthropic(**options) as claude,
            genai.Client(api_key="k", http_options={"base_url": url}).aio as gemini,
        ):

            async def read(caller, body):
                served["body"] = body
                if caller == CHAT:
                    async with gpt.chat.completions.stream(model="m", messages=[]) as stream:
                        await stream.until_done()
                        return stream.current_completion_snapshot.to_dict()
                if caller == RESPONSES:
                    return [event async for event in await gpt.responses.create(model="m", input="", stream=True)]
                if caller == MESSAGES:
                    async with claude.messages.stream(model="m", messages=[], max_tokens=5) as stream:
                        return await stream.get_final_message()
                return [each async for each in await gemini.models.generate_content_stream(model="m", contents="x")]

            yield read


@pytest.mark.parametrize("wire", [CHAT, RESPONSES, MESSAGES, GEMINI])
async def test_a_stream_passes_unchanged_and_is_billed_as_the_whole_reply_would_be(ask, wire):
    for script in SCRIPTS:
        for tool in (False, True):
            prompt = f"Weather in Zürich? [sandbox: {script}]"
            stream = await ask(wire, prompt, True, tool)
            relay, early, last = relayed(wire, wire, [stream])
            assert (early + last, relay.complete) == (stream, True)
            assert last.count(b"\n\n") == 1
            whole, reply = read_reply(wire, await ask(wire, prompt, False, tool)), relay.reply()
            if whole.estimated:
                assert reply.estimated and reply.usage.output == pytest.approx(whole.usage.output, abs=5)
            else:
                assert reply == whole, script


@pytest.mark.parametrize("wire", [MESSAGES, GEMINI])
async def test_the_openai_sdk_adds_a_translated_stream_up_to_the_translated_reply(ask, sdk, wire):
    for script in SCRIPTS[:-1]:
        for tool in (False, True):
            prompt = f"Weather in Zürich? [sandbox: {script}]"
            _, early, last = relayed(CHAT, wire, [await ask(wire, prompt, True, tool)])
            whole = translate_reply(wire, CHAT, await ask(wire, prompt, False, tool), 0, model="small", now=NOW)
            assert gist(await sdk(CHAT, early + last)) == gist(json.loads(whole)), script


@pytest.mark.parametrize(("caller", "wire"), PAIRS)
async def test_the_callers_sdk_raises_on_a_cut_stream_and_on_a_providers_error(ask, sdk, caller, wire):
    stream = await ask(wire, "A prompt that is long enough", True)
    half = stream[: stream.index(b"\n\n", stream.index(answer_to("A prompt that is long enough")[:12].encode())) + 2]
    error = {"code": 503, "type": "overloaded_error", "message": "SECRET is busy", "account": "SECRET"}
    event = json.dumps({"type": "error", "error": error}).encode()
    endings = {
        b"": "ended before",
        b'data: {"cut': "ended before",
        b"event: error\ndata: %b\n\n" % event: "hidden is busy",
        json.dumps({"error": error}, indent=2).encode(): "hidden is busy",
        b"event: error\ndata: SECRET\n\n": "could not be read",
    }
    for ending, words in endings.items():
        relay, early, last = relayed(caller, wire, [half, ending])
        assert b"SECRET" not in early + last
        assert relay.started and not relay.complete and relay.reply().estimated
        assert relay.reply().usage.output == 3
        with pytest.raises((openai.APIError, anthropic.APIStatusError, genai.errors.APIError), match=words):
            await sdk(caller, early + last)


async def test_a_caller_who_did_not_ask_for_usage_is_not_sent_it(ask):
    for wire in (CHAT, MESSAGES, GEMINI):
        stream = await ask(wire, "Hello", True)
        relay, early, last = relayed(CHAT, wire, [stream], wants_usage=False)
        assert b"prompt_tokens" not in early + last and last.endswith(b"data: [DONE]\n\n")
        assert relay.reply() == read_reply(wire, await ask(wire, "Hello", False))
        if wire == CHAT:
            assert (early + last).split(b"\n\n") == [e for e in stream.split(b"\n\n") if b"prompt_tokens" not in e]


async def test_a_responses_id_is_known_from_the_first_event(ask):
    stream = await ask(RESPONSES, "Hello", True)
    first = stream[: stream.index(b"\n\n") + 2]
    relay, _, _ = relayed(RESPONSES, RESPONSES, [first])
    assert relay.response_id == json.loads(first.partition(b"data:")[2])["response"]["id"]
    assert not relay.started
