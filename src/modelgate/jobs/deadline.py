"""`finish_by`: at `live_from` a job's provider batches are cancelled, and at `give_up_at` no longer waited for.

The job's own task keeps both times, so they hold even while a batch's step hangs in a call to its provider.
"""

import msgspec
from sqlalchemy import Connection, select

from modelgate.accounts.access import Owner, Policy
from modelgate.errors import Invalid
from modelgate.gateway import Gateway
from modelgate.jobs import failures
from modelgate.jobs.batches import add_live_batch, change_batch
from modelgate.jobs.losses import book_estimate
from modelgate.jobs.records import change_job, lock_job
from modelgate.jobs.states import BATCH_TASK, IN_FLIGHT, BatchState, pending
from modelgate.jobs.step import BatchStep, done, stop_reason
from modelgate.jobs.tables import batches
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease, schedule, take_over

# What live calls are counted on to manage: 256 at once, of 5 seconds each.
ITEMS_PER_SECOND = 50
# Kept for live calls, beside the time for their number. A fifth of an hour leaves OpenAI its 47 minutes to cancel.
SPARE_SHARE = 0.2
SPARE_SECONDS = 60
# However short the time is, a provider that cancels at once gets to return what it has.
LEAST_WAIT_SHARE = 0.25
# Answers that exist are paid for, so their download may take half of the spare time.
COLLECT_SHARE = SPARE_SHARE / 2
SUSPENSION_LOOKS_IN_LEAD = 60
UNSENT = (BatchState.WAITING, BatchState.UPLOADING)


def require_reachable(finish_by: float | None, expires_at: float | None, now: float) -> None:
    if finish_by is not None and finish_by <= now:
        raise Invalid("finish_by_passed", "finish_by must be in the future.", "finish_by")
    if finish_by is not None and expires_at is not None and expires_at < finish_by:
        raise Invalid("finish_by_after_expiry", "finish_by cannot be later than expires_at.", "finish_by")


def live_from(gate: Gateway, job: Record, unanswered: int) -> float | None:
    """The lead time before the deadline; sooner for a job too large to run live in that time."""
    if job.finish_by is None:
        return None
    needed = unanswered / ITEMS_PER_SECOND
    lead = max(
        gate.config.jobs.finish_by_lead_seconds, needed / (1 - LEAST_WAIT_SHARE) if needed > SPARE_SECONDS else 0
    )
    return float(job.finish_by - lead)


def hurry(conn: Connection, gate: Gateway, lease: Lease, number: int) -> float | None:
    """The step of a job that has a deadline. Returns when the next is due."""
    job, now = lock_job(conn, number), gate.clock()
    if stop_reason(job, now):
        return None
    if now < job.live_from:
        return float(job.live_from)
    # While no live call may go out, nothing is gained by stopping what has been sent.
    leaves_sent = is_suspended(conn, job)
    if job.give_up_at is None and not leaves_sent:
        job = change_job(conn, job, give_up_at=now + _patience(job, now))
    looks_due = []
    states = UNSENT if leaves_sent else (BatchState.WAITING, *IN_FLIGHT)
    at_provider = (batches.c.job == job.no, ~batches.c.live, batches.c.state.in_(states))
    for batch in conn.execute(select(batches).where(*at_provider).order_by(batches.c.no).with_for_update()).all():
        if batch.state == BatchState.WAITING:
            change_batch(conn, batch, live=True, waiting_reason=None, not_before=now)
        elif batch.state == BatchState.UPLOADING or now >= _give_up_time(job, batch):
            go_live(conn, BatchStep(gate, lease, job, batch))
        else:
            schedule(conn, BATCH_TASK, [str(batch.no)], now)
            looks_due.append(_give_up_time(job, batch))
            continue
        take_over(conn, BATCH_TASK, str(batch.no), now)
    if leaves_sent:
        return now + _suspension_pause(gate, job)
    return job.give_up_at if now < job.give_up_at else min(looks_due, default=None)


def go_live(conn: Connection, step: BatchStep) -> None:
    """Give a provider batch up. Cleaning stops it, and the operator bears what it may have run."""
    batch, now = step.batch, step.gate.clock()
    job = lock_job(conn, batch.job)
    # As if it had had its first try, so that the job's end does not wait for this provider.
    change_batch(conn, batch, **done(now), verdict=msgspec.to_builtins(failures.WENT_LIVE), cleanup_tries=1)
    left = add_live_batch(conn, job, batch, now)
    if batch.state != BatchState.UPLOADING:
        book_estimate(conn, step, job, left)


def is_suspended(conn: Connection, job: Record) -> bool:
    return Policy.load(conn, Owner.of(job)).suspended is not None


def has_ended(batch: Record) -> bool:
    return batch.progress is not None and batch.progress["phase"] == "ended"


def _give_up_time(job: Record, batch: Record) -> float:
    return float(job.give_up_at + ((job.finish_by - job.live_from) * COLLECT_SHARE if has_ended(batch) else 0))


def _suspension_pause(gate: Gateway, job: Record) -> float:
    """The end of a suspension wakes only the batches that wait, so the job has to look."""
    return float(max((job.finish_by - job.live_from) / SUSPENSION_LOOKS_IN_LEAD, gate.config.jobs.poll_min_seconds))


def _patience(job: Record, now: float) -> float:
    """How long cancelled batches are waited for."""
    lead: float = job.finish_by - job.live_from
    left: float = job.finish_by - now
    if left <= 0:
        # No worker ran in time. The batches may have ended long ago, and are worth one look.
        return min(lead * LEAST_WAIT_SHARE, SPARE_SECONDS)
    kept = max(lead * SPARE_SHARE, SPARE_SECONDS) + pending(job) / ITEMS_PER_SECOND
    return max(left - kept, left * LEAST_WAIT_SHARE)
