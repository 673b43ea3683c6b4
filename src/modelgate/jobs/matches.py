"""Finds the items of a draft that its owner has had answered before.

No index serves this, as one on a random hash would slow every item of every job. The draft's hashes and the stored
ones are sorted together instead. Both databases sort on disk, and no query plan can make that quadratic, as one
can with a join.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Subquery, Text, cast, func, null, select, union_all

from modelgate.accounts.access import Caller, Owner, Policy
from modelgate.catalog import Route
from modelgate.jobs.batches import SAME_ATTEMPT
from modelgate.jobs.quote import Quote
from modelgate.jobs.tables import batches, items, jobs, outcomes
from modelgate.store.lookups import Lookup
from modelgate.store.sql import Record

SIZE = ("input_tokens", "capped_tokens", "uncapped_answers")


def may_reuse(job: Record, policy: Policy) -> bool:
    """A reused answer is a stored copy, which `metadata` storage does not allow."""
    return bool(job.reuse and job.storage == "full" and policy.tenant.storage == "full")


def leave_out_matches(conn: Connection, caller: Caller, job: Record, quote: Quote, now: float) -> None:
    """Take out of the quote what a submit would reuse now."""
    if not may_reuse(job, Policy.load(conn, quote.owner)):
        return
    for part in quote.routes.values():
        if (found := matches(conn, caller, quote.owner, job, part.route, now)) is not None:
            alike = select(func.count(), *found.c[SIZE]).group_by(*found.c[SIZE])
            for count, *size in conn.execute(alike.execution_options(yield_per=2000)):
                part.leave_out(count, size)


def matches(conn: Connection, caller: Caller, owner: Owner, job: Record, route: Route, now: float) -> Subquery | None:
    """Each of the route's items that has an answer: its `position`, `SIZE` and `answer`. None if there can be none.

    `answer` is the newest such job's id, the blob, start and length, and the response's hash, with spaces between.
    """
    same_model = (batches.c.provider == route.provider, batches.c.model == route.model)
    names = select(batches.c.route).distinct().where(batches.c.tenant_id == owner.tenant_id, *same_model)
    within_reach = (jobs.c.endpoint == job.endpoint, *_is_stored(now), *_is_own(caller, owner))
    stored = [_answered(name, route).where(*within_reach) for name in conn.scalars(names.order_by(batches.c.route))]
    if not stored:
        return None
    wanted = select(items.c.request_hash, items.c.position, *items.c[SIZE], cast(null(), Text).label("answer")).where(
        items.c.job == job.no, items.c.position <= job.last_position, items.c.route == route.name
    )
    both = union_all(wanted, *stored).subquery()
    answer = func.max(both.c.answer).over(partition_by=both.c.request_hash).label("answer")
    paired = select(both.c.position, *both.c[SIZE], answer).subquery()
    return select(paired).where(paired.c.position.is_not(None), paired.c.answer.is_not(None)).subquery()


def _answered(name: str, route: Route) -> Select[*tuple[Any, ...]]:
    """The completed items that were sent under `name` while it stood for the route's model."""
    then = jobs.c.routes
    was_same = [then[name, "provider"].as_string() == route.provider, then[name, "model"].as_string() == route.model]
    if route.profile.requires_output_cap:
        # A request with no cap was sent with the alias's own, so under another it is another request.
        has_same_cap = then[name, "max_output_tokens"].as_integer() == route.max_output_tokens
        was_same.append((items.c.uncapped_answers == 0) | has_same_cap)
    answer: ColumnElement[str] = jobs.c.id
    for column in outcomes.c["blob", "start", "length", "response_hash"]:
        answer = answer + " " + cast(column, Text)
    return (
        select(items.c.request_hash, *(null() for _ in ("position", *SIZE)), answer)
        .select_from(Lookup(Lookup(jobs, items, items.c.job == jobs.c.no), outcomes, SAME_ATTEMPT))
        .where(*was_same, items.c.route == name, outcomes.c.status == "completed")
    )


def _is_stored(now: float) -> list[ColumnElement[bool]]:
    has_not_lapsed = jobs.c.completed_at.is_(None) | (jobs.c.delete_at > now)
    return [jobs.c.completed > 0, jobs.c.storage == "full", ~jobs.c.is_erased, has_not_lapsed]


def _is_own(caller: Caller, owner: Owner) -> list[ColumnElement[bool]]:
    """An owner key sees everything, but a customer or a project that will read the new job does not."""
    own = [caller.sees(jobs), jobs.c.customer_id.is_not_distinct_from(owner.customer_id)]
    return [*own, jobs.c.project_id == owner.project_id] if owner.project_id else own
