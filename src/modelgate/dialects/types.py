"""The words that every dialect is read into."""

from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

Endpoint = Literal[
    "chat.completions", "responses", "embeddings", "moderations", "messages", "generate_content", "embed_content"
]
Body = dict[str, Any]

BASE64_VECTORS = 1  # a `reply_form`


class BadRequest(Exception):
    """A request that is malformed, or that cannot be carried to a model. `field` is a path inside the request."""

    def __init__(self, code: str, field: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.field = field
        self.message = message


class Demand(Struct, gc=False):
    """What a request asks of a model."""

    input_tokens: int  # an estimate, with images and tools
    output_cap: int | None  # per answer; None if the request sets none, 0 on an endpoint with no output
    answers: int = 1
    inputs: int = 1  # texts to embed, which some batch APIs count against a limit
    # The features in use (stream, tools, images...), each with the field that uses it.
    features: dict[str, str] | None = None
    reply_form: int = 0  # what `translate_reply` must know of the request, such as base64 vectors
    tier: str | None = None  # the service tier asked for, named as in `Reply`; the reply says which one was given
    cap_field: str = "max_tokens"  # where the request gives its output cap


@dataclass(frozen=True)
class ModelProfile:
    """What one model takes. Filled from the capability matrix."""

    endpoints: tuple[Endpoint, ...]  # the dialects that it speaks
    features: frozenset[str] = frozenset()
    batch: bool = True
    live_only: bool = False  # it has no batch API, and its jobs run through live calls
    output_limit: int | None = None
    requires_output_cap: bool = False
    refused_fields: frozenset[str] = field(default_factory=frozenset)
    refused_in_batch: frozenset[str] = field(default_factory=frozenset)
    thinking: Literal["level", "budget", "none"] = "level"  # how it is told how hard to think
    chat_cap_field: str = "max_completion_tokens"  # where a request translated into OpenAI chat puts its output cap
    translatable: bool = True  # False if it answers in images or sound, which other dialects cannot hold


class Usage(Struct, frozen=True, gc=False):
    """What a provider charges for. The first four do not overlap; the rest are parts of them, or fees."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0  # of output
    cache_write_long: int = 0  # of cache_write: kept for 1 h (Anthropic) or 12 h (OpenAI)
    input_audio: int = 0  # of input
    input_image: int = 0  # of input
    input_video: int = 0  # of input
    cache_read_audio: int = 0  # of cache_read
    output_audio: int = 0  # of output
    output_image: int = 0  # of output
    web_searches: int = 0
    file_searches: int = 0
    us_only: bool = False  # Anthropic's inference_geo "us", which costs more
    output_video: int = 0  # of output


class Reply(Struct, gc=False):
    """What billing needs to know of a model's answer."""

    usage: Usage
    estimated: bool = False  # usage could not be read: output is estimated from the text, and input is left 0
    blocked: str | None = None  # the provider's reason, if it refused on safety grounds
    free: bool = False  # the provider reports usage, yet does not charge for it
    broken: str | None = None  # why the answer is unusable although the call succeeded
    tier: str | None = None  # the service tier, if not the standard one: flex, priority, fast, ultrafast


class UnreadableReply(Exception):
    """The body is not an answer in its dialect: empty, or of another shape."""
