"""Reads a job's items back, with their answers, a page at a time."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from cryptography.fernet import InvalidToken
from msgspec import Raw, Struct
from sqlalchemy import ColumnElement, Connection, FromClause, and_, func, select

from modelgate.accounts.access import Caller
from modelgate.errors import Outage
from modelgate.gateway import Gateway
from modelgate.jobs.batches import PAGE_ITEMS, SAME_ATTEMPT, is_reused
from modelgate.jobs.failures import OWN, standard_message, status_of_class
from modelgate.jobs.pricing import route_of
from modelgate.jobs.records import has_output, item_id, output_folder
from modelgate.jobs.render import PAGE_BYTES, pages_by_size
from modelgate.jobs.result_file import ResultFile, download
from modelgate.jobs.states import UNSETTLED, WAYS, Status
from modelgate.jobs.step import cleaned
from modelgate.jobs.tables import batches, items, jobs, outcomes
from modelgate.money import format_money
from modelgate.providers.base import Failure, Progress, ProviderError, Unknown
from modelgate.routing import Target
from modelgate.store.lookups import Lookup, any_row
from modelgate.store.sql import Record

NULL = Raw(b"null")
HAS_ENDED = outcomes.c.retried == 0


class ItemUsage(Struct, gc=False):
    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int


class ItemError(Struct, gc=False):
    error_class: str = msgspec.field(name="class")
    code: str
    message: str


class Item(Struct, gc=False):
    item_id: str
    custom_id: str
    status: str
    response: Raw
    error: ItemError | None
    usage: ItemUsage | None
    usage_estimated: bool
    cost: str | None
    reused: bool
    saved: str | None
    via: str | None
    attempt: int
    retry_of_item_id: str | None
    request_hash: str
    response_hash: str | None


@dataclass(frozen=True)
class ItemReader:
    """One job's items, as one caller sees them. Each item is shown by its last attempt."""

    gate: Gateway
    job: Record
    in_customer_price: bool

    def rows(self, conn: Connection, after: int, limit: int, *only: ColumnElement[bool]) -> Sequence[Record]:
        return self._read(conn, limit, items.c.position.between(after + 1, self.job.last_position), *only)

    def _read(
        self, conn: Connection, limit: int, *only: ColumnElement[bool], source: FromClause = items
    ) -> Sequence[Record]:
        item, outcome = items.c, outcomes.c
        query = select(
            *(item.position, item.attempt, item.custom_id, item.request_hash, item.retry_of_attempt),
            *(outcome.status, outcome.error_class, outcome.error_code, outcome.response_hash, outcome.estimated),
            *(outcome.input, outcome.cache_read, outcome.cache_write, outcome.output, outcome.reasoning),
            outcome.customer_cost if self.in_customer_price else outcome.cost,
            is_reused(self.job),
            outcome.customer_saved if self.in_customer_price else outcome.saved,
            outcome.live,
            *(item.reply_form, outcome.blob, outcome.start, outcome.length),
        ).select_from(Lookup(source, outcomes, SAME_ATTEMPT, isouter=True))
        is_last_attempt = func.coalesce(outcome.retried, 0) == 0
        query = query.where(item.job == self.job.no, is_last_attempt, *only)
        return conn.execute(query.order_by(item.position).limit(limit)).all()

    def rows_with(
        self, conn: Connection, after: int, limit: int, status: str | None, error_class: str | None
    ) -> Sequence[Record]:
        """Those of a status or a class of error, found without reading through a large job's other items."""
        job, outcome = self.job, outcomes.alias("unhappy").c
        if error_class or status in ("failed", "expired", "cancelled"):
            has_class = outcome.error_class == error_class if error_class else outcome.error_class.is_not(None)
            has_status = outcome.status == (status or status_of_class(error_class or ""))
            found = select(outcome.position).where(outcome.job == job.no, has_status, has_class, outcome.retried == 0)
            page = found.where(outcome.position > after).order_by(outcome.position).limit(limit).subquery()
            its_item = and_(items.c.job == job.no, items.c.position == page.c.position)
            return self._read(conn, limit, source=Lookup(page, items, its_item))
        if status == "completed":
            return self.rows(conn, after, limit, outcomes.c.status == status) if job.completed else ()
        if status != "pending" or job.submitted_at is None:
            return self.rows(conn, after, limit)
        span = select(func.min(batches.c.first_position), func.max(batches.c.last_position))
        first, last = conn.execute(span.where(batches.c.job == job.no, batches.c.state.in_(UNSETTLED))).one()
        if first is None:
            return ()
        return self._read(
            conn, limit, items.c.position.between(max(after + 1, first), last), outcomes.c.status.is_(None)
        )

    async def pages(self, *only: ColumnElement[bool]) -> AsyncIterator[Sequence[Record]]:
        after = 0
        while rows := await self.gate.db.read(self.rows, after, PAGE_ITEMS, *only):
            after = rows[-1].position
            yield rows

    async def stored_items(self, rows: Sequence[Record]) -> list[Item]:
        """With the answers that the gateway stores: under `metadata` only those of live calls, and none once erased."""
        contents: Sequence[bytes] = [b""] * len(rows)
        if has_output(self.job):
            contents = await self.gate.blobs.read(output_folder(self.job), [row[-3:] for row in rows])
        elif not self.job.is_erased:
            spans = [row[-3:] if row.blob else ("", 0, 0) for row in rows]
            tokens = await self.gate.blobs.read(output_folder(self.job), spans)
            contents = await self.gate.off_loop(list, map(self._unseal, tokens))
        return await self.gate.off_loop(self.items, rows, contents)

    def _unseal(self, token: bytes) -> bytes:
        """Empty if there is none, or its key has been retired."""
        with suppress(InvalidToken):
            return token and self.gate.vault.open(token)
        return b""

    def items(self, rows: Sequence[Record], contents: Sequence[bytes | Raw]) -> list[Item]:
        """`contents` has each row's answer, or else its provider's reason; empty where neither is at hand."""
        found = []
        job_id = self.job.id
        for row, content in zip(rows, contents, strict=True):
            (position, attempt, custom_id, request_hash, earlier_attempt, status, error_class, code, response_hash,
             estimated, input_, cache_read, cache_write, output, reasoning, cost, reused, saved, live,
             _, _, _, _) = row  # fmt: skip
            error = retry_of = None
            if error_class:
                reason = "" if response_hash else bytes(content).decode()
                error = ItemError(error_class, code, reason or standard_message(error_class, code))
            if attempt > 1:
                retry_of = item_id(job_id, position, attempt - 1)
            elif earlier_attempt:
                retry_of = item_id(self.job.retry_of_job_id, position, earlier_attempt)
            found.append(
                Item(
                    item_id(job_id, position, attempt),
                    custom_id,
                    status or "pending",
                    Raw(content) if response_hash and content else NULL,
                    error,
                    ItemUsage(input_, cache_read, cache_write, output, reasoning) if status else None,
                    estimated == 1,
                    format_money(cost) if status else None,
                    reused if status else False,
                    format_money(saved) if status else None,
                    WAYS[live] if response_hash and not reused else None,
                    attempt,
                    retry_of,
                    request_hash,
                    response_hash,
                )
            )
        return found


async def ended_items(
    gate: Gateway, caller: Caller, job: Record, include_retries: bool, *only: ColumnElement[bool]
) -> AsyncGenerator[list[Item]]:
    """Each item that has ended. With retries folded in, each by its newest outcome in any of those jobs."""
    family = await gate.db.read(_with_retries, caller, job) if include_retries else [job]
    readers = [ItemReader(gate, member, caller.customer_id is not None) for member in family]
    if any(member.storage == "metadata" and not member.is_erased for member in family):
        for index, reader in enumerate(readers):
            async for page in _from_providers(reader, and_(_not_superseded(family[index + 1 :]), *only)):
                yield page
        return
    first, *later = readers
    async for rows in first.pages(HAS_ENDED, *only):
        if later:
            async for page in _folded(first, rows, later):
                yield page
        else:
            for part in pages_by_size(rows):
                yield await first.stored_items(part)


async def _folded(first: ItemReader, rows: Sequence[Record], later: list[ItemReader]) -> AsyncIterator[list[Item]]:
    """Retry jobs keep their items' positions, so the newest row at each position stands in for the older."""
    newest = {row.position: (first, row) for row in rows}
    within = (HAS_ENDED, items.c.position <= rows[-1].position)
    for reader in later:
        for row in await first.gate.db.read(reader.rows, rows[0].position - 1, len(rows), *within):
            newest[row.position] = reader, row
    for part in pages_by_size([row for _, row in newest.values()]):
        found: dict[int, Item] = {}
        for reader in first, *later:
            own = [row for row in part if newest[row.position][0] is reader]
            found.update(zip((row.position for row in own), await reader.stored_items(own), strict=True))
        yield [found[row.position] for row in part]


async def _from_providers(reader: ItemReader, wanted: ColumnElement[bool]) -> AsyncIterator[list[Item]]:
    """Batch by batch, each with its answers fetched from the provider if the gateway stores none."""
    gate, job = reader.gate, reader.job
    for batch in await gate.db.read(_batches_of, job):
        in_batch = (outcomes.c.batch == batch.no, items.c.position.between(batch.first_position, batch.last_position))
        pages = reader.pages(HAS_ENDED, wanted, *in_batch)
        if job.storage == "metadata" and not job.is_erased and batch.progress and batch.proved:
            target = Target.of(route_of(job, batch.route), job.endpoint)
            try:
                async with download(
                    gate, batch, job.endpoint, target, msgspec.convert(batch.progress, Progress)
                ) as file:
                    await gate.off_loop(file.index)
                    async for rows in pages:
                        while rows:
                            contents = await gate.off_loop(_contents, gate, batch, file, rows)
                            yield await gate.off_loop(reader.items, rows[: len(contents)], contents)
                            rows = rows[len(contents) :]
            except Unknown:
                pass  # the provider has dropped them: the outcomes follow without their answers
            except ProviderError:
                raise Outage(
                    "provider_unavailable", "The provider holds these results and cannot be reached."
                ) from None
        async for rows in pages:
            for part in pages_by_size(rows):
                yield await reader.stored_items(part)


def _contents(gate: Gateway, batch: Record, file: ResultFile, rows: Sequence[Record]) -> list[bytes | Raw]:
    """The contents of as many rows as make a page."""
    contents: list[bytes | Raw] = []
    size = 0
    for row in rows:
        result = file.result(row.position, row.reply_form)
        if isinstance(result, Failure):
            contents.append(b"" if result.code in OWN else cleaned(gate, batch, result.message).encode())
        else:
            contents.append(result[0] if result and row.response_hash else b"")
        size += len(contents[-1])
        if size >= PAGE_BYTES:
            break
    return contents


def _not_superseded(later_jobs: Sequence[Record]) -> ColumnElement[Any]:
    later = outcomes.alias("later")
    same_item = (later.c.job.in_([job.no for job in later_jobs]), later.c.position == items.c.position)
    return ~any_row(*same_item, later.c.retried == 0)


def _with_retries(conn: Connection, caller: Caller, job: Record) -> list[Record]:
    """The job, its retries and theirs, each after the job that it retries."""
    family = [job]
    for member in family:
        retries = select(jobs).where(
            jobs.c.retry_of_job_id == member.id, jobs.c.status != Status.HIDDEN, caller.sees(jobs)
        )
        family += conn.execute(retries.order_by(jobs.c.no))
    return family


def _batches_of(conn: Connection, job: Record) -> Sequence[Record]:
    """Those that ended an item."""
    in_range = (
        outcomes.c.job == job.no,
        outcomes.c.position.between(batches.c.first_position, batches.c.last_position),
    )
    ended_some = any_row(*in_range, outcomes.c.batch == batches.c.no)
    return conn.execute(
        select(batches).where(batches.c.job == job.no, ended_some).order_by(batches.c.first_position)
    ).all()
