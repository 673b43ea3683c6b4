"""OpenAI's batches. `batch_X` is the job `job_X`."""

import re
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import Field

from modelgate.api.calls import new_router
from modelgate.api.context import AnyKey, Gate, Once, Steps
from modelgate.api.faces.common import (
    Json,
    Shown,
    cancel_batch,
    cursor_in,
    cursor_page,
    manifest_in,
    remembered,
    ulid_in,
)
from modelgate.api.faces.openai_files import FACE, LifeSeconds
from modelgate.api.fields import Input, Label
from modelgate.clock import WINDOW_PATTERN, window_seconds
from modelgate.errors import Forbidden, Invalid, Problem, Refusal, TooLarge
from modelgate.files.batches import NewBatch, answer_counts, fail_batch, find_batch, list_batches, start_batch, ulid_of
from modelgate.files.records import find_file
from modelgate.files.tables import Holds
from modelgate.jobs.manifest import ENDPOINT_BY_URL
from modelgate.jobs.states import ENDED, Status
from modelgate.store.sql import Record

PREFIX = "batch_"
RESULT_FILES = {Holds.ANSWERS: "file-{}-output", Holds.ERRORS: "file-{}-error"}
# The others have the same name in both.
STATUSES = {
    Status.QUEUED: "validating",
    Status.RUNNING: "in_progress",
    Status.CANCEL_REQUESTED: "cancelling",
    Status.COMPLETED_WITH_ERRORS: "completed",
}

router = new_router("/v1/batches", "OpenAI SDK")


class ExpiresAfter(Input):
    anchor: Literal["created_at"]
    seconds: LifeSeconds


class NewOpenAIBatch(Input):
    input_file_id: Label
    endpoint: Literal["/v1/chat/completions", "/v1/responses", "/v1/embeddings", "/v1/moderations"]
    completion_window: str = Field(pattern=WINDOW_PATTERN)
    metadata: dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]] | None = Field(
        None, max_length=16
    )
    output_expires_after: ExpiresAfter | None = None


@router.post("")
async def create_openai_batch(gate: Gate, caller: AnyKey, once: Once, body: NewOpenAIBatch) -> Any:
    """Holds the money and queues the job. A bad manifest gives a `failed` batch that names its lines."""

    async def create() -> Shown:
        now, reply = gate.clock(), remembered(once, _view)
        upload = await gate.db.read(find_file, caller, FACE, body.input_file_id, now)
        chunks = manifest_in(gate, upload, "input_file_id")
        options = {
            "endpoint": ENDPOINT_BY_URL[body.endpoint],
            "metadata": body.metadata or {},
            "expires_at": now + window_seconds(body.completion_window),
        }
        details = {"endpoint": body.endpoint, "completion_window": body.completion_window}
        result_seconds = body.output_expires_after.seconds if body.output_expires_after else None
        new = NewBatch(FACE, options, details, upload, RESULT_FILES, result_seconds)
        try:
            return await start_batch(gate, caller, new, chunks, reply)
        except (Invalid, Forbidden, TooLarge) as refusal:
            if not (problems := _manifest_problems(refusal)):
                raise
        return await fail_batch(gate, caller, new, problems, reply)

    return await once.run(create)


@router.get("")
async def list_openai_batches(
    gate: Gate, caller: AnyKey, after: str | None = None, limit: Annotated[int, Query(ge=1, le=100)] = 20
) -> Json:
    batches = await list_batches(gate, caller, FACE, cursor_in(after, PREFIX, "after"), limit + 1)
    return {"object": "list", **cursor_page(list(map(_view, batches[:limit])), len(batches) > limit)}


@router.get("/{batch_id}")
async def get_openai_batch(gate: Gate, caller: AnyKey, batch_id: str) -> Json:
    return _view(await find_batch(gate, caller, FACE, ulid_in(batch_id, PREFIX)))


@router.post("/{batch_id}/cancel")
async def cancel_openai_batch(gate: Gate, worker: Steps, caller: AnyKey, batch_id: str) -> Json:
    return _view(await cancel_batch(gate, worker, caller, FACE, ulid_in(batch_id, PREFIX)))


def _manifest_problems(refusal: Refusal) -> list[Problem]:
    """Empty if the fault is not the manifest's. Line 0 stands for the whole file."""
    if refusal.code == "empty_job":
        return [Problem(0, None, "empty_file", None, "The input file has no requests.")]
    if refusal.code == "job_too_large":
        return [Problem(0, None, refusal.code, None, refusal.message)]
    return list(refusal.details.get("problems", ()))


def _view(batch: Record) -> Json:
    status, ulid = STATUSES.get(batch.status, batch.status), ulid_of(batch)
    answered, unanswered = answer_counts(batch)
    has_ended = batch.status in ENDED
    times = {
        "created_at": batch.created_at,
        "in_progress_at": batch.started_at,
        "expires_at": batch.expires_at,
        "finalizing_at": batch.finalizing_at,
        "cancelling_at": batch.cancel_requested_at,
        **{
            f"{end}_at": batch.completed_at if status == end else None
            for end in ("completed", "failed", "expired", "cancelled")
        },
    }
    return {
        "id": PREFIX + ulid,
        "object": "batch",
        "endpoint": batch.details["endpoint"],
        "completion_window": batch.details["completion_window"],
        "model": next(iter(batch.routes)) if len(batch.routes or ()) == 1 else None,
        "status": status,
        "errors": {"object": "list", "data": _errors(batch)} if status == "failed" else None,
        "input_file_id": batch.input_file_id,
        "output_file_id": RESULT_FILES[Holds.ANSWERS].format(ulid.lower()) if has_ended and answered else None,
        "error_file_id": RESULT_FILES[Holds.ERRORS].format(ulid.lower()) if has_ended and unanswered else None,
        **{name: moment and int(moment) for name, moment in times.items()},
        "request_counts": {"total": batch.submitted, "completed": answered, "failed": unanswered},
        "usage": _usage(batch.totals) if batch.totals and not batch.problems else None,
        "metadata": batch.metadata or None,
    }


def _errors(batch: Record) -> list[Json]:
    if not batch.problems:
        message = "The provider failed this batch. The error file has each request's reason."
        return [{"code": "batch_failed", "message": message, "param": None, "line": None}]
    return [
        {
            "code": problem["error"],
            "message": problem["message"],
            "param": re.sub(r"^request\b", "body", problem["field"]) if problem["field"] else None,
            "line": problem["line"] or None,
        }
        for problem in batch.problems
    ]


def _usage(totals: dict[str, int]) -> Json:
    input_tokens = totals["input"] + totals["cache_read"] + totals["cache_write"]
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": totals["cache_read"]},
        "output_tokens": totals["output"],
        "output_tokens_details": {"reasoning_tokens": totals["reasoning"]},
        "total_tokens": input_tokens + totals["output"],
    }
