"""Taking apart an OpenAI chat request, for the translators that leave the hub."""

from collections.abc import Iterator
from typing import Any

import msgspec

from modelgate.dialects.shape import as_list, as_object, as_text, invalid, objects
from modelgate.dialects.translate.carry import cannot_carry, fields, only
from modelgate.dialects.types import Body

# The gateway itself reads the two stream fields.
COMMON_FIELDS = fields(
    "messages max_tokens max_completion_tokens temperature top_p top_k stop tools tool_choice response_format"
    " reasoning_effort stream stream_options"
)
IDLE = {
    "n": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "metadata": ({},),
    "modalities": (["text"],),
    "parallel_tool_calls": (True,),
    "service_tier": ("auto", "default"),
    "store": (False,),
    "verbosity": ("medium",),
}
SYSTEM_ROLES = ("system", "developer")
THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}

# `parsed`, `parsed_arguments` and `index` are what the SDK's helpers add to a reply that is then sent back.
_MESSAGE_FIELDS = {
    "assistant": fields("role content refusal tool_calls extra_content parsed"),
    "tool": fields("role content tool_call_id name"),
}
_PLAIN_MESSAGE = fields("role content")
_CALL = fields("id type function extra_content index")
_CALLED = fields("name arguments parsed_arguments")
_TOOL = fields("type function")
_FUNCTION = fields("name description parameters strict")
_IMAGE = fields("url")
_JSON_SCHEMA = fields("name description schema strict")


def turns(body: Body) -> Iterator[tuple[str, Body, str]]:
    """Each message's role, the message, and its path."""
    for index, message in enumerate(body["messages"]):
        role, path = message["role"], f"messages[{index}]"
        if role == "function":
            raise cannot_carry(f"{path}.role", 'Use tools and the role "tool".')
        only(message, _MESSAGE_FIELDS.get(role, _PLAIN_MESSAGE), path)
        yield role, message, path


def parts(message: Body, path: str) -> Iterator[tuple[str, Any, str]]:
    """Each part's type, value and path. Empty text, which the other dialects refuse, is left out."""
    content = message.get("content")
    if type(content) is list:
        for part, part_path in objects(content, f"{path}.content"):
            kind = part["type"]
            only(part, frozenset(("type", kind)), part_path)
            if part.get(kind) != "":
                yield "text" if kind == "refusal" else kind, part.get(kind), part_path
    elif content:
        yield "text", content, path
    if message.get("refusal"):
        yield "text", as_text(message["refusal"], f"{path}.refusal"), path


def texts(message: Body, path: str) -> list[str]:
    found = []
    for kind, value, part_path in parts(message, path):
        if kind != "text":
            raise cannot_carry(part_path, f"A {message['role']} message can hold only text.")
        found.append(value)
    return found


def image_url(image: Body, path: str) -> str:
    only(image, _IMAGE, f"{path}.image_url", {"detail": ("auto", "high")})
    url: str = image["url"]
    return url


def tool_calls(message: Body, path: str) -> Iterator[tuple[str, str, Body, Body]]:
    """Each call's id, name and arguments, and the call itself."""
    for call, call_path in objects(message.get("tool_calls") or [], f"{path}.tool_calls"):
        only(call, _CALL, call_path)
        called = as_object(call.get("function"), f"{call_path}.function")
        only(called, _CALLED, f"{call_path}.function")
        field = f"{call_path}.function.arguments"
        arguments = json_object(as_text(called.get("arguments") or "{}", field))
        if arguments is None:
            raise invalid(field, "a JSON object, written as a string")
        name = as_text(called.get("name"), f"{call_path}.function.name")
        yield as_text(call.get("id"), f"{call_path}.id"), name, arguments, call


def json_object(text: str) -> Body | None:
    try:
        return msgspec.json.decode(text, type=Body)
    except msgspec.DecodeError:
        return None


def extra(holder: Body, provider: str, key: str) -> Any:
    """What a provider needs back in a tool loop, kept where OpenAI's clients leave it untouched."""
    extras = holder.get("extra_content")
    own = extras.get(provider) if type(extras) is dict else None
    return own.get(key) if type(own) is dict else None


def functions(body: Body) -> Iterator[tuple[Body, str]]:
    for tool, path in objects(body["tools"], "tools"):
        if tool["type"] != "function":
            raise cannot_carry(f"{path}.type", "Use tools of the type function.")
        only(tool, _TOOL, path)
        only(tool["function"], _FUNCTION, f"{path}.function")
        yield tool["function"], f"{path}.function"


def tool_choice(body: Body) -> tuple[str | None, str | None]:
    """auto, none or required, and the one tool that must be called."""
    choice = body.get("tool_choice")
    if choice in (None, "auto", "none") and not body.get("tools"):
        return None, None
    if choice in (None, "auto", "none", "required"):
        return choice, None
    if type(choice) is not dict or choice.get("type") != "function":
        raise cannot_carry("tool_choice", "Use auto, none, required or one function.")
    named = as_object(choice.get("function"), "tool_choice.function")
    return "required", as_text(named.get("name"), "tool_choice.function.name")


def answer_format(body: Body) -> tuple[bool, Body | None]:
    """Whether the answer must be JSON, and its schema if it has one."""
    form = body["response_format"]
    if form.get("type") in ("text", "json_object"):
        only(form, fields("type"), "response_format")
        return form["type"] == "json_object", None
    if form.get("type") != "json_schema":
        raise cannot_carry("response_format.type", "Use text, json_object or json_schema.")
    wrapper = form["json_schema"]
    only(wrapper, _JSON_SCHEMA, "response_format.json_schema")
    schema = as_object(wrapper.get("schema"), "response_format.json_schema.schema")
    if note := wrapper.get("description"):
        own = schema.get("description")
        schema = {**schema, "description": f"{note}\n\n{own}" if own and own != note else note}
    return True, schema


def stop_sequences(body: Body) -> list[Any]:
    stop = body["stop"]
    return [stop] if type(stop) is str else as_list(stop, "stop")


def effort(body: Body) -> str:
    wanted = as_text(body["reasoning_effort"], "reasoning_effort")
    if wanted != "none" and wanted not in THINKING_BUDGETS:
        raise invalid("reasoning_effort", "none, minimal, low, medium, high, xhigh or max")
    return wanted


def effort_for_budget(budget: int) -> str:
    if budget == 0:
        return "none"
    return "low" if budget <= THINKING_BUDGETS["low"] else "medium" if budget <= THINKING_BUDGETS["medium"] else "high"


def output_cap(body: Body) -> int | None:
    cap: int | None = body.get("max_completion_tokens") or body.get("max_tokens")
    return cap
