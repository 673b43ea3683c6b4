"""The simulated model. It sees no wire format, so all three providers answer alike."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

import msgspec

from modelgate.sandbox.schemas import example_of
from modelgate.sandbox.wire import ApiError, Body, Json, Strict, encode

CHARACTERS_PER_TOKEN = 4
IMAGE_TOKENS = 258
DEFAULT_DIMENSIONS = 1536
REFUSAL = "The sandbox was told to refuse this."

Count = Annotated[int, msgspec.Meta(ge=0)]

_DIRECTIVE = re.compile(r"\[sandbox:([^\]]*)\]")


class Script(Strict):
    """The `[sandbox: …]` directive of a prompt."""

    error: Annotated[int, msgspec.Meta(ge=400, le=599)] | None = None
    no_credit: bool = False
    times: Count | None = None
    blocked: bool = False
    refusal: bool = False
    category: str = "general_harms"
    empty_length: bool = False
    input_tokens: Count | None = None
    cached: Count = 0
    cache_write: Count = 0
    output_tokens: Count | None = None
    thoughts: Count = 0
    no_usage: bool = False
    searches: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0
    tier: str | None = None
    delay: float = 0


UNSCRIPTED = Script()


class Ask(msgspec.Struct):
    """A valid request, reduced to what decides its answer."""

    model: str
    request: Any = None
    prompt: str = ""
    characters: int = 0
    images: int = 0
    generates: bool = True
    free: bool = False
    cap: int | None = None
    choices: int = 1
    schema: Json | None = None
    tool: tuple[str, Json] | None = None
    stream: bool = False

    def add_text(self, text: str, from_user: bool = False) -> None:
        self.characters += len(text)
        if from_user:
            self.prompt = text

    def add_json(self, value: object) -> None:
        self.characters += len(encode(value))

    def offer_tools(self, tools: dict[str, Json], chosen: str | None, may_call: bool) -> None:
        """Settle on the chosen tool, or else the first."""
        self.add_json(tools)
        if chosen is not None and chosen not in tools:
            raise ApiError(400, f"Tool '{chosen}' not found in provided tools.", param="tool_choice")
        if tools and may_call:
            name = chosen or next(iter(tools))
            self.tool = name, tools[name]

    def want_json(self, schema: Json | None) -> None:
        self.schema = schema if schema is not None else {"type": "object", "properties": {"answer": {}}}


class Usage(msgspec.Struct, frozen=True, gc=False):
    """Billable tokens. `input` excludes the cached ones; `output` includes reasoning."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


class Answer(msgspec.Struct, gc=False):
    """`finish` is stop, length, tool, refusal or blocked. A tool call's `text` is its arguments."""

    id: str
    created: int
    text: str
    finish: str
    usage: Usage
    script: Script


class Context(msgspec.Struct, frozen=True):
    """What a request's body does not say: the model in its URL, its headers, and how it came."""

    model: str = ""
    headers: Mapping[str, str] = {}
    in_batch: bool = False
    stream: bool = False


class Endpoint(msgspec.Struct, frozen=True):
    """One wire format, shared by its live route and its batch items."""

    name: str
    read: Callable[[Body, Context], Ask]
    reply: Callable[[Ask, Answer, Context], Json]
    events: Callable[[Ask, Json], Iterator[bytes]] | None = None


def answer_to(prompt_text: str) -> str:
    """The answer that every provider gives when this is the last user text."""
    digest = hashlib.sha256(prompt_text.encode()).hexdigest()[:10]
    return f"Simulated {digest}: {' '.join(prompt_text[:40].split()[:6])}".rstrip()


def embedding_of(text: str, dimensions: int = DEFAULT_DIMENSIONS) -> list[float]:
    """The vector of a text: of length near 1, and exact in float32, so that base64 and JSON agree."""
    scale = 2.0 ** -round(math.log2(74 * math.sqrt(dimensions)))
    return [(byte - 127.5) * scale for byte in hashlib.shake_128(text.encode()).digest(dimensions)]


def tokens_in(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def script_of(prompt: str) -> Script:
    if "[sandbox:" not in prompt:
        return UNSCRIPTED
    words = (word.partition("=") for word in " ".join(_DIRECTIVE.findall(prompt)).split())
    try:
        return msgspec.convert({name: value or True for name, _, value in words}, Script, strict=False)
    except msgspec.ValidationError as error:
        raise ApiError(400, f"Bad sandbox directive: {error}") from None


def simulate(ask: Ask, script: Script, answer_id: str, now: float) -> Answer:
    text, finish = _write(ask, script)
    output = tokens_in(len(text)) * ask.choices
    prompt = tokens_in(ask.characters) + ask.images * IMAGE_TOKENS
    if script is not UNSCRIPTED:
        if script.empty_length:
            output = 0 if script.thoughts else ask.cap or 0
        if script.output_tokens is not None and ask.generates:
            output = script.output_tokens
        if script.input_tokens is not None:
            prompt = script.input_tokens
        output += script.thoughts
        prompt = max(0, prompt - script.cached - script.cache_write)
    return Answer(answer_id, int(now), text, finish, Usage(prompt, script.cached, script.cache_write, output), script)


def _write(ask: Ask, script: Script) -> tuple[str, str]:
    if not ask.generates:
        return "", "stop"
    if script.blocked:
        return "", "blocked"
    if script.refusal:
        return REFUSAL, "refusal"
    if script.empty_length:
        return "", "length"
    text, finish = answer_to(ask.prompt), "stop"
    if ask.tool is not None:
        text, finish = encode(example_of({"type": "object"} | ask.tool[1], text)).decode(), "tool"
    elif ask.schema is not None:
        text = encode(example_of(ask.schema, text)).decode()
    if ask.cap is not None and tokens_in(len(text)) > ask.cap:
        return text[: ask.cap * CHARACTERS_PER_TOKEN], "length"
    return text, finish
