"""A request as its caller wrote it: read and checked, before any model is chosen."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from modelgate.dialects import inspect_request
from modelgate.dialects.shape import as_object, invalid, too_deep
from modelgate.dialects.types import BadRequest, Body, Demand, Endpoint
from modelgate.inference.embeddings import inspect_several
from modelgate.inference.references import inspect_with_references

ANTHROPIC_VERSIONS = ("2023-06-01", "2026-10-21")
# These cost nothing that a reply's usage leaves out, and reach no stored object without a field that is checked.
ANTHROPIC_BETAS = re.compile(
    r"(prompt-caching|extended-cache-ttl|pdfs|token-efficient-tools|fine-grained-tool-streaming|advanced-tool-use"
    r"|inline-tools|computer-use|mcp-client|web-fetch|web-search|output-128k|context-1m|context-management|compact"
    r"|model-context-window-exceeded|structured-outputs|effort|task-budgets|fast-mode|interleaved-thinking"
    r"|thinking-[a-z-]+|mid-conversation-[a-z-]+|claude-code)-[\d-]{8,10}"
)

_decode = msgspec.json.Decoder().decode


class Form(Struct, frozen=True, gc=False):
    """What a request's URL and headers say about its body."""

    endpoint: Endpoint
    model: str | None = None
    stream: bool = False
    several: bool = False  # the body is a list of `embed_content` requests
    headers: Mapping[str, str] = {}  # for a provider of the same dialect


class Ask(Struct, gc=False):
    form: Form
    model: str
    body: Body  # without its model
    demand: Demand
    stream: bool
    references: Mapping[str, str]  # the ids of provider objects that it points at, each with its field

    @property
    def wants_usage(self) -> bool:
        return self.body.get("stream_options", {}).get("include_usage") is True


class _Named(Struct):
    model: str


def read_ask(form: Form, raw: bytes | msgspec.Raw) -> Ask:
    """Raises only BadRequest."""
    try:
        body: Any = _decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest("invalid_json", "", f"The body is not JSON in UTF-8: {error}") from None
    except RecursionError:
        raise too_deep() from None
    if type(body) is not dict:
        raise BadRequest("invalid_request", "", "The request must be a JSON object.")
    named = body.pop("model", None)
    model = form.model or named
    if type(model) is not str:
        raise BadRequest("missing_model", "model", "Name a model. GET /v1/models lists them.")
    references: Mapping[str, str] = {}
    if form.several:
        demand = inspect_several(body)
    elif form.endpoint == "responses":
        demand, references = inspect_with_references(body)
    else:
        demand = inspect_request(form.endpoint, body)
    stream = form.stream or (demand.features is not None and "stream" in demand.features)
    if stream:
        if form.model and not form.stream:
            raise invalid("stream", "left out. To stream, call streamGenerateContent")
        as_object(body.get("stream_options", {}), "stream_options")
    return Ask(form, model, body, demand, stream, references)


def named_model(raw: bytes) -> str | None:
    """The model that a body names, whatever else is wrong with it."""
    try:
        return msgspec.json.decode(raw, type=_Named).model
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def anthropic_headers(version: str | None, betas: str | None) -> dict[str, str]:
    """The caller's `anthropic-version` and `anthropic-beta`, as they may be passed on."""
    headers = {}
    if version:
        if version not in ANTHROPIC_VERSIONS:
            raise invalid("anthropic-version", " or ".join(ANTHROPIC_VERSIONS))
        headers["anthropic-version"] = version
    if names := (betas or "").replace(",", " ").split():
        for name in names:
            if not ANTHROPIC_BETAS.fullmatch(name):
                message = f"The beta {name[:100]!r} may start work that cannot be billed, or reach shared objects."
                raise BadRequest("capability_not_supported", "anthropic-beta", f"{message} Remove it.")
        headers["anthropic-beta"] = ",".join(names)
    return headers
