"""Gemini's batches, as long-running operations. `batches/X` is the job `job_X`."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Response
from msgspec import Raw
from pydantic import Field, ValidationError

from modelgate.accounts.access import Caller
from modelgate.api.calls import MAX_BODY_BYTES, decode_fields, decode_json, new_router
from modelgate.api.context import AnyKey, Gate, Idempotency, Once, Steps
from modelgate.api.faces.common import Json, Shown, cancel_batch, manifest_in, naming_the_line, own_body, remembered
from modelgate.api.faces.gemini_common import FACE, GeminiInput, GeminiPaged, Version, token_page, without_zeros
from modelgate.api.faces.gemini_inline import Responses, read_requests
from modelgate.api.fields import Label
from modelgate.api.job_results import streamed
from modelgate.api.refusals import as_refusal
from modelgate.clock import rfc3339
from modelgate.errors import Invalid, TooLarge
from modelgate.files.batches import NewBatch, answer_counts, find_batch, list_batches, start_batch, ulid_of
from modelgate.files.records import find_file
from modelgate.files.retention import delete_batch
from modelgate.files.tables import Holds
from modelgate.jobs.manifest import JobEndpoint, chunks_of_list
from modelgate.jobs.states import ENDED, Status
from modelgate.store.sql import Record

MAX_INLINE_BYTES = 20 * 1024 * 1024
RESULT_FILES = {Holds.RESULTS: "{}results"}
TYPES = "type.googleapis.com/google.ai.generativelanguage.v1main."
KINDS = {"generate_content": "GenerateContentBatch", "embed_content": "EmbedContentBatch"}
STATES = {
    Status.QUEUED: "PENDING",
    Status.COMPLETED: "SUCCEEDED",
    Status.COMPLETED_WITH_ERRORS: "SUCCEEDED",
    Status.FAILED: "FAILED",
    Status.CANCELLED: "CANCELLED",
    Status.EXPIRED: "EXPIRED",
}
ERRORS = {
    Status.CANCELLED: {"code": 1, "message": "The batch was cancelled."},
    Status.EXPIRED: {"code": 4, "message": "The batch expired."},
    Status.FAILED: {"code": 13, "message": "The provider failed the batch. Its output has each request's reason."},
}
# Marks where inline responses go in an encoded batch. JSON can hold this byte nowhere else.
GAP = b"\0"

router = new_router("/gemini", "Gemini SDK")


class InputConfig(GeminiInput):
    file_name: Label | None = None


class GeminiBatch(GeminiInput):
    input_config: InputConfig
    display_name: Annotated[str, Field(max_length=512)] | None = None
    model: Label | None = None  # the one in the URL counts
    priority: Literal[0, "0"] = 0


class NewGeminiBatch(GeminiInput):
    batch: GeminiBatch


@router.post("/{version}/models/{model:path}:batchGenerateContent", openapi_extra=own_body("application/json"))
async def create_gemini_batch(caller: AnyKey, once: Once, version: Version, model: Label) -> Any:
    """Holds the money and queues the job. A bad request refuses the whole batch."""
    return await _create(caller, once, "generate_content", model)


@router.post("/{version}/models/{model:path}:asyncBatchEmbedContent", openapi_extra=own_body("application/json"))
async def create_gemini_embedding_batch(caller: AnyKey, once: Once, version: Version, model: Label) -> Any:
    return await _create(caller, once, "embed_content", model)


@router.get("/{version}/batches")
async def list_gemini_batches(gate: Gate, caller: AnyKey, version: Version, paging: GeminiPaged) -> Json:
    """Newest first, without inline responses."""
    batches = await list_batches(gate, caller, FACE, paging.after, paging.probe)
    return token_page("operations", list(map(_view, batches[: paging.limit])), len(batches) > paging.limit)


@router.get("/{version}/batches/{batch_id}")
async def get_gemini_batch(gate: Gate, caller: AnyKey, version: Version, batch_id: str) -> Any:
    batch = await find_batch(gate, caller, FACE, batch_id)
    if batch.input_file_id or batch.status not in ENDED or batch.is_erased:
        return _view(batch)

    async def with_responses() -> AsyncGenerator[bytes]:
        opening, *others = msgspec.json.encode(_view(batch, Raw(GAP))).split(GAP)
        with gate.scratch_file() as file:
            responses = Responses(gate, batch, file)
            await responses.fetch(caller)
            yield opening
            for other in others:
                async for piece in responses.in_order():
                    yield piece
                yield other

    return await streamed(with_responses(), "application/json")


@router.post("/{version}/batches/{batch_id}:cancel")
async def cancel_gemini_batch(gate: Gate, worker: Steps, caller: AnyKey, version: Version, batch_id: str) -> Json:
    await cancel_batch(gate, worker, caller, FACE, batch_id)
    return {}


@router.delete("/{version}/batches/{batch_id}")
async def delete_gemini_batch(gate: Gate, worker: Steps, caller: AnyKey, version: Version, batch_id: str) -> Json:
    """As at Gemini, this does not cancel: a running job goes on, and is billed."""
    await delete_batch(gate, worker, caller, (await find_batch(gate, caller, FACE, batch_id)).id)
    return {}


async def _create(caller: Caller, once: Idempotency, endpoint: JobEndpoint, model: str) -> Shown | Response:
    gate = once.gate
    max_bytes = min(MAX_INLINE_BYTES, gate.config.jobs.max_json_bytes)
    batch, inline = await gate.off_loop(_read_body, await once.call.read(max_bytes, "Upload a file instead."))
    options, details = {"endpoint": endpoint, "model": model}, {"display_name": batch.display_name}

    async def create() -> Shown:
        if inline is None:
            file_id = (batch.input_config.file_name or "").removeprefix("files/")
            upload = await gate.db.read(find_file, caller, FACE, file_id, gate.clock())
            new, chunks = NewBatch(FACE, options, details, upload, RESULT_FILES), manifest_in(gate, upload, "fileName")
        else:
            lines, labels = await gate.off_loop(read_requests, inline)
            new, chunks = (
                NewBatch(FACE, options, details, labels=labels),
                chunks_of_list(lines, range(1, len(lines) + 1)),
            )
        return await start_batch(gate, caller, new, chunks, remembered(once, _view))

    with naming_the_line(
        lambda line, field: f"line {line}, {field}" if inline is None else f"requests[{line - 1}].{field}"
    ):
        reply: Shown | Response = await once.run(create)
    return reply


def _read_body(body: bytearray) -> tuple[GeminiBatch, Raw | None]:
    """A create call's fields, and its inline requests as an unparsed slice of it."""
    outer = decode_json(body, dict[str, dict[str, Raw]])
    batch, inline = outer.get("batch", {}), None
    for name in batch.keys() & {"inputConfig", "input_config"}:
        batch[name] = decode_json(batch[name], dict[str, Raw])
        inline = batch[name].pop("requests", None)
    fields = msgspec.json.encode(outer)
    if len(fields) > MAX_BODY_BYTES:
        raise TooLarge("body_too_large", f"Beside requests, this body may have at most {MAX_BODY_BYTES:,} bytes.")
    try:
        given = NewGeminiBatch.model_validate(decode_fields(fields)).batch
    except ValidationError as error:
        raise as_refusal(error.errors()) from None
    if (inline is None) == (given.input_config.file_name is None):
        raise Invalid("invalid_request", "Give either fileName or requests.", "batch.inputConfig")
    return given, inline


def _view(batch: Record, inline_responses: Raw | None = None) -> Json:
    ulid, kind, has_ended = ulid_of(batch), TYPES + KINDS[batch.endpoint], batch.status in ENDED
    answered, unanswered = answer_counts(batch)
    counts = {
        "requestCount": batch.submitted,
        "successfulRequestCount": answered,
        "failedRequestCount": unanswered,
        "pendingRequestCount": batch.submitted - answered - unanswered,
    }
    upload = batch.input_file_id
    output: Json = {} if inline_responses is None else {"inlinedResponses": inline_responses}
    if upload and has_ended:
        output = {"responsesFile": "files/" + RESULT_FILES[Holds.RESULTS].format(ulid.lower())}
    metadata = {
        "@type": kind,
        "name": f"batches/{ulid}",
        "model": f"models/{batch.model}",
        "displayName": batch.details["display_name"],
        "state": f"BATCH_STATE_{STATES.get(batch.status, 'RUNNING')}",
        "createTime": rfc3339(batch.created_at),
        "updateTime": rfc3339(batch.completed_at or batch.cancel_requested_at or batch.started_at or batch.created_at),
        "endTime": batch.completed_at and rfc3339(batch.completed_at),
        "inputConfig": upload and {"fileName": f"files/{upload}"},
        "batchStats": {name: str(count) for name, count in counts.items() if count},
        "output": output,
    }
    error = None if answered else ERRORS.get(batch.status)
    response = {"@type": f"{kind}Output", **output} if has_ended and not error else None
    operation = {"name": metadata["name"], "metadata": without_zeros(metadata), "done": has_ended}
    return without_zeros({**operation, "response": response, "error": error})
