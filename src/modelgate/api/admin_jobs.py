"""The operator's view of jobs, with their provider batches, and the actions that get a stuck one moving."""

from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Path
from pydantic import Field
from sqlalchemy import Connection

from modelgate.api.calls import new_router
from modelgate.api.context import Gate, Paged, Steps, require_operator
from modelgate.api.fields import Input, Output, Page, ShownTime
from modelgate.api.jobs import BY_METADATA, Filtered, job_page
from modelgate.jobs import rescue
from modelgate.jobs.cancel import end_unsent
from modelgate.jobs.records import find_job
from modelgate.jobs.views import Job, job_view
from modelgate.store.sql import Record

router = new_router("/v1/admin/jobs", "Operator", dependencies=[Depends(require_operator)])

BatchNumber = Annotated[int, Path(ge=1, lt=2**63)]


class Reason(Input):
    reason: Annotated[str, Field(max_length=500)] | None = None


NO_REASON = Reason()


class Adoption(Reason):
    native_id: Annotated[str, Field(pattern=r"^(batches/)?[A-Za-z0-9_-]+$", max_length=200)]


class ProviderBatch(Output):
    batch: int
    provider: str
    model: str
    attempt: int
    items: int
    live: bool = Field(description="It runs through live calls.")
    state: str
    waiting_reason: str | None
    tag: str | None
    native_id: str | None
    native_status: str | None
    native_counts: dict[str, int] | None
    file_id: str | None
    result_files: list[str] | None
    unmatched: int = Field(description="Result lines that match none of its items.")
    error: str | None
    cleanup_tries: int
    sent_at: ShownTime | None
    polled_at: ShownTime | None
    cancel_sent_at: ShownTime | None
    ended_at: ShownTime | None


class Action(Output):
    action: str
    batch: int | None
    detail: str | None
    reason: str | None
    created_at: ShownTime


class JobInDetail(Job):
    provider_batches: list[ProviderBatch]
    actions: list[Action]


@router.get("", name="list_jobs", openapi_extra=BY_METADATA)
async def list_every_job(gate: Gate, only: Filtered, paging: Paged, tenant_id: str | None = None) -> Page[Job]:
    return await gate.db.read(job_page, None, replace(only, equal={**only.equal, "tenant_id": tenant_id}), paging)


@router.get("/{job_id}")
async def inspect_job(gate: Gate, job_id: str) -> JobInDetail:
    return await gate.db.read(_detail, job_id)


@router.post("/{job_id}/cancel", name="cancel_job")
async def cancel_for_tenant(gate: Gate, worker: Steps, job_id: str, body: Reason = NO_REASON) -> JobInDetail:
    await end_unsent(gate, worker, await gate.db.write(rescue.cancel, job_id, body.reason, gate.clock()))
    return await gate.db.read(_detail, job_id)


@router.post("/{job_id}/batches/{batch}/collect")
async def collect_again(gate: Gate, job_id: str, batch: BatchNumber, body: Reason = NO_REASON) -> JobInDetail:
    """Asks the provider now, and collects what it has. Items that have ended stay as they are."""
    await gate.db.write(rescue.collect_again, job_id, batch, body.reason, gate.clock())
    return await gate.db.read(_detail, job_id)


@router.post("/{job_id}/batches/{batch}/adopt")
async def adopt_batch(gate: Gate, job_id: str, batch: BatchNumber, body: Adoption) -> JobInDetail:
    """Names the provider's batch for one that is `confirming`. It is not cancelled or deleted until proved ours."""
    await gate.db.write(rescue.adopt, job_id, batch, body.native_id, body.reason, gate.clock())
    return await gate.db.read(_detail, job_id)


@router.post("/{job_id}/batches/{batch}/write_off")
async def write_off_batch(gate: Gate, job_id: str, batch: BatchNumber, body: Reason = NO_REASON) -> JobInDetail:
    """Ends the batch's open items as `lost`. The tenant gets their hold back; the operator bears what they cost."""
    await gate.db.write(rescue.write_off, job_id, batch, body.reason, gate.clock())
    return await gate.db.read(_detail, job_id)


def _detail(conn: Connection, job_id: str) -> JobInDetail:
    job = find_job(conn, None, job_id)
    batches, actions = rescue.batches_and_actions(conn, job)
    return JobInDetail(
        **dict(job_view(conn, None, job)),
        provider_batches=[_batch(batch) for batch in batches],
        actions=[Action(**action._mapping) for action in actions],
    )


def _batch(batch: Record) -> ProviderBatch:
    progress = batch.progress or {}
    return ProviderBatch(
        **batch._mapping,
        batch=batch.no,
        items=batch.size,
        native_status=progress.get("native_status"),
        native_counts=progress.get("counts"),
        result_files=progress.get("files"),
    )
