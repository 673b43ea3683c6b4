"""A new job of an ended job's retryable items, at the same positions and under the same ids."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from sqlalchemy import ColumnElement, Connection, and_, func, select, update

from modelgate.accounts.access import Caller
from modelgate.dialects.types import Body
from modelgate.errors import Conflict, Problem
from modelgate.gateway import Gateway
from modelgate.jobs.batches import ENDED_ITEMS, PAGE_ITEMS
from modelgate.jobs.drafts import new_job, quote_and_submit, tidy
from modelgate.jobs.editing import Reply, editing
from modelgate.jobs.manifest import BadLine, chunks_of_list, read_line
from modelgate.jobs.preflight import as_problem, refusal
from modelgate.jobs.records import change_job, find_job, has_input, require_status
from modelgate.jobs.states import ENDED, Status
from modelgate.jobs.stored_lines import stored_lines
from modelgate.jobs.tables import items, jobs, outcomes
from modelgate.store.lookups import any_row
from modelgate.store.sql import Record

T = TypeVar("T")

# The same request may work next time. It will not after `validation`, unless the model changes, nor after `safety`.
USUAL_CLASSES = ("provider", "rate_limit", "expired", "provider_account", "lost", "cancelled")
INHERITED = ("endpoint", "model", "metadata", "max_attempts", "reuse")


@dataclass(frozen=True)
class Retry:
    error_classes: Collection[str] | None
    corrected: Sequence[msgspec.Raw] | None
    options: dict[str, Any]  # what the new job has in place of the old one's


async def retry_job(gate: Gateway, caller: Caller, job_id: str, retry: Retry, reply: Reply[T]) -> T:
    require_status(await gate.db.read(find_job, caller, job_id), ENDED, "Retry it once it has ended.")
    # The old job's lease keeps a second retry, and erasure, from running beside this one.
    async with editing(gate, job_id) as old_lease:
        old = await gate.db.read(find_job, caller, job_id)
        for crashed_id in await gate.db.read(_unfinished_retries, old):
            async with editing(gate, crashed_id) as lease:
                await tidy(gate, lease)
        if retry.corrected is not None:
            chunks = chunks_of_list(*await gate.db.read(_place_corrected, old, retry.corrected))
        elif has_input(old):
            classes = retry.error_classes or USUAL_CLASSES + (("validation",) if "model" in retry.options else ())
            chunks = stored_lines(gate, old, _retryable(old), outcomes.c.error_class.in_(classes), source=ENDED_ITEMS)
        else:
            raise Conflict("content_erased", "This job's prompts are not stored. Send the items to retry as `items`.")
        async with new_job(gate, caller, _options(caller, old, retry), chunks) as (lease, job):
            if not job.submitted:
                raise Conflict("nothing_to_retry", "No item of this job is retryable, or all have been retried.")
            if "max_cost" not in retry.options:
                # Not among the options, where a customer's ceiling would be turned into the tenant's price again.
                job = await lease.write(change_job, job, max_cost=old.max_cost)
            await old_lease.write(_link, old, job)
            return await quote_and_submit(gate, lease, caller, job, reply)


def _options(caller: Caller, old: Record, retry: Retry) -> dict[str, Any]:
    options = {name: getattr(old, name) for name in INHERITED} | retry.options | {"retry_of_job_id": old.id}
    if old.storage == "metadata":
        options["storage"] = old.storage
    if caller.is_owner_key:
        options |= {"project_id": old.project_id, "customer_id": old.customer_id}
    return options


def _retryable(old: Record) -> ColumnElement[bool]:
    later = items.alias("later")
    is_unretried = ~any_row(later.c.retry_of_job == old.no, later.c.position == items.c.position)
    return and_(items.c.job == old.no, outcomes.c.retried == 0, outcomes.c.status != "completed", is_unretried)


def _place_corrected(conn: Connection, old: Record, lines: Sequence[msgspec.Raw]) -> tuple[list[bytes], list[int]]:
    """The corrected lines, in the order of the items that they replace, and those items' positions."""
    problems: list[Problem] = []
    unplaced: dict[str, tuple[int, Body]] = {}
    for number, line in enumerate(lines, 1):
        try:
            custom_id, request = read_line(line, old.endpoint) or ("", {})
        except BadLine as error:
            problems.append(as_problem(number, None, error))
            continue
        if unplaced.setdefault(custom_id, (number, request))[0] != number:
            problems.append(_not_retryable(number, custom_id))
    placed: dict[int, bytes] = {}
    ended = select(*items.c["custom_id", "position", "model"]).select_from(ENDED_ITEMS)
    retryable = ended.where(_retryable(old)).execution_options(yield_per=PAGE_ITEMS)
    for custom_id, position, model in conn.execute(retryable):
        if custom_id in unplaced:
            request = {"model": model, **unplaced.pop(custom_id)[1]}
            placed[position] = msgspec.json.encode({"custom_id": custom_id, "request": request})
    problems += [_not_retryable(number, custom_id) for custom_id, (number, _) in unplaced.items()]
    if problems:
        raise refusal(problems)
    return [placed[position] for position in sorted(placed)], sorted(placed)


def _not_retryable(line: int, custom_id: str) -> Problem:
    message = "No item of the job has this custom_id, or it completed, or it has been retried already."
    return Problem(line, custom_id, "not_retryable", "custom_id", message)


def _link(conn: Connection, old: Record, job: Record) -> None:
    before = items.alias("before")
    last = select(func.max(before.c.attempt)).where(before.c.job == old.no, before.c.position == items.c.position)
    lineage = {"retry_of_job": old.no, "retry_of_attempt": last.scalar_subquery()}
    conn.execute(update(items).where(items.c.job == job.no).values(lineage))


def _unfinished_retries(conn: Connection, old: Record) -> Sequence[str]:
    return conn.scalars(select(jobs.c.id).where(jobs.c.retry_of_job_id == old.id, jobs.c.status == Status.HIDDEN)).all()
