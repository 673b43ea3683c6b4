"""Ids of earlier responses and their items. Provider accounts are shared, so a caller may name only its own."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import Connection, select

from modelgate.accounts.access import Caller
from modelgate.clock import DAY
from modelgate.dialects import inspect_request
from modelgate.dialects.shape import as_text
from modelgate.dialects.types import BadRequest, Body, Demand, Usage
from modelgate.inference.tables import provider_objects
from modelgate.providers.faults import NOT_JSON

# OpenAI keeps a response this long.
KEPT_SECONDS = 30 * DAY
MAX_REFERENCES = 1000
ID = r"^[\w.:-]{1,200}\Z"
_STAND_IN = {"role": "user", "content": ""}


class _Item(Struct):
    id: Annotated[str, Meta(pattern=ID)] | None = None


class _Response(_Item):
    output: list[_Item] = []


class _LastEvent(Struct):
    response: _Response


def inspect_with_references(body: Body) -> tuple[Demand, dict[str, str]]:
    """Inspect a `responses` request, but for the references that can be looked up. Any other is refused later."""
    references = {}
    previous = body.pop("previous_response_id", None)
    if previous is not None:
        references[as_text(previous, "previous_response_id")] = "previous_response_id"
    items = body.get("input")
    if type(items) is list:
        body["input"] = stand_ins = list(items)
        for index, item in enumerate(items):
            if type(item) is dict and _is_reference(item):
                references[as_text(item.get("id"), f"input[{index}].id")] = f"input[{index}].id"
                stand_ins[index] = _STAND_IN
    elif items is None and previous:
        body["input"] = ""
    if len(references) > MAX_REFERENCES:
        raise BadRequest("invalid_request", "input", f"A request may point at {MAX_REFERENCES:,} items at most.")
    demand = inspect_request("responses", body)
    if items is None:
        body.pop("input", None)
    else:
        body["input"] = items
    if previous is not None:
        body["previous_response_id"] = previous
    return demand, references


def look_up(conn: Connection, caller: Caller, references: Mapping[str, str]) -> tuple[str, int]:
    """The provider account that has all of these objects, and the tokens that they add to the input."""
    named = provider_objects.c.id.in_([each for each in references if re.match(ID, each)])
    known = {row.id: row for row in conn.execute(select(provider_objects).where(named, caller.sees(provider_objects)))}
    provider = next((row.provider for row in known.values()), "")
    for object_id, field in references.items():
        if object_id not in known or known[object_id].provider != provider:
            raise unknown_object(field)
    return provider, sum(row.tokens for row in known.values())


def unknown_object(field: str) -> BadRequest:
    message = f"{field} is not from a response that this key can see, on this model's provider. Send the content."
    return BadRequest("unknown_reference", field, message)


def objects_in(answer: bytes, usage: Usage, is_event: bool) -> list[tuple[str, int]]:
    """The id and tokens of a response and of each of its items. `answer` is the response, or its stream's end."""
    response = _Response()
    with suppress(*NOT_JSON):
        if is_event:
            response = msgspec.json.decode(answer.partition(b"data:")[2].partition(b"\n")[0], type=_LastEvent).response
        else:
            response = msgspec.json.decode(answer, type=_Response)
    whole = usage.input + usage.cache_read + usage.cache_write + usage.output
    sizes = [(response.id, whole), *((item.id, usage.output // len(response.output)) for item in response.output)]
    return [(object_id, tokens) for object_id, tokens in sizes if object_id]


def _is_reference(item: Body) -> bool:
    kind = item.get("type")
    if kind == "reasoning":
        return bool(item.get("id")) and not item.get("encrypted_content")
    return kind == "item_reference" or item.keys() == {"id"}
