"""Follows a batch at its provider: finds it after a doubtful create, polls it, and gives up on it in the end."""

from math import ceil

import msgspec
from sqlalchemy import Connection

from modelgate.alerts import raise_alert
from modelgate.clock import HOUR
from modelgate.jobs import failures
from modelgate.jobs.batches import change_batch, count_open
from modelgate.jobs.cleanup import STALLED_SECONDS, due_by, find_batch
from modelgate.jobs.collect import collect, disown
from modelgate.jobs.deadline import go_live, has_ended, is_suspended
from modelgate.jobs.lanes import note_accepted
from modelgate.jobs.send import record_created
from modelgate.jobs.states import Waiting
from modelgate.jobs.step import AT_ONCE, BatchStep, stop_reason
from modelgate.providers.base import AccountFault, Failure, OutcomeUnknown, Progress, ProviderError, Undecided, Unknown
from modelgate.providers.capabilities import provider_profile
from modelgate.store.sql import Record

# Providers stamp an expiry some minutes late. Only after this long is a batch told to stop.
OVERDUE_SECONDS = HOUR
# A batch is polled after this share of its age, so its end is seen about that much late.
POLL_SHARE = 0.1
# Over all of an account's batches. Anthropic's lowest tier allows 1,000 calls a minute, and creates need some of them.
POLLS_A_SECOND = 10
# Before a deadline, a cancelled batch is polled at least this often.
POLLS_IN_LEAD = 20
# And one that has ended, whose results have yet to be fetched.
DOWNLOADS_IN_LEAD = 120
SHORTEST_POLL_SECONDS = 0.05


async def confirm(step: BatchStep) -> float:
    """Look for the batch by its tag. It is sent again only when a look after the grace time finds nothing."""
    gate, batch = step.gate, step.batch
    looked_at = gate.clock()
    give_up_at = batch.doubt_since + gate.config.jobs.find_grace_seconds
    try:
        native_id = await find_batch(step)
    except Undecided:
        return await _give_up(step, failures.LOST) if looked_at > _last_chance(step) else _poll_time(step)
    except ProviderError as error:
        return await _failed(step, error, looked_at, Waiting.CONFIRMING_SUBMISSION, failures.LOST)
    if native_id:
        await step.lease.write(record_created, batch, native_id, gate.clock())
        return AT_ONCE
    if looked_at < give_up_at:
        return float(min(gate.clock() + gate.config.jobs.poll_min_seconds, give_up_at))
    never_made = OutcomeUnknown("not_created", "The create had no answer, and no batch was found.")
    return await step.send_again(Waiting.PROVIDER_UNAVAILABLE, never_made)


async def poll(step: BatchStep) -> float:
    # A batch is given up by when it was asked about: this worker may have stood still since.
    asked_at = step.gate.clock()
    try:
        progress = await step.adapter.poll(step.batch.native_id)
        step.batch = await step.lease.write(_record_progress, step, progress)
        if progress.phase in ("ended", "queue_full") and not progress.files and not step.batch.proved:
            return await disown(step)
        if progress.phase == "queue_full":
            full = progress.rest or Failure("rate_limit", "queue_full", "")
            return await step.send_again(Waiting.PROVIDER_QUEUE_FULL, full)
        if progress.phase == "ended":
            if progress.rest and _ran_nothing_for_lack_of_credit(progress):
                return await step.send_again(Waiting.PROVIDER_ACCOUNT, progress.rest)
            return await collect(step, progress)
        if asked_at > _last_chance(step):
            return await _give_up(step, failures.STALLED)
        if (
            _has_turned_live(step)
            and step.batch.cancel_sent_at
            and not provider_profile(step.route.kind).cancel_keeps_results
        ):
            return await _go_live(step)
        if await _cancel_if_unwanted(step) and _has_turned_live(step):
            return AT_ONCE
    except Unknown as error:
        return await _denied(step, error, asked_at)
    except ProviderError as error:
        why = Waiting.PROVIDER_ACCOUNT if isinstance(error, AccountFault) else Waiting.PROVIDER_UNAVAILABLE
        return await _failed(step, error, asked_at, why, failures.LOST if has_ended(step.batch) else failures.STALLED)
    enough = ceil(step.gate.config.jobs.poll_max_seconds * POLLS_A_SECOND)
    return _poll_time(step, await step.gate.db.read(count_open, step.batch.provider, enough))


def _record_progress(conn: Connection, step: BatchStep, progress: Progress) -> Record:
    batch, now = step.batch, step.gate.clock()
    was_new = batch.progress is None or batch.progress["phase"] == "accepted"
    if was_new and progress.phase in ("running", "ended") and not _ran_nothing_for_lack_of_credit(progress):
        note_accepted(conn, step.gate, batch)
    why = None
    if progress.phase != "ended" and now > due_by(step, progress.expires_at):
        why = Waiting.PROVIDER_OVERDUE
    elif progress.phase != "ended" and batch.cancel_sent_at is not None:
        why = Waiting.PROVIDER_CANCELLING
    # An ended batch whose files are denied or broken stays in doubt: the poll alone proves nothing of them.
    is_repeat = progress.phase == "ended" and has_ended(batch)
    return change_batch(
        conn,
        batch,
        # Without the provider's words, which `describe` keeps only where the storage policy allows.
        progress=msgspec.to_builtins(msgspec.structs.replace(progress, rest=None, bad_lines={})),
        error=step.describe(progress.rest) if progress.rest else batch.error,
        polled_at=now,
        waiting_reason=why,
        doubt_since=batch.doubt_since if is_repeat else None,
        failing_since=batch.failing_since if is_repeat else None,
    )


async def _cancel_if_unwanted(step: BatchStep) -> bool:
    batch, now = step.batch, step.gate.clock()
    is_overdue = now > due_by(step, batch.progress["expires_at"]) + OVERDUE_SECONDS
    if batch.cancel_sent_at or not batch.proved:
        return False
    may_go_live = _has_turned_live(step) and not await step.gate.db.read(is_suspended, step.job)
    if not (stop_reason(step.job, now) or is_overdue or may_go_live):
        return False
    await step.adapter.cancel(batch.native_id)
    await step.change(cancel_sent_at=now, waiting_reason=batch.waiting_reason or Waiting.PROVIDER_CANCELLING)
    return True


def _has_turned_live(step: BatchStep) -> bool:
    """Whether the job's task has turned it to live calls, which a suspension puts off."""
    return step.job.give_up_at is not None and not stop_reason(step.job, step.gate.clock())


async def _go_live(step: BatchStep) -> float:
    await step.lease.write(go_live, step)
    return AT_ONCE


async def _denied(step: BatchStep, error: Unknown, asked_at: float) -> float:
    since = step.batch.doubt_since or asked_at
    await step.change(doubt_since=since, waiting_reason=Waiting.PROVIDER_LOST_BATCH, error=step.describe(error))
    lost_at: float = since + step.gate.config.jobs.lost_after_seconds
    if asked_at >= lost_at:
        return await _give_up(step, failures.LOST)
    return min(_poll_time(step), lost_at)


async def _failed(step: BatchStep, error: ProviderError, asked_at: float, why: Waiting, verdict: Failure) -> float:
    """When to ask again; or give up with `verdict`, if the provider has had all the time that it gets."""
    since = step.batch.failing_since or asked_at
    await step.change(error=step.describe(error), waiting_reason=why, failing_since=since)
    if isinstance(error, AccountFault):
        message = f"The provider refuses the account's key or credit ({step.describe(error)})."
        await step.lease.write(raise_alert, Waiting.PROVIDER_ACCOUNT, step.batch.provider, message, step.gate.clock())
    # After the gateway's own downtime, the first call may be the first past the last chance. One failure proves little.
    if asked_at > _last_chance(step) and asked_at >= since + step.gate.config.jobs.lost_after_seconds:
        return await _give_up(step, verdict)
    return _poll_time(step)


def _last_chance(step: BatchStep) -> float:
    batch = step.batch
    # Results that exist are worth asking for as long as the provider keeps them.
    patience = provider_profile(step.route.kind).results_kept_seconds if has_ended(batch) else STALLED_SECONDS
    return due_by(step, batch.progress and batch.progress["expires_at"]) + patience


def _poll_time(step: BatchStep, open_batches: int = 1) -> float:
    settings, now = step.gate.config.jobs, step.gate.clock()
    age = now - (step.batch.cancel_sent_at or step.batch.sent_at)
    wanted = max(age * POLL_SHARE, open_batches / POLLS_A_SECOND)
    due_at: float = now + max(settings.poll_min_seconds, min(wanted, settings.poll_max_seconds))
    if _has_turned_live(step):
        looks = DOWNLOADS_IN_LEAD if has_ended(step.batch) else POLLS_IN_LEAD
        pause = max((step.job.finish_by - step.job.live_from) / looks, SHORTEST_POLL_SECONDS)
        # The last look comes just early enough to collect what it finds.
        last_look = step.job.give_up_at - pause / 6
        due_at = min(due_at, now + pause, last_look if now < last_look else due_at)
    return min(due_at, step.job.expires_at) if now < step.job.expires_at else due_at


async def _give_up(step: BatchStep, verdict: Failure) -> float:
    if not step.batch.proved:
        return await disown(step)
    message = f"Gave up on batch {step.batch.no} at {step.batch.provider}. {verdict.message}"
    await step.lease.write(raise_alert, verdict.code, step.job.id, message, step.gate.clock())
    if step.job.finish_by is not None and not stop_reason(step.job, step.gate.clock()):
        return await _go_live(step)
    return await step.end_with(verdict)


def _ran_nothing_for_lack_of_credit(progress: Progress) -> bool:
    return progress.rest is not None and progress.rest.error_class == "provider_account" and not progress.files
