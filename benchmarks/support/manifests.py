"""Manifests of a chosen size, made of text that varies as real prompts do."""

import json
import random
import uuid

TEXT = (
    "the invoice was paid late and a second parcel never arrived although our customer wrote twice in March "
    'about "urgent" repairs costing €120 please summarise classify translate each point briefly\n'
)


def write_manifest(path, items, model, line_bytes=1000, random_ids=False, seed=0):
    """OpenAI batch lines for chat, of `line_bytes` on average."""
    rng = random.Random(seed)
    text = " ".join(rng.choices(TEXT.split(" "), k=max(50_000, line_bytes)))
    with path.open("w") as file:
        for number in range(items):
            length = max(int((line_bytes - 290) * rng.uniform(0.6, 1.4)), 10)
            start = rng.randrange(len(text) - length)
            messages = [
                {"role": "system", "content": "You answer in one sentence."},
                {"role": "user", "content": f"{number}: {text[start : start + length]}"},
            ]
            custom_id = str(uuid.UUID(int=rng.getrandbits(128))) if random_ids else f"request-{number}"
            body = {"model": model, "messages": messages, "max_tokens": 200}
            line = {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}
            file.write(json.dumps(line, ensure_ascii=False) + "\n")
