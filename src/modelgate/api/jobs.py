"""Making jobs, and changing what they do."""

import re
from collections.abc import AsyncIterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from fastapi import Depends, Request
from pydantic import AfterValidator, Field, StrictBool, ValidationError
from sqlalchemy import Connection

from modelgate.accounts.access import Caller
from modelgate.api.calls import MAX_BODY_BYTES, decode_fields, decode_json, new_router
from modelgate.api.context import AnyKey, Gate, Idempotency, Once, Paged, Paging, Steps
from modelgate.api.description import BYTES, TEXT, schema_of
from modelgate.api.fields import Amount, Deleted, Input, Label, Page, Time
from modelgate.api.job_views import QuotedJob, read_job_view, read_quote
from modelgate.api.refusals import as_refusal
from modelgate.errors import Invalid, TooLarge
from modelgate.jobs import drafts
from modelgate.jobs.cancel import end_unsent, request_cancel
from modelgate.jobs.editing import Reply
from modelgate.jobs.manifest import Chunk, JobEndpoint, chunks_of_list, chunks_of_stream, require_utf8
from modelgate.jobs.records import JobFilter, list_jobs
from modelgate.jobs.retention import erase_on_request
from modelgate.jobs.retry import Retry, retry_job
from modelgate.jobs.states import Status
from modelgate.jobs.views import Job, job_view, job_views
from modelgate.providers.base import ErrorClass

Options = TypeVar("Options", bound=Input)

router = new_router("/v1/jobs", "Jobs")

MAX_METADATA_BYTES = 16_000
MAX_METADATA_DEPTH = 8
METADATA_FILTER = re.compile(r"metadata(?:\[(.*)\]|\.(.*))")
BY_METADATA = {
    "parameters": [
        {
            "name": "metadata",
            "in": "query",
            "style": "deepObject",
            "explode": True,
            "description": "As `metadata[KEY]=VALUE`. A job must match every one.",
            "schema": {"type": "object", "additionalProperties": TEXT, "maxProperties": 20},
        }
    ]
}


def _check_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    if len(msgspec.json.encode(metadata)) > MAX_METADATA_BYTES:
        raise ValueError(f"it may have at most {MAX_METADATA_BYTES:,} bytes")
    level: list[Any] = [metadata]
    for _ in range(MAX_METADATA_DEPTH):
        inner = (value for outer in level for value in (outer.values() if isinstance(outer, dict) else outer))
        level = [value for value in inner if isinstance(value, dict | list)]
    if level:
        raise ValueError(f"it may be nested at most {MAX_METADATA_DEPTH} deep")
    return metadata


class Items(Input):
    items: list[dict[str, Any]] | None = Field(
        None, description='Each is {"custom_id", "request"}, or a provider\'s line.'
    )


class JobOptions(Items):
    model: Label | None = Field(None, description="Replaces every item's own.")
    metadata: Annotated[dict[str, Any], AfterValidator(_check_metadata)] = Field(default_factory=dict)
    max_attempts: Annotated[int, Field(ge=1, le=10, strict=True)] = 3
    reuse: StrictBool = Field(False, description="Answer an item that was completed before from that answer, free.")
    max_cost: Amount | None = None
    expires_at: Time | None = None
    finish_by: Time | None = Field(None, description="Items still open as it nears are finished through live calls.")


class NewJob(JobOptions):
    endpoint: JobEndpoint
    project_id: Label | None = None
    customer_id: Label | None = None
    storage: Literal["full", "metadata"] | None = None
    submit: StrictBool = False


class RetryOptions(JobOptions):
    error_classes: Annotated[list[ErrorClass | Literal["cancelled"]], Field(min_length=1)] | None = None


def _body_of(shape: type[Input], **other_types: Any) -> dict[str, Any]:
    """Describes a body that the endpoint reads for itself."""
    return {"requestBody": {"content": {"application/json": {"schema": schema_of(shape)}, **other_types}}}


LINES_BODY = _body_of(Items, **{"application/jsonl": {"schema": BYTES}})


async def job_filter(
    request: Request,
    status: Status | None = None,
    key_id: str | None = None,
    group_id: str | None = None,
    project_id: str | None = None,
    customer_id: str | None = None,
    created_after: datetime | None = None,
    created_before: datetime | None = None,
) -> JobFilter:
    metadata: dict[str, str] = {}
    for name, value in request.query_params.items():
        if match := METADATA_FILTER.fullmatch(name):
            key = match[1] or match[2] or ""
            if not re.fullmatch(r"[\w .:/-]+", key) or len(metadata) == 20:
                raise Invalid(
                    "invalid_request", "Filter by up to 20 metadata keys of letters, digits and _ . : / -", name
                )
            metadata[key] = value
    equal = {
        "status": status,
        "key_id": key_id,
        "group_id": group_id,
        "project_id": project_id,
        "customer_id": customer_id,
    }
    after, before = (
        time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else None
        for time in (created_after, created_before)
    )
    return JobFilter(equal, metadata, after, before)


Filtered = Annotated[JobFilter, Depends(job_filter)]


def job_page(conn: Connection, caller: Caller | None, only: JobFilter, paging: Paging) -> Page[Job]:
    rows = list_jobs(conn, caller, only, paging.after, paging.probe)
    shown = rows[: paging.limit]
    return Page(data=job_views(conn, caller, shown), next=shown[-1].id if len(rows) > len(shown) else None)


@router.post("", response_model=Job, openapi_extra=_body_of(NewJob))
async def create_job(gate: Gate, caller: AnyKey, once: Once) -> Any:
    """Makes a draft; with `items` and `"submit": true`, a running job in one call."""
    body, lines = await _read_with_items(once, NewJob)
    options = {name: value for name, value in body if name not in ("items", "submit")}
    chunks = None if lines is None else _numbered(lines)
    return await once.run(lambda: drafts.create_job(gate, caller, options, chunks, body.submit, _reply(once, caller)))


@router.get("", name="list_jobs", openapi_extra=BY_METADATA)
async def list_all_jobs(gate: Gate, caller: AnyKey, only: Filtered, paging: Paged) -> Page[Job]:
    """Newest first."""
    return await gate.db.read(job_page, caller, only, paging)


@router.get("/{job_id}")
async def get_job(gate: Gate, caller: AnyKey, job_id: str) -> Job:
    return await gate.db.read(read_job_view, caller, job_id)


@router.delete("/{job_id}")
async def delete_draft(gate: Gate, caller: AnyKey, job_id: str) -> Deleted:
    await drafts.delete_draft(gate, caller, job_id)
    return Deleted(id=job_id)


@router.post("/{job_id}/items", response_model=Job, openapi_extra=LINES_BODY)
async def append_items(gate: Gate, caller: AnyKey, once: Once, job_id: str) -> Any:
    """Appends `{"items": […]}`, or a streamed manifest under any other Content-Type. All or nothing."""
    chunks = await read_lines(once)
    return await once.run(lambda: drafts.append_items(gate, caller, job_id, chunks, _reply(once, caller)))


async def read_lines(once: Idempotency) -> AsyncIterable[Chunk]:
    call, limits = once.call, once.gate.config.jobs
    if call.headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json":
        _, lines = await _read_with_items(once, Items)
        if lines is None:
            raise Invalid("invalid_request", 'Send {"items": […]}, or a manifest as application/jsonl.', "items")
        return _numbered(lines)
    if int(call.headers.get("content-length", 0)) > limits.max_bytes:
        raise TooLarge("job_too_large", f"A job may have at most {limits.max_bytes:,} bytes.", "items")
    return chunks_of_stream(call.stream(), limits.max_line_bytes)


@router.delete("/{job_id}/items/{item_id}")
async def delete_item(gate: Gate, caller: AnyKey, job_id: str, item_id: str) -> Deleted:
    await drafts.delete_item(gate, caller, job_id, item_id)
    return Deleted(id=item_id)


@router.post("/{job_id}/estimate")
async def estimate_job(gate: Gate, caller: AnyKey, job_id: str) -> QuotedJob:
    """Preflight and quote. Holds nothing and sends nothing."""
    return await gate.db.read(read_quote, gate, caller, job_id)


@router.post("/{job_id}/submit", response_model=Job)
async def submit_job(gate: Gate, caller: AnyKey, once: Once, job_id: str) -> Any:
    """Holds the money and queues the job. A refusal leaves the draft as it was."""
    return await once.run(lambda: drafts.submit_draft(gate, caller, job_id, _reply(once, caller)))


@router.post("/{job_id}/cancel")
async def cancel_job(gate: Gate, worker: Steps, caller: AnyKey, job_id: str) -> Job:
    """Unsent items end at once. What the provider has already answered is delivered and billed."""
    await end_unsent(gate, worker, await gate.db.write(request_cancel, caller, job_id, gate.clock()))
    return await gate.db.read(read_job_view, caller, job_id)


@router.post("/{job_id}/retry", name="retry_job", response_model=Job, openapi_extra=_body_of(RetryOptions))
async def retry_failed_items(gate: Gate, caller: AnyKey, once: Once, job_id: str) -> Any:
    """A new, submitted job of an ended job's retryable items, or of the corrected `items`."""
    body, lines = await _read_with_items(once, RetryOptions)
    options = {name: value for name, value in body.given().items() if name != "error_classes" and value is not None}
    retry = Retry(body.error_classes, lines, options)
    return await once.run(lambda: retry_job(gate, caller, job_id, retry, _reply(once, caller)))


@router.delete("/{job_id}/content", name="erase_job_content")
async def erase_content(gate: Gate, worker: Steps, caller: AnyKey, job_id: str) -> Job:
    """Erases prompts and answers, here and at the provider. Usage, hashes and the ledger stay."""
    await erase_on_request(gate, worker, caller, job_id)
    return await gate.db.read(read_job_view, caller, job_id)


def _reply(once: Idempotency, caller: Caller) -> Reply[Job]:
    return lambda conn, job: once.remember(conn, job_view(conn, caller, job))


def _numbered(lines: Sequence[msgspec.Raw]) -> AsyncIterable[Chunk]:
    return chunks_of_list(lines, range(1, len(lines) + 1))


async def _read_with_items(once: Idempotency, shape: type[Options]) -> tuple[Options, list[msgspec.Raw] | None]:
    """A JSON body's fields, and its items as unparsed slices of it."""
    body = await once.call.read(once.gate.config.jobs.max_json_bytes, "Stream a manifest as application/jsonl instead.")

    def split() -> tuple[Options, list[msgspec.Raw] | None]:
        require_utf8(bytes(body[:4]))
        fields = decode_json(body or b"{}", dict[str, msgspec.Raw])
        lines = decode_json(fields.pop("items", b"null"), list[msgspec.Raw] | None)
        if sum(map(len, fields.values())) > MAX_BODY_BYTES:
            raise TooLarge("body_too_large", f"Beside items, this body may have at most {MAX_BODY_BYTES:,} bytes.")
        try:
            return shape.model_validate(decode_fields(msgspec.json.encode(fields))), lines
        except ValidationError as error:
            raise as_refusal(error.errors()) from None

    return await once.gate.off_loop(split)
