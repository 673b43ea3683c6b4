import copy
import json

import anthropic
import openai
import pytest
from google.genai import types as genai

from modelgate.dialects import (
    BadRequest,
    check_fit,
    inspect_request,
    read_reply,
    render_request,
    translate_reply,
    wire_endpoint,
)
from modelgate.providers.capabilities import model_profile

CHAT, MESSAGES, GEMINI = "chat.completions", "messages", "generate_content"
KINDS = {CHAT: "openai", MESSAGES: "anthropic", GEMINI: "gemini"}
HELLO = [{"role": "user", "content": "Hello"}]
CONTENTS = [{"role": "user", "parts": [{"text": "Hello"}]}]


def send(endpoint, body, kind, model="made-up", batch=True):
    """What a model is sent for a request, by the steps that the gateway takes."""
    body = copy.deepcopy(body)
    profile = model_profile(kind, model)
    check_fit(inspect_request(endpoint, body), profile, batch=batch)
    return render_request(endpoint, wire_endpoint(endpoint, profile), body, profile, 4096, batch=batch)


def refusal(endpoint, body, kind, model="made-up", batch=True):
    with pytest.raises(BadRequest) as caught:
        send(endpoint, body, kind, model, batch)
    return caught.value


def read(endpoint, body):
    return read_reply(endpoint, json.dumps(body).encode())


def as_sdk_object(source, target, body):
    """A translated answer, as the caller's SDK validates it."""
    raw = translate_reply(source, target, json.dumps(body).encode(), 0, model="small", now=1_800_000_000)
    if target == GEMINI:
        return genai.GenerateContentResponse.model_validate_json(raw)
    shape = openai.types.chat.ChatCompletion if target == CHAT else anthropic.types.Message
    return shape.model_validate_json(raw, strict=True)


def chat_reply(message, finish="stop", **rest):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}, **rest}


def anthropic_reply(content, stop="end_turn", **rest):
    return {"content": content, "stop_reason": stop, "usage": {"input_tokens": 10, "output_tokens": 5}, **rest}


def gemini_reply(parts, finish="STOP", **rest):
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish}
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5}, **rest}


def text_reply(endpoint, text):
    if endpoint == CHAT:
        return chat_reply({"content": text})
    return anthropic_reply([{"type": "text", "text": text}]) if endpoint == MESSAGES else gemini_reply([{"text": text}])
