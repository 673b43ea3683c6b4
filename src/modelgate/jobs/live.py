"""Runs a batch through live calls, for as long as it can go on. What comes back is settled a page at a time."""

import asyncio
from contextlib import suppress
from time import monotonic

from sqlalchemy import Connection, func, select

from modelgate.alerts import raise_alert
from modelgate.jobs.batches import change_batch, open_pages, wake_batches
from modelgate.jobs.holds import fund, open_book
from modelgate.jobs.live_calls import COLUMNS, Calls, Clearance
from modelgate.jobs.live_pages import Pages
from modelgate.jobs.losses import book_estimate
from modelgate.jobs.records import lock_job
from modelgate.jobs.render import SMALL_BATCH, Allowance
from modelgate.jobs.send import clear_to_send, has_flight, mark_started, set_aside, why_refused
from modelgate.jobs.settle import close_batch
from modelgate.jobs.states import BatchState, Waiting, pending
from modelgate.jobs.step import AT_ONCE, BatchStep, stop_reason
from modelgate.jobs.tables import batches
from modelgate.providers.base import Failure, ProviderError
from modelgate.providers.refusals import is_full
from modelgate.store.sql import Record

# Each commit also looks for a cancel, a suspension and the money left.
SETTLE_SECONDS = 0.5
CLEARED_SECONDS = 3


async def run_live(step: BatchStep) -> float:
    throttles, seat = step.gate.throttles, (step.batch.provider, step.batch.tenant_id)
    has_seat = throttles.has_seat(*seat, is_urgent=step.job.finish_by is not None)
    throttles.senders[seat] += 1
    try:
        clearance = await step.lease.write(_begin, step, has_seat)
        return await Run(step, clearance).carry_out() if isinstance(clearance, Clearance) else clearance
    finally:
        throttles.senders[seat] -= 1


async def recover_calls(step: BatchStep) -> float:
    """A worker died among its calls. Their items go again, and the operator bears what they may have cost."""

    def recover(conn: Connection) -> None:
        job = lock_job(conn, step.job.no)
        book_estimate(conn, step, job, min(step.batch.calls_out, pending(job)))
        change_batch(conn, step.batch, state=BatchState.WAITING, calls_out=0, exposure=0, called_position=0)

    await step.lease.write(recover)
    return AT_ONCE


class Run:
    def __init__(self, step: BatchStep, clearance: Clearance) -> None:
        self._step = step
        self._calls = Calls(step)
        self._calls.clearance = clearance
        self._pages = Pages(step)
        self._commit_at = monotonic() + SETTLE_SECONDS
        self._has_ended_unsent = False

    async def carry_out(self) -> float:
        step, calls = self._step, self._calls
        try:
            while await self._go_on():
                pass
        finally:
            calls.throttle.withdraw(step.batch.tenant_id, calls.send_next)
            for call in calls.running:
                call.cancel()
        await self._pages.merge()
        return await step.lease.write(_end, step, calls)

    async def _go_on(self) -> bool:
        step, calls = self._step, self._calls
        calls.needs_care.clear()
        for call in calls.running:
            if call.done():
                call.result()
        if calls.should_read:
            await calls.read()
        calls.throttle.offer(step.batch.tenant_id, calls.send_next)
        is_moving = bool(calls.running) or calls.can_send or calls.should_read
        if calls.has_full_page or monotonic() >= self._commit_at or (calls.back and not is_moving):
            await self._commit()
            if calls.running and not self._has_ended_unsent and (verdict := stop_reason(step.job, step.gate.clock())):
                await self._end_unsent(verdict)
            return True
        if is_moving and not calls.should_read:
            pause = calls.pause_seconds or SETTLE_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._commit_at - monotonic(), pause)):
                    await calls.needs_care.wait()
        return is_moving

    async def _commit(self) -> None:
        step, calls = self._step, self._calls
        self._commit_at = monotonic() + SETTLE_SECONDS
        back = calls.take_back()
        await self._pages.commit(back)
        for row, _ in back:
            calls.forget(row[0])
        # A crash would lose the calls that are out, and about a page of answers.
        step.job, calls.clearance = await step.lease.write(_clear_again, step, len(calls.unsettled) + len(back))

    async def _end_unsent(self, verdict: Failure) -> None:
        """They need not wait for the calls that are out."""
        self._has_ended_unsent = True
        async for rows in open_pages(self._step.gate.db, self._step.batch, COLUMNS):
            await self._pages.commit([(row, verdict) for row in rows if row.position not in self._calls.unsettled])


def _begin(conn: Connection, step: BatchStep, has_seat: bool) -> Clearance | float:
    """What may be sent, or else when to look again."""
    gate, now = step.gate, step.gate.clock()
    allowance = clear_to_send(conn, step)
    if not isinstance(allowance, Allowance):
        return allowance
    throttle = gate.throttles[step.batch.provider]
    if throttle.is_paused and throttle.refusal:
        return _wait(conn, step, _why(throttle.refusal), throttle.paused_until)
    if not has_seat:
        return _wait(conn, step, Waiting.PROVIDER_QUEUE_FULL, now + gate.config.jobs.poll_max_seconds)
    job = lock_job(conn, step.job.no)
    mark_started(conn, job, now)
    calling = {"state": BatchState.CALLING, "calls_out": min(throttle.limit, step.batch.size)}
    change_batch(conn, step.batch, **calling, sent_at=step.batch.sent_at or now)
    return _clearance(conn, step, job, allowance.exposure)


def _clear_again(conn: Connection, step: BatchStep, calls_out: int) -> tuple[Record, Clearance]:
    now = step.gate.clock()
    job = lock_job(conn, step.job.no)
    change_batch(conn, step.batch, exposure=0, calls_out=max(calls_out, 1), polled_at=now)
    book = open_book(conn, job, now)
    funding = fund(book, job, now)
    exposure = set_aside(conn, step.batch, job, funding)
    is_held_back = stop_reason(job, now) or book.policy.suspended or not funding.covered
    return job, Clearance() if is_held_back else _clearance(conn, step, job, exposure)


def _clearance(conn: Connection, step: BatchStep, job: Record, exposure: int) -> Clearance:
    until = min(step.gate.clock() + CLEARED_SECONDS, job.expires_at)
    return Clearance(until, exposure, 1 if has_flight(conn, step.batch) else SMALL_BATCH)


def _end(conn: Connection, step: BatchStep, calls: Calls) -> float:
    gate, batch, now = step.gate, step.batch, step.gate.clock()
    lock_job(conn, batch.job)
    change_batch(conn, batch, state=BatchState.WAITING, calls_out=0, exposure=0, called_position=calls.position)
    if calls.is_exhausted:
        close_batch(conn, step, is_fault=False)
    elif calls.rests_until > now:
        change_batch(conn, batch, not_before=calls.rests_until, waiting_reason=Waiting.PROVIDER_QUEUE_FULL)
    if calls.account_fault:
        message = f"The provider refuses the account's key or credit ({step.describe(calls.account_fault)})."
        raise_alert(conn, Waiting.PROVIDER_ACCOUNT, batch.provider, message, now)
    if not calls.throttle.is_paused:
        _pass_seat_on(conn, now)
    # Another node may go on with it. This one would only claim it again, and send nothing.
    return now + SETTLE_SECONDS if gate.throttles.is_closing and not calls.is_exhausted else AT_ONCE


def _pass_seat_on(conn: Connection, now: float) -> None:
    parked = (batches.c.state == BatchState.WAITING, batches.c.waiting_reason == Waiting.PROVIDER_QUEUE_FULL)
    oldest = select(func.min(batches.c.no)).where(batches.c.live, *parked, batches.c.not_before <= now)
    wake_batches(conn, now, batches.c.no.in_(oldest.group_by(batches.c.tenant_id, batches.c.provider)))


def _wait(conn: Connection, step: BatchStep, why: Waiting, until: float) -> float:
    change_batch(conn, step.batch, waiting_reason=why, exposure=0)
    return float(min(until, step.job.expires_at))


def _why(refusal: ProviderError) -> Waiting:
    return Waiting.PROVIDER_QUEUE_FULL if is_full(refusal) else why_refused(refusal)
