"""What all translators share: nothing is dropped in silence, and a refusal names the caller's own field."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from modelgate.dialects.types import BadRequest, Body

_NONE: Mapping[str, tuple[Any, ...]] = {}


def cannot_carry(field: str, advice: str = "Remove it or choose another model.") -> BadRequest:
    return BadRequest("untranslatable_field", field, f"{field} cannot be carried over to this model. {advice}")


def only(holder: Body, known: frozenset[str], path: str = "", idle: Mapping[str, tuple[Any, ...]] = _NONE) -> None:
    """Refuse each field that is not `known`, unless it is empty or has an `idle` value, one that asks for nothing."""
    if known.issuperset(holder):
        return
    for key, value in holder.items():
        if key not in known and value is not None and value != [] and value not in idle.get(key, ()):
            raise cannot_carry(f"{path}.{key}" if path else key)


def fields(names: str) -> frozenset[str]:
    return frozenset(names.split())


def copy_fields(source: Body, target: Body, names: Mapping[str, str]) -> None:
    for old, new in names.items():
        if source.get(old) is not None:
            target[new] = source[old]


class Hub(Struct):
    """A request rewritten as OpenAI chat, with where each of its fields came from."""

    origins: dict[str, str]
    body: Body = {}
    messages: list[Body] = []

    def say(self, role: str, parts: list[tuple[Body, str]], path: str, **rest: Any) -> None:
        """Add a message. Each part comes with its path in the caller's request."""
        own_path = f"messages[{len(self.messages)}]"
        self.origins[own_path] = path
        content: Any
        if len(parts) == 1 and parts[0][0]["type"] == "text":
            content = parts[0][0]["text"]
        elif parts:
            content = [part for part, _ in parts]
            self.origins |= {f"{own_path}.content[{index}]": origin for index, (_, origin) in enumerate(parts)}
        else:
            content = None if "tool_calls" in rest else ""
        self.messages.append({"role": role, "content": content, **rest})

    def traced(self, error: BadRequest) -> BadRequest:
        """An error about the hub's field, as one about the caller's."""
        known = [path for path in self.origins if f"{error.field}.".startswith((f"{path}.", f"{path}["))]
        if not known:
            return error
        path = max(known, key=len)
        # Inside a schema the paths are the same on both sides.
        field = self.origins[path] + (error.field.removeprefix(path) if path.endswith(("schema", "parameters")) else "")
        return BadRequest(error.code, field, error.message.replace(error.field, field, 1))


def text_part(text: str) -> Body:
    return {"type": "text", "text": text}


def image_part(url: str) -> Body:
    return {"type": "image_url", "image_url": {"url": url}}


def file_part(uri: str, name: Any) -> Body:
    return {"type": "file", "file": {"filename": name or "document.pdf", "file_data": uri}}


def tool_call(call_id: str, name: str, arguments: str, signature: str | None = None) -> Body:
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return call | google_extra(signature) if signature else call


def google_extra(signature: str) -> Body:
    return {"extra_content": {"google": {"thought_signature": signature}}}


def anthropic_extra(thinking_blocks: list[Body]) -> Body:
    return {"extra_content": {"anthropic": {"thinking_blocks": thinking_blocks}}}


def schema_format(schema: Body) -> Body:
    return {"type": "json_schema", "json_schema": {"name": "response", "schema": schema}}


def json_text(value: Any) -> str:
    return msgspec.json.encode(value).decode()
