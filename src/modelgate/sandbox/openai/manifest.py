"""The checks that sink a whole input file."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from modelgate.sandbox.batches import Failure
from modelgate.sandbox.files import File, lines_of
from modelgate.sandbox.openai.embeddings import EMBEDDINGS, inputs_of
from modelgate.sandbox.openai.rules import WORDING
from modelgate.sandbox.records import Limits, exceeds
from modelgate.sandbox.wire import ApiError, Strict

_MAX_FAILURES = 100


class _Head(msgspec.Struct):
    model: str
    input: Any = None


class _Line(Strict):
    custom_id: str
    method: str
    url: str
    body: _Head


_read_line = WORDING.reader(_Line)


@dataclass
class Survey:
    size: int = 0
    model: str = ""
    first_id: str = ""
    failures: list[Failure] = field(default_factory=list)


def survey(file: File, url: str, limits: Limits) -> Survey:
    found = Survey()
    failures = found.failures
    ids: set[str] = set()
    inputs = 0
    for number, text in enumerate(lines_of(file.path), 1):
        if text.isspace():
            continue
        found.size += 1
        try:
            line = _read_line(text)
        except ApiError as error:
            code = error.code if error.param and error.code else "invalid_json_line"
            failures.append(Failure(code, error.message, number, error.param))
            continue
        if not ids:
            found.model, found.first_id = line.body.model, line.custom_id
        if line.method != "POST":
            failures.append(Failure("invalid_method", "The only supported method is POST.", number, "method"))
        elif line.url != url:
            failures.append(Failure("mismatched_url", f"The url must be the batch's endpoint, {url}.", number, "url"))
        elif line.body.model != found.model:
            message = "Each batch must contain requests for a single model."
            failures.append(Failure("mismatched_model", message, number, "body.model"))
        elif line.custom_id in ids:
            message = "The custom_id for this request is a duplicate of another request."
            failures.append(Failure("duplicate_custom_id", message, number, "custom_id"))
        ids.add(line.custom_id)
        if url == EMBEDDINGS.name:
            inputs += len(inputs_of(line.body.input))
    del failures[_MAX_FAILURES:]
    if not found.size:
        failures.append(Failure("empty_file", "The input file is empty."))
    for code, unit, amount, limit in (
        ("maximum_input_file_size_exceeded", "bytes", file.bytes, limits.max_bytes),
        ("maximum_requests_exceeded", "requests", found.size, limits.max_items),
        ("maximum_embedding_inputs_exceeded", "embedding inputs", inputs, limits.max_embedding_inputs),
    ):
        if exceeds(amount, limit):
            failures.append(Failure(code, f"The input file has {amount} {unit}, over the maximum of {limit}."))
    return found
