"""An item's outcome as each provider writes it. Answers are spliced in as they are stored, and never parsed."""

import msgspec
from msgspec import Raw, Struct

from modelgate.api.sdk_errors import sdk_error
from modelgate.jobs.results import NULL, Item, ItemError

# By error class: the HTTP status and the gRPC code that say the same.
CODES = {
    "validation": (400, 3),
    "safety": (400, 3),
    "rate_limit": (429, 8),
    "provider": (500, 13),
    "lost": (500, 13),
    "provider_account": (503, 14),
    "expired": (504, 4),
    "cancelled": (499, 1),
}
NOT_RUN = ("cancelled", "expired")
ANSWER_GONE = ItemError(
    "lost", "answer_not_stored", "The provider held the only copy of this answer, and has dropped it."
)

_encoder = msgspec.json.Encoder()


class OpenAIResponse(Struct, gc=False):
    status_code: int
    request_id: str
    body: Raw


class OpenAILine(Struct, gc=False):
    id: str
    custom_id: str
    response: OpenAIResponse | None
    error: dict[str, str] | None = None


class AnthropicResult(Struct, gc=False, omit_defaults=True):
    type: str
    message: Raw | None = None
    error: Raw | None = None


class AnthropicLine(Struct, gc=False):
    custom_id: str
    result: AnthropicResult


class GeminiLine(Struct, gc=False, omit_defaults=True):
    key: str | None = None  # in a file
    metadata: Raw | None = None  # inline
    response: Raw | None = None
    error: dict[str, int | str] | None = None


def openai_lines(items: list[Item]) -> bytes:
    return _encoder.encode_lines(
        [
            _openai_error(item)
            if item.response is NULL
            else OpenAILine(item.item_id, item.custom_id, OpenAIResponse(200, item.item_id, item.response))
            for item in items
        ]
    )


def anthropic_lines(items: list[Item]) -> bytes:
    return _encoder.encode_lines([AnthropicLine(item.custom_id, _anthropic_result(item)) for item in items])


def gemini_lines(items: list[Item]) -> bytes:
    return _encoder.encode_lines([gemini_line(item, key=item.custom_id) for item in items])


def gemini_line(item: Item, key: str | None = None, metadata: Raw | None = None) -> GeminiLine:
    if item.response is not NULL:
        return GeminiLine(key, metadata, item.response)
    error = item.error or ANSWER_GONE
    return GeminiLine(key, metadata, error={"code": CODES[error.error_class][1], "message": error.message})


def _openai_error(item: Item) -> OpenAILine:
    error = item.error or ANSWER_GONE
    if error.error_class in NOT_RUN:
        reason = {"code": f"batch_{error.error_class}", "message": error.message}
        return OpenAILine(item.item_id, item.custom_id, None, reason)
    status = CODES[error.error_class][0]
    body = Raw(sdk_error("openai", status, error.code, error.message, None, {}))
    return OpenAILine(item.item_id, item.custom_id, OpenAIResponse(status, item.item_id, body))


def _anthropic_result(item: Item) -> AnthropicResult:
    if item.response is not NULL:
        return AnthropicResult("succeeded", item.response)
    error = item.error or ANSWER_GONE
    if error.error_class in NOT_RUN:
        return AnthropicResult("expired" if error.error_class == "expired" else "canceled")
    body = sdk_error("anthropic", CODES[error.error_class][0], error.code, error.message, None, {})
    return AnthropicResult("errored", error=Raw(body))
