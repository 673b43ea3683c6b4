"""Anthropic's message batches. `msgbatch_X` is the job `job_X`."""

from typing import Annotated, Any

from fastapi import Query, Response

from modelgate.api.calls import new_router
from modelgate.api.context import AnyKey, Gate, Once, Steps
from modelgate.api.faces.common import (
    Json,
    body_within,
    cancel_batch,
    cursor_in,
    cursor_page,
    naming_the_line,
    own_body,
    remembered,
    result_lines,
    too_large,
    ulid_in,
)
from modelgate.api.faces.lines import anthropic_lines
from modelgate.api.faces.request_array import chunks_of_requests
from modelgate.api.job_results import download_of, streamed
from modelgate.clock import rfc3339
from modelgate.errors import Invalid, NotFound
from modelgate.files.batches import NewBatch, answer_counts, find_batch, list_batches, start_batch, ulid_of
from modelgate.files.retention import delete_batch
from modelgate.jobs.records import require_status
from modelgate.jobs.states import ENDED, Status
from modelgate.store.sql import Record

FACE = "anthropic"
PREFIX = "msgbatch_"
PATH = "/v1/messages/batches"
# These switch on what needs no switch any longer. The SDK's `beta` client always sends the first.
IDLE_BETAS = ("message-batches-", "prompt-caching-2024-")

router = new_router(f"/anthropic{PATH}", "Anthropic SDK")


@router.post("", openapi_extra=own_body("application/json"))
async def create_message_batch(gate: Gate, caller: AnyKey, once: Once) -> Any:
    """Holds the money and queues the job. A bad request refuses the whole batch."""
    for beta in ",".join(once.call.headers.getlist("anthropic-beta")).replace(",", " ").split():
        if not beta.startswith(IDLE_BETAS):
            raise Invalid("unsupported_beta", f"A batch cannot carry the beta {beta[:100]!r}.", "anthropic-beta")
    max_bytes = gate.config.jobs.max_bytes
    chunks = chunks_of_requests(gate, body_within(once.call, max_bytes, too_large(max_bytes)))
    new = NewBatch(FACE, {"endpoint": "messages"})
    with naming_the_line(lambda line, field: f"requests.{line - 1}.{field.replace('request', 'params', 1)}"):
        return await once.run(lambda: start_batch(gate, caller, new, chunks, remembered(once, _view)))


@router.get("")
async def list_message_batches(
    gate: Gate,
    caller: AnyKey,
    after_id: str | None = None,
    before_id: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> Json:
    """Newest first. `before_id` pages towards the newer ones."""
    if after_id and before_id:
        raise Invalid("invalid_cursor", "Give after_id or before_id, not both.", "before_id")
    cursor = cursor_in(after_id, PREFIX, "after_id") or cursor_in(before_id, PREFIX, "before_id")
    batches = await list_batches(gate, caller, FACE, cursor, limit + 1, oldest_first=bool(before_id))
    shown = list(map(_view, batches[:limit]))
    return cursor_page(shown[::-1] if before_id else shown, len(batches) > limit)


@router.get("/{batch_id}")
async def get_message_batch(gate: Gate, caller: AnyKey, batch_id: str) -> Json:
    return _view(await find_batch(gate, caller, FACE, ulid_in(batch_id, PREFIX)))


@router.post("/{batch_id}/cancel")
async def cancel_message_batch(gate: Gate, worker: Steps, caller: AnyKey, batch_id: str) -> Json:
    return _view(await cancel_batch(gate, worker, caller, FACE, ulid_in(batch_id, PREFIX)))


@router.get("/{batch_id}/results", **download_of("application/x-jsonl"))
async def download_message_batch_results(gate: Gate, caller: AnyKey, batch_id: str) -> Response:
    batch = await find_batch(gate, caller, FACE, ulid_in(batch_id, PREFIX))
    require_status(batch, ENDED, "Its results can be read here once it has ended.")
    if batch.is_erased:
        raise NotFound("results file: this batch's content has been erased")
    return await streamed(result_lines(gate, caller, batch, anthropic_lines), "application/x-jsonl")


@router.delete("/{batch_id}")
async def delete_message_batch(gate: Gate, worker: Steps, caller: AnyKey, batch_id: str) -> Json:
    """Erases the job's content. Its usage and ledger entries stay."""
    batch = await find_batch(gate, caller, FACE, ulid_in(batch_id, PREFIX))
    require_status(batch, ENDED, "A batch is deleted once it has ended. Cancel it first.")
    await delete_batch(gate, worker, caller, batch.id)
    return {"id": batch_id, "message_batch_id": batch_id, "type": "message_batch_deleted"}


def _view(batch: Record) -> Json:
    batch_id, has_ended = PREFIX + ulid_of(batch), batch.status in ENDED
    counts = {"processing": batch.submitted, "succeeded": 0, "errored": 0, "canceled": 0, "expired": 0}
    status = "canceling" if batch.status == Status.CANCEL_REQUESTED else "in_progress"
    if has_ended:
        status, (answered, unanswered) = "ended", answer_counts(batch)
        errored = unanswered - batch.cancelled - batch.expired
        counts.update(
            processing=0, succeeded=answered, errored=errored, canceled=batch.cancelled, expired=batch.expired
        )
    times = {
        "created_at": batch.created_at,
        "expires_at": batch.expires_at,
        "ended_at": batch.completed_at,
        "cancel_initiated_at": batch.cancel_requested_at,
        "archived_at": batch.delete_at if batch.is_erased else None,
    }
    return {
        "id": batch_id,
        "type": "message_batch",
        "processing_status": status,
        "request_counts": counts,
        **{name: moment and rfc3339(moment) for name, moment in times.items()},
        # The SDK appends a relative path to its base URL, so this holds behind any proxy and names no other host.
        "results_url": f"{PATH}/{batch_id}/results" if has_ended else None,
    }
