"""Gives each open item of a batch its outcome, a page at a time. Run again, it goes on where it stopped."""

from collections.abc import Callable, Sequence
from hashlib import sha256

import msgspec
from sqlalchemy import Connection, select

from modelgate.alerts import raise_alert
from modelgate.dialects.types import Reply
from modelgate.jobs import failures
from modelgate.jobs.batches import change_batch, members, open_pages
from modelgate.jobs.records import output_folder
from modelgate.jobs.render import PAGE_BYTES
from modelgate.jobs.result_file import Result, download
from modelgate.jobs.settle import Outcome, close_batch, settle
from modelgate.jobs.states import BatchState, Waiting, is_hurried
from modelgate.jobs.step import AT_ONCE, BatchStep, stop_reason
from modelgate.jobs.tables import items
from modelgate.providers.base import Failure, Progress
from modelgate.providers.faults import EXPIRED
from modelgate.store.sql import Record
from modelgate.store.tasks import if_lease_lost

COLUMNS = ("position", "reply_form", "input_tokens", "capped_tokens", "uncapped_answers")
# In one transaction. On SQLite a live call waits for it, and commits twice.
SETTLED_ITEMS = 500
UNRUN = ("cancelled", "expired")

# Takes an item's position and reply form.
Results = Callable[[int, int], Result | None]


async def collect(step: BatchStep, progress: Progress) -> float:
    gate = step.gate
    async with (
        download(gate, step.batch, step.job.endpoint, step.target, progress) as file,
        gate.bulk_turn(step.batch.size),
    ):
        await gate.off_loop(file.index)
        if not step.batch.proved and not len(file):
            return await disown(step)
        await step.change(proved=True, unmatched=file.unmatched, doubt_since=None)
        rest = progress.rest or (failures.UNMATCHED if file.unmatched else failures.MISSING)
        if progress.bad_lines:
            blamed = await gate.db.read(_by_position, step.batch, progress.bad_lines)
            await _settle_pages(step, lambda position, form: file.result(position, form) or blamed.get(position), rest)
        else:
            await _settle_pages(step, file.result, rest)
    # If a batch stopped early, an item with no line counts as not run. Only the provider's count can say otherwise.
    answered = progress.answered if progress.rest else 0
    await step.lease.write(close_batch, step, failures.is_fault(progress.rest), answered)
    return AT_ONCE


async def end_without_results(step: BatchStep) -> float:
    verdict = msgspec.convert(step.batch.verdict, Failure)
    verdict = failures.OWN.get(verdict.code, verdict)
    async with step.gate.bulk_turn(step.batch.size):
        await _settle_pages(step, lambda *_: None, verdict)
    await step.lease.write(close_batch, step, failures.is_fault(verdict))
    return AT_ONCE


async def _settle_pages(step: BatchStep, results: Results, rest: Failure) -> None:
    async for rows in open_pages(step.gate.db, step.batch, COLUMNS):
        while rows:
            page = Page(step, rest)
            taken = await step.gate.off_loop(page.fill, rows[:SETTLED_ITEMS], results)
            rows = rows[taken:]
            if page.outcomes:
                await commit_page(step, page)


async def commit_page(step: BatchStep, page: "Page") -> None:
    if not page.size or not (step.job.storage == "full" or step.batch.live):
        await step.lease.write_page(settle, step, None, page.outcomes)
        return
    blob = f"{step.lease.fence}/{page.outcomes[-1].position}"
    path = f"{output_folder(step.job)}/{blob}"
    await step.gate.blobs.put(path, b"".join(page.content))
    async with if_lease_lost(step.gate.blobs.delete, path):
        await step.lease.write_page(settle, step, blob, page.outcomes)


class Page:
    """The outcomes of some items, in manifest order, and their answers end to end."""

    def __init__(self, step: BatchStep, rest: Failure) -> None:
        self._step = step
        self._rest = rest
        self._stop = stop_reason(step.job, step.gate.clock())
        self._may_retry = self._stop is None and step.batch.attempt < step.job.max_attempts
        # Under a deadline, what the provider did not get to stays open for live calls, unless a batch can try again.
        is_last_batch = is_hurried(step.job, step.gate.clock()) or not self._may_retry
        self._leaves_unrun = step.job.finish_by is not None and self._stop is None and is_last_batch
        self._reasons: dict[str, tuple[int, int]] = {}
        self.outcomes: list[Outcome] = []
        self.content: list[bytes | msgspec.Raw] = []
        self.size = 0

    def fill(self, rows: Sequence[Sequence[int]], results: Results) -> int:
        """Take rows until the page is large enough. Returns how many."""
        for taken, (position, reply_form, *size) in enumerate(rows, 1):
            result = results(position, reply_form) or self._rest
            if isinstance(result, Failure):
                if self._leaves_unrun and result.error_class in UNRUN and result is not failures.MAX_COST:
                    continue
                self.outcomes.append(self._failed(position, size, result))
            else:
                self.outcomes.append(self._answered(position, size, *result))
            if self.size >= 2 * PAGE_BYTES:
                return taken
        return len(rows)

    def seal(self) -> None:
        """Encrypt each answer and reason apart, so that each can be read alone."""
        plain, self.content, self.size = b"".join(self.content), [], 0
        for outcome in filter(lambda outcome: outcome.length, self.outcomes):
            token = self._step.gate.vault.seal(plain[outcome.start : outcome.start + outcome.length])
            outcome.start, outcome.length = self.size, len(token)
            self.content.append(token)
            self.size += len(token)

    def _answered(self, position: int, size: list[int], body: bytes | msgspec.Raw, reply: Reply) -> Outcome:
        usage, pricing = reply.usage, self._step.pricing
        if reply.estimated:
            usage = msgspec.structs.replace(usage, input=size[0])
        tariff = pricing.tiers.get(reply.tier, pricing.tariff) if reply.tier else pricing.tariff
        provider_cost, cost, customer_cost = (0, 0, 0) if reply.free else tariff.charge(usage)
        if reply.broken:
            outcome = self._failed(position, size, Failure("provider", reply.broken, ""))
            outcome.provider_cost = provider_cost
            return outcome
        outcome = Outcome(
            position,
            "completed",
            pricing.share(*size),
            self.size,
            len(body),
            sha256(body).hexdigest(),
            provider_cost,
            cost,
            customer_cost,
            usage.input,
            usage.cache_read,
            usage.cache_write,
            usage.output,
            usage.reasoning,
            int(reply.estimated),
        )
        if pricing.live_tariff and not reply.free:
            _, live_cost, live_customer_cost = pricing.live_tariff.charge(usage)
            outcome.saved, outcome.customer_saved = live_cost - cost, live_customer_cost - customer_cost
        if reply.blocked:
            outcome.status, outcome.error_class, outcome.error_code = "failed", "safety", reply.blocked
        self.content.append(body)
        self.size += len(body)
        return outcome

    def _failed(self, position: int, size: list[int], failure: Failure) -> Outcome:
        pricing = self._step.pricing
        if failure.error_class == "cancelled" and failure is not failures.MAX_COST:
            failure = self._as_we_meant_it(failure)
        # A stalled batch may yet run, so sending its items again could pay for them twice.
        retried = self._may_retry and failure.error_class in failures.RETRIED_IN_JOB and failure is not failures.STALLED
        outcome = Outcome(position, failures.status_for(failure), 0 if retried else pricing.share(*size))
        outcome.retried, outcome.error_class, outcome.error_code = int(retried), failure.error_class, failure.code
        if failure.code in failures.PRESUMED_RUN:
            outcome.provider_cost = pricing.tariff.charge(pricing.expected_usage(*size))[0]
        if failure.message and failure.code not in failures.OWN:
            outcome.start, outcome.length = self._store_reason(failure.message)
        return outcome

    def _as_we_meant_it(self, cancelled: Failure) -> Failure:
        """A provider reports a cancel, whatever made the gateway ask for it."""
        if self._stop:
            return self._stop
        if self._step.batch.cancel_sent_at is not None:
            return EXPIRED
        return cancelled

    def _store_reason(self, message: str) -> tuple[int, int]:
        if message not in self._reasons:
            reason = self._step.clean(message).encode()
            self._reasons[message] = self.size, len(reason)
            self.content.append(reason)
            self.size += len(reason)
        return self._reasons[message]


def _by_position(conn: Connection, batch: Record, by_line: dict[int, Failure]) -> dict[int, Failure]:
    positions = conn.scalars(select(items.c.position).where(members(batch)).order_by(items.c.position))
    return {position: by_line[line] for line, position in enumerate(positions, 1) if line in by_line}


async def disown(step: BatchStep) -> float:
    """The batch that the operator adopted shows none of our items. It is left untouched, and the search goes on."""
    await step.lease.write(_search_again, step)
    return AT_ONCE


def _search_again(conn: Connection, step: BatchStep) -> None:
    now = step.gate.clock()
    message = f"The adopted batch {step.batch.native_id} shows none of this job's items, and was let go."
    raise_alert(conn, "wrong_batch_adopted", step.job.id, message, now)
    searching = {"state": BatchState.CONFIRMING, "waiting_reason": Waiting.CONFIRMING_SUBMISSION, "doubt_since": now}
    change_batch(
        conn, step.batch, **searching, native_id=None, progress=None, failing_since=None, proved=True, error=message
    )
