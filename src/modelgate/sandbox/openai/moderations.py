"""Moderations. They are free, and only a `blocked` directive is flagged."""

from typing import Literal

from modelgate.sandbox.answers import Answer, Ask, Context, Endpoint, script_of
from modelgate.sandbox.openai import rules
from modelgate.sandbox.wire import Body, Json, Strict

_CATEGORIES = (
    "harassment",
    "harassment/threatening",
    "hate",
    "hate/threatening",
    "illicit",
    "illicit/violent",
    "self-harm",
    "self-harm/instructions",
    "self-harm/intent",
    "sexual",
    "sexual/minors",
    "violence",
    "violence/graphic",
)


class Part(Strict):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: Json | None = None


class Request(Strict):
    input: str | list[str | Part]
    model: str = "omni-moderation-latest"


_read_request = rules.WORDING.reader(Request)


def read(body: Body, _: Context) -> Ask:
    request = _read_request(body)
    given = [request.input] if isinstance(request.input, str) else request.input
    # Plain texts are judged one by one, and the parts of one input together.
    texts = [each for each in given if isinstance(each, str)]
    texts = texts or [" ".join(each.text for each in given if isinstance(each, Part))]
    return Ask(request.model, [script_of(text).blocked for text in texts], texts[-1], generates=False, free=True)


def reply(ask: Ask, answer: Answer, _: Context) -> Json:
    return {"id": f"modr-{answer.id}", "model": ask.model, "results": [_verdict(flagged) for flagged in ask.request]}


def _verdict(flagged: bool) -> Json:
    return {
        "flagged": flagged,
        "categories": dict.fromkeys(_CATEGORIES, False) | {"violence": flagged},
        "category_scores": dict.fromkeys(_CATEGORIES, 0.0001) | {"violence": 0.99 if flagged else 0.0001},
        "category_applied_input_types": dict.fromkeys(_CATEGORIES, ("text",)),
    }


MODERATIONS = Endpoint("/v1/moderations", read, reply)
