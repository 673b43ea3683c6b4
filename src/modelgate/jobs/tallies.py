"""A job's part in the running totals."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, select

from modelgate.accounts.access import Owner
from modelgate.clock import DAY
from modelgate.errors import Forbidden, Invalid, Outage, TooLarge
from modelgate.gateway import Gateway
from modelgate.jobs.pricing import terms_of
from modelgate.money import Money
from modelgate.store.prepared import Prepared
from modelgate.store.sql import Record, total
from modelgate.totals.counting import ErrorCounts, count
from modelgate.totals.tables import job_totals
from modelgate.totals.tally import Place, Tally

_totals = job_totals.c
_HOLDS = Prepared(
    select(_totals.model, total(_totals.open_shares), total(_totals.held), total(_totals.customer_held))
    .where(_totals.tenant_id == bindparam("tenant"), _totals.job_id == bindparam("job"))
    .group_by(_totals.model)
)


def count_job(conn: Connection, job: Record, now: float, by_route: Mapping[str, Tally] | None = None) -> None:
    """Add the tallies, and bring the totals' hold in line with the job's. `job` is its row after the change."""
    tallies = {name: (by_route or {}).get(name) or Tally() for name in sorted(job.routes)}
    shares = {name: tally.open_shares for name, tally in tallies.items()}
    for name, open_shares, held, customer_held in _HOLDS(conn, tenant=job.tenant_id, job=job.id):
        shares[name] += open_shares
        tallies[name].held, tallies[name].customer_held = -held, -customer_held
    terms, owner, nothing = terms_of(job), Owner.of(job), Tally()
    holds, customer_holds = split(job.held, shares), split(terms.for_customer(job.held), shares)
    changes = {}
    for name, tally in tallies.items():
        tally.held += holds[name]
        tally.customer_held += customer_holds[name]
        if tally != nothing:
            route = job.routes[name]
            changes[Place.of(owner, terms.day, "batch", name, route["provider"], route["kind"], now)] = tally
    count(conn, changes, job.id)


def count_ended(conn: Connection, job: Record) -> None:
    times = Tally()
    times.add_times(job.submitted_at, job.started_at, job.finalizing_at, job.completed_at, 1 / len(job.routes))
    count_job(conn, job, job.completed_at, {name: replace(times) for name in job.routes})


def split(amount: Money, weights: Mapping[str, int]) -> dict[str, Money]:
    """In proportion, and to the last unit. With no weight at all, the first name takes it."""
    parts, rest = dict.fromkeys(weights, 0), sum(weights.values())
    for name, weight in weights.items():
        parts[name] = amount * weight // rest if rest else amount
        amount, rest = amount - parts[name], rest - weight
    return parts


@asynccontextmanager
async def counting_refusals(gate: Gateway, job: Record) -> AsyncIterator[dict[int, str]]:
    """Counts what the block refuses as invalid. The block may note the model that each bad line asked for."""
    models: dict[int, str] = {}
    try:
        yield models
    except (Invalid, TooLarge, Forbidden) as refusal:
        errors = ErrorCounts()
        work = (Owner.of(job), int(gate.clock() // DAY))
        causes = [(models.get(each.line), each.error, each.field) for each in refusal.details.get("problems", ())]
        if not causes and not isinstance(refusal, Forbidden):
            causes = [(None, refusal.code, refusal.field)]
        for model, code, field in causes:
            errors.add(*work, "batch", job.endpoint, "refused", job.model or model, code, field)
        # The caller needs the refusal more than the report needs its count.
        with suppress(Outage):
            await gate.db.write(errors.save)
        raise
