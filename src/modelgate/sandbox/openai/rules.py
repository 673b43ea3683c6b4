"""Rules that several OpenAI endpoints share."""

import re
from typing import Annotated, Any

import msgspec

from modelgate.sandbox.answers import Answer, Ask, Context
from modelgate.sandbox.schemas import is_open_object, subschemas
from modelgate.sandbox.wire import ApiError, Json, Wording

WORDING = Wording(
    unknown="Unknown parameter: '{path}'.",
    missing="Missing required parameter: '{path}'.",
    invalid="Invalid value for '{path}': {reason}.",
)

Name = Annotated[str, msgspec.Meta(pattern=r"^[a-zA-Z0-9_-]{1,64}\Z")]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Temperature = Annotated[float, msgspec.Meta(ge=0, le=2)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Metadata = Annotated[
    dict[Annotated[str, msgspec.Meta(max_length=64)], Annotated[str, msgspec.Meta(max_length=512)]],
    msgspec.Meta(max_length=16),
]

REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")


def required(value: Any, param: str) -> Any:
    if value is None:
        raise ApiError(400, WORDING.missing.format(path=param), "missing_required_parameter", param)
    return value


def checked_schema(schema: Json | None, strict: bool | None, param: str) -> Json:
    """Strict mode takes only closed objects whose every field is required."""
    schema = schema or {}
    for part in subschemas(schema) if strict else ():
        if is_open_object(part):
            problem = "'additionalProperties' is required to be supplied and to be false"
        elif any(name not in (part.get("required") or ()) for name in part.get("properties") or ()):
            problem = "'required' is required to be supplied and to be an array including every key in properties"
        else:
            continue
        raise ApiError(400, f"Invalid schema for {param}: {problem}.", "invalid_json_schema", param)
    return schema


def check_streaming(ask: Ask, stream_options: object, context: Context) -> None:
    if ask.stream and context.in_batch:
        raise ApiError(400, "Streaming is not supported in the Batch API.", "unsupported_parameter", "stream")
    if stream_options is not None and not ask.stream:
        raise ApiError(400, "'stream_options' is only allowed when 'stream' is enabled.", param="stream_options")


def tier_of(ask: Ask, answer: Answer, context: Context) -> str:
    asked = None if context.in_batch or ask.request.service_tier == "auto" else ask.request.service_tier
    return answer.script.tier or asked or "default"
