"""OpenAI's embeddings and Gemini's embed_content, each as the other."""

import base64
import struct
from typing import Annotated

import msgspec
from msgspec import Meta, Raw

from modelgate.dialects.replies.reading import Wire
from modelgate.dialects.shape import objects
from modelgate.dialects.translate.carry import cannot_carry, copy_fields, fields, only
from modelgate.dialects.types import BASE64_VECTORS, Body, Usage

_OPENAI_FIELDS = fields("input dimensions encoding_format")
_GEMINI_FIELDS = fields("content outputDimensionality")
_TEXT = fields("text")


class _Values(Wire):
    values: Raw


class _GeminiReply(Wire):
    embedding: _Values


class _Vector(Wire):
    embedding: Raw


class _OpenAIReply(Wire):
    data: Annotated[list[_Vector], Meta(max_length=1)]


def embeddings_to_gemini(body: Body) -> Body:
    only(body, _OPENAI_FIELDS, idle={"stream": (False,)})
    text = body["input"]
    if type(text) is list and len(text) == 1:
        text = text[0]
    if type(text) is not str:
        raise cannot_carry("input", "It embeds one text a request, and no token ids. Send each text by itself.")
    request = {"content": {"parts": [{"text": text}]}}
    copy_fields(body, request, {"dimensions": "outputDimensionality"})
    return request


def gemini_to_embeddings(body: Body) -> Body:
    only(body, _GEMINI_FIELDS, idle={"taskType": ("TASK_TYPE_UNSPECIFIED",)})
    for part, path in objects(body["content"]["parts"], "content.parts"):
        only(part, _TEXT, path)
    # The parts of one content make one vector.
    request = {"input": "\n".join(part.get("text", "") for part in body["content"]["parts"])}
    copy_fields(body, request, {"outputDimensionality": "dimensions"})
    return request


def reply_as_embeddings(raw: bytes | Raw, usage: Usage, reply_form: int, model: str) -> Body:
    values = msgspec.json.decode(raw, type=_GeminiReply).embedding.values
    vector: Raw | str = values
    if reply_form == BASE64_VECTORS:
        numbers = msgspec.json.decode(values, type=list[float])
        vector = base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()
    return {
        "object": "list",
        "data": [{"object": "embedding", "index": 0, "embedding": vector}],
        "model": model,
        "usage": {"prompt_tokens": usage.input, "total_tokens": usage.input},
    }


def reply_as_embed_content(raw: bytes | Raw, usage: Usage) -> Body:
    values = msgspec.json.decode(raw, type=_OpenAIReply).data[0].embedding
    return {"embedding": {"values": values}, "usageMetadata": {"promptTokenCount": usage.input}}
