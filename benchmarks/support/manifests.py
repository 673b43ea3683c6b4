"""Manifests of a chosen size, made of text that varies as real prompts do."""

import base64
import json
import random
import uuid

TEXT = (
    "the invoice was paid late and a second parcel never arrived although our customer wrote twice in March "
    'about "urgent" repairs costing €120 please summarise classify translate each point briefly\n'
)
SYSTEM = "You answer in one sentence."
MAX_TOKENS = 200
IMAGE_BYTES = 1500  # 50,000 of these with their prompts still fit in one OpenAI file
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Records the customer's {name}.",
            "parameters": {
                "type": "object",
                "properties": {"reason": {"type": "string"}, "amount": {"type": "number"}},
                "required": ["reason", "amount"],
            },
        },
    }
    for name in ("refund", "complaint")
]


def chat_line(custom_id, model, prompt, **fields):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
    body = {"model": model, "messages": messages, "max_tokens": MAX_TOKENS, **fields}
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


def tools_line(custom_id, model, prompt):
    return chat_line(custom_id, model, prompt, tools=TOOLS)


def image_line(custom_id, model, prompt):
    image = base64.b64encode(random.Random(custom_id).randbytes(IMAGE_BYTES)).decode()
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
    return chat_line(custom_id, model, [{"type": "text", "text": prompt}, picture])


def embedding_line(custom_id, model, prompt):
    return {
        "custom_id": custom_id,
        "method": "POST",
        "url": "/v1/embeddings",
        "body": {"model": model, "input": prompt},
    }


def anthropic_line(custom_id, model, prompt):
    messages = [{"role": "user", "content": prompt}]
    params = {"model": model, "system": SYSTEM, "messages": messages, "max_tokens": MAX_TOKENS}
    return {"custom_id": custom_id, "params": params}


def gemini_line(custom_id, _, prompt):
    request = {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "contents": [{"role": "user", "parts": [{"text": prompt}]}],
        "generationConfig": {"maxOutputTokens": MAX_TOKENS},
    }
    return {"key": custom_id, "request": request}


def write_manifest(path, items, model, line_bytes=1000, random_ids=False, seed=0, shape=chat_line):
    """Plain chat lines have `line_bytes` on average. Lines of another shape have the same prompts."""
    rng = random.Random(seed)
    text = " ".join(rng.choices(TEXT.split(" "), k=max(50_000, line_bytes // 3)))
    with path.open("w") as file:
        for number in range(items):
            length = max(int((line_bytes - 240) * rng.uniform(0.6, 1.4)), 10)
            start = rng.randrange(len(text) - length)
            custom_id = str(uuid.UUID(int=rng.getrandbits(128))) if random_ids else f"request-{number}"
            line = shape(custom_id, model, f"{number}: {text[start : start + length]}")
            file.write(json.dumps(line, ensure_ascii=False) + "\n")
