"""OpenAI chat requests."""

from typing import Any

from modelgate.dialects.demand.tally import STORED, Tally
from modelgate.dialects.shape import (
    MAX_ANSWERS,
    MAX_OUTPUT_CAP,
    as_object,
    as_text,
    check_numbers,
    count_in,
    invalid,
    objects,
    refuse_foreign,
)
from modelgate.dialects.tiers import tier_named
from modelgate.dialects.tokens import TURN_WEIGHT, text_weight, tokens
from modelgate.dialects.types import BadRequest, Body, Demand

_PLAIN_FIELDS = frozenset({"messages", "max_tokens", "max_completion_tokens", "temperature"})
_PLAIN_ROLES = ("user", "system", "assistant", "developer")
_ROLES = (*_PLAIN_ROLES, "tool", "function")
_GEMINI = "This looks like a Gemini request: use the generate_content endpoint."
_FOREIGN = {
    "contents": _GEMINI,
    "generationConfig": _GEMINI,
    "generation_config": _GEMINI,
    "systemInstruction": _GEMINI,
    "input": "Use messages, or the responses or embeddings endpoint.",
    "max_output_tokens": "Use max_completion_tokens.",
    "system": 'Use a message with the role "system", or the messages endpoint.',
    "stop_sequences": "Use stop, or the messages endpoint.",
}
_FOREIGN_PARTS = ("image", "document", "tool_use", "tool_result", "input_text", "input_image", "input_file")


def inspect_chat(body: Body) -> Demand:
    plain = _PLAIN_FIELDS.issuperset(body)
    if not plain:
        refuse_foreign(body, _FOREIGN, "chat.completions")
    messages = body.get("messages")
    if type(messages) is not list or not messages:
        raise invalid("messages", "a list of at least one message")

    # This runs for every item of a job, so a message of plain text is weighed without building its path.
    tally = Tally()
    weight = index = 0
    for message in messages:
        if (
            type(message) is dict
            and len(message) == 2
            and type(content := message.get("content")) is str
            and message.get("role") in _PLAIN_ROLES
        ):
            weight += len(content) if content.isascii() else text_weight(content)
        else:
            _message(tally, message, f"messages[{index}]")
        index += 1
    tally.weight += weight + index * TURN_WEIGHT
    if message["role"] == "assistant":
        tally.use("prefill", f"messages[{index - 1}]")

    cap_field = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
    cap = count_in(body, cap_field, 1, MAX_OUTPUT_CAP)
    if cap_field != "max_tokens" and body.get("max_tokens", cap) != cap:
        # Servers differ on which of the two counts, so the cost would have no known bound.
        raise invalid("max_tokens", "left out when max_completion_tokens is set")
    if type(body.get("temperature", 0)) not in (float, int):
        raise invalid("temperature", "a number")
    if plain:
        return Demand(tokens(tally.weight), cap, 1, 1, tally.features, 0, None, cap_field)

    _options(tally, body)
    answers = count_in(body, "n", 1, MAX_ANSWERS) or 1
    if answers > 1:
        tally.use("several_answers", "n")
    return tally.demand(cap, cap_field, answers, tier_named(body.get("service_tier")))


def _options(tally: Tally, body: Body) -> None:
    tally.stream(body)
    check_numbers(body, ("top_p", "frequency_penalty", "presence_penalty"))
    if body.get("tools"):
        for tool, path in objects(body["tools"], "tools"):
            if as_text(tool.get("type"), f"{path}.type") == "function":
                as_text(as_object(tool.get("function"), f"{path}.function").get("name"), f"{path}.function.name")
    for key in "tools", "functions":
        if body.get(key):
            tally.use("tools", key)
            tally.json(body[key])
    choice = body.get("tool_choice")
    if choice == "required" or (type(choice) is dict and choice.get("type") == "function"):
        tally.use("forced_tool_choice", "tool_choice")
    if "response_format" in body:
        form = as_object(body["response_format"], "response_format")
        if form.get("type") == "json_schema":
            tally.use("structured_output", "response_format")
            tally.json(as_object(form.get("json_schema"), "response_format.json_schema"))
    if "prediction" in body:
        tally.json(body["prediction"])
    if "audio" in body:
        tally.use("audio", "audio")
        if type(as_object(body["audio"], "audio").get("voice")) is dict:
            tally.use(STORED, "audio.voice")
    if "web_search_options" in body:
        tally.use("built_in_search", "web_search_options")


def _message(tally: Tally, value: Any, path: str) -> None:
    message = as_object(value, path)
    role = message.get("role")
    if role not in _ROLES:
        raise invalid(f"{path}.role", "system, developer, user, assistant or tool")
    content = message.get("content")
    if type(content) is str:
        tally.weight += text_weight(content)
    elif type(content) is list:
        for part, part_path in objects(content, f"{path}.content"):
            _part(tally, part, part_path)
    elif content is not None or role not in ("assistant", "function"):
        raise invalid(f"{path}.content", "a string or a list of parts")
    if role == "tool":
        as_text(message.get("tool_call_id"), f"{path}.tool_call_id")
    if message.get("audio"):
        tally.use(STORED, f"{path}.audio")
    for key, inner in message.items():
        if inner and key not in ("role", "content", "tool_call_id"):
            tally.json(inner)


def _part(tally: Tally, part: Body, path: str) -> None:
    kind = as_text(part.get("type"), f"{path}.type")
    field = f"{path}.{kind}"
    if kind in ("text", "refusal"):
        tally.text(part.get(kind), field)
    elif kind in ("image_url", "audio_url", "video_url"):
        feature = "images" if kind == "image_url" else kind.removesuffix("_url")
        tally.linked(feature, as_object(part.get(kind), field).get("url"), f"{field}.url")
    elif kind == "input_audio":
        tally.inline("audio", as_object(part.get(kind), field).get("data"), f"{field}.data")
    elif kind == "file":
        file = as_object(part.get(kind), field)
        if file.get("file_id"):
            tally.use(STORED, f"{field}.file_id")
        else:
            tally.inline("documents", file.get("file_data"), f"{field}.file_data")
    elif kind in _FOREIGN_PARTS:
        advice = "Use text, image_url, input_audio or file."
        raise BadRequest("wrong_dialect", f"{path}.type", f"{kind} is not a part of chat.completions. {advice}")
    else:
        tally.json(part)
