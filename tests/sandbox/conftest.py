import aiohttp
import anthropic
import openai
import pytest
from google import genai

from modelgate.sandbox import Sandbox
from tests.sandbox.wire import WIRES


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def box(clock):
    async with Sandbox(clock=clock) as sandbox:
        yield sandbox


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
def wires(box, http):
    return {kind: wire(box.providers[kind], http) for kind, wire in WIRES.items()}


@pytest.fixture(params=WIRES)
def wire(request, wires):
    return wires[request.param]


def strict(client, provider):
    return client(base_url=provider.base_url, api_key=provider.api_key, max_retries=0, _strict_response_validation=True)


@pytest.fixture
async def gpt(box):
    async with strict(openai.AsyncOpenAI, box.openai) as client:
        yield client


@pytest.fixture
async def claude(box):
    async with strict(anthropic.AsyncAnthropic, box.anthropic) as client:
        yield client


@pytest.fixture
async def gemini(box):
    client = genai.Client(api_key=box.gemini.api_key, http_options={"base_url": box.gemini.base_url})
    async with client.aio as aio:
        yield aio
