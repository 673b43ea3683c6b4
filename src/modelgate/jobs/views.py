"""A job as callers see it, in replies and in events."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection

from modelgate.accounts.access import Caller
from modelgate.jobs.pricing import terms_of
from modelgate.jobs.records import has_input, has_output, has_table, waiting_reasons
from modelgate.jobs.states import pending
from modelgate.store.sql import Record
from modelgate.views import Output, ShownAmount, ShownTime


class Counts(Output):
    submitted: int
    pending: int
    completed: int
    failed: int
    expired: int
    cancelled: int


class Via(Output):
    """How many items were answered in each way."""

    batch: int = 0
    live: int = 0


class Cost(Output):
    estimated: ShownAmount
    reserved: ShownAmount = Field(description="The hold at submit.")
    held: ShownAmount
    settled: ShownAmount
    saved: ShownAmount = Field(description="What the same answers would have cost more as live calls.")
    currency: Literal["USD"] = "USD"


class Job(Output):
    job_id: str
    tenant_id: str
    key_id: str
    project_id: str | None
    customer_id: str | None
    endpoint: str
    model: str | None
    status: str
    waiting_reason: str | None
    counts: Counts
    reuse: bool
    reused_items: int = Field(description="How many items are answered from earlier ones, free.")
    via: Via
    cost: Cost
    created_at: ShownTime
    submitted_at: ShownTime | None
    started_at: ShownTime | None
    completed_at: ShownTime | None
    expires_at: ShownTime | None
    finish_by: ShownTime | None
    cancel_requested_at: ShownTime | None
    retrieval_deadline: ShownTime | None
    delete_at: ShownTime | None
    storage: str
    input_stored: bool
    output_stored: bool
    content_erased: bool
    table_format: str | None = Field(description="Of the uploaded table, for as long as it can be downloaded.")
    error_counts: dict[str, int]
    max_attempts: int
    retry_of_job_id: str | None
    metadata: dict[str, Any]


def job_views(conn: Connection, caller: Caller | None, rows: Sequence[Record]) -> list[Job]:
    reasons = waiting_reasons(conn, rows)
    return [show_job(job, reasons.get(job.no), bool(caller and caller.customer_id)) for job in rows]


def job_view(conn: Connection, caller: Caller | None, job: Record) -> Job:
    return job_views(conn, caller, [job])[0]


def show_job(job: Record, waiting_reason: str | None, in_customer_price: bool) -> Job:
    cost = Cost(**job._mapping)
    if in_customer_price and job.terms:
        amounts = {name: terms_of(job).for_customer(getattr(job, name)) for name in ("estimated", "reserved", "held")}
        cost = Cost(**amounts, settled=job.customer_settled, saved=job.customer_saved)
    return Job(
        **job._mapping,
        job_id=job.id,
        waiting_reason=waiting_reason,
        counts=Counts(**job._mapping, pending=pending(job)),
        reused_items=job.reused,
        via=Via(**job.answered_via),
        cost=cost,
        retrieval_deadline=job.delete_at,
        input_stored=has_input(job),
        output_stored=has_output(job),
        content_erased=job.is_erased,
        table_format=job.table_file["format"] if has_table(job) else None,
    )
