"""The rows of an export, by job or by item. Each page is a short read of its own, so memory stays flat."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from sqlalchemy import Connection, case, null, select, tuple_

from modelgate.analytics.selection import REQUESTS, Selection
from modelgate.analytics.sums import sums, sums_of
from modelgate.clock import DAY, iso_day, rfc3339
from modelgate.gateway import Gateway
from modelgate.jobs.batches import ENDED_ITEMS, PAGE_ITEMS, is_reused
from modelgate.jobs.records import item_id
from modelgate.jobs.states import WAYS
from modelgate.jobs.tables import items, jobs, outcomes
from modelgate.money import Money, format_money
from modelgate.store.lookups import Lookup
from modelgate.store.sql import Record
from modelgate.totals.tables import OWNER, job_totals

Row = tuple[Any, ...]
Pages = AsyncIterator[list[Row]]

PAGE_JOBS = 500
NOTHING = format_money(0)
TOKENS = ("input", "cache_read", "cache_write", "output", "reasoning")
COUNTS = ("submitted", "completed", "failed", "expired", "cancelled")
# Every row ends with these.
WORK = ("currency", "retrieval_deadline", "kind", "day", *OWNER)


def _work(row: Record, deadline: float | None) -> Row:
    owner = (row.tenant_id, row.key_id, row.group_id or None, row.project_id or None, row.customer_id or None)
    return "USD", deadline and rfc3339(deadline), row.kind, iso_day(row.day), *owner


@dataclass(frozen=True)
class Source:
    gate: Gateway
    chosen: Selection
    as_text: Callable[[str], str]  # for what users wrote

    async def _jobs(self, by: Sequence[str]) -> AsyncIterator[Sequence[Record]]:
        """The sums of each chosen job by these columns too, with its `no`, `status`, `delete_at` and `reused`."""
        key = (job_totals.c.tenant_id, job_totals.c.job_id)
        ids = select(*key).distinct().where(*self.chosen.rows_of(job_totals)).order_by(*key).limit(PAGE_JOBS)
        groups = ("tenant_id", "job_id", *OWNER[1:], "kind", "day", *by)
        # SQLite takes no index range from a comparison of rows whose first column is also fixed.
        varying = slice(1 if self.chosen.is_of_one_tenant else 0, 2)
        place = tuple_(*key[varying])

        def page_after(conn: Connection, *after: str) -> Sequence[Record]:
            later = place > after[varying]
            found = conn.execute(ids.where(later)).all()
            if not found:
                return ()
            page = sums_of(job_totals, self.chosen, groups, later, place <= found[-1][varying]).subquery()
            with_jobs = Lookup(page, jobs, jobs.c.id == page.c.job_id)
            query = select(page, *jobs.c["no", "status", "delete_at", "reused"]).select_from(with_jobs)
            return conn.execute(query.order_by(*(page.c[name] for name in groups))).all()

        after = ("", "")
        while rows := await self.gate.db.read(page_after, *after):
            after = rows[-1][:2]
            yield rows


class JobRecords(Source):
    """Each model of each job. Then live and async work, so that the rows add up to all that was charged."""

    @cached_property
    def _amounts(self) -> dict[str, str]:
        """Each column of money, and the sum that it shows."""
        amounts = {"estimated": "estimated", "held": "held", "saved": "saved", "cost": "settled"}
        if not self.chosen.is_customer:
            amounts["customer_cost"] = "resold"
        if self.chosen.caller is None:
            amounts["provider_cost"] = "provider_cost"
        return amounts

    @property
    def columns(self) -> Sequence[str]:
        return "job_id", "model", "status", *COUNTS, *TOKENS, *self._amounts, *WORK

    async def pages(self) -> Pages:
        async for rows in self._groups(["model"]):
            yield await self.gate.off_loop(list, map(self._row, rows))

    async def _groups(self, by: Sequence[str]) -> AsyncIterator[Sequence[Record]]:
        async for rows in self._jobs(by):
            yield rows
        if self.chosen.has_requests:
            for day in await self.gate.db.read(self._days_of_requests):
                yield await self.gate.db.read(self._requests_of, day, by)

    def _days_of_requests(self, conn: Connection) -> Sequence[int]:
        days = sums(self.gate.config, self.chosen, ("day", "kind")).subquery()
        return conn.scalars(select(days.c.day).distinct().where(days.c.kind != "batch").order_by(days.c.day)).all()

    def _requests_of(self, conn: Connection, day: int, by: Sequence[str]) -> Sequence[Record]:
        names = (*OWNER, "kind", "day", *by)
        groups = sums(self.gate.config, replace(self.chosen, first_day=day, last_day=day), names).subquery()
        no_job = (null().label(name) for name in ("job_id", "status", "delete_at"))
        query = select(groups, *no_job).where(groups.c.kind != "batch")
        return conn.execute(query.order_by(*(groups.c[name] for name in names))).all()

    def _row(self, row: Record) -> Row:
        sums = row._mapping
        numbers = (sums[name] for name in (*COUNTS, *TOKENS))
        amounts = (format_money(sums[name]) for name in self._amounts.values())
        return row.job_id, self.as_text(row.model), row.status, *numbers, *amounts, *_work(row, row.delete_at)


class JobCharges(JobRecords):
    """The same, with a row for each day on which something was billed."""

    @property
    def columns(self) -> Sequence[str]:
        return *super().columns, "charged_at"

    async def pages(self) -> Pages:
        async for rows in self._groups(["model", "charge_day"]):
            billed = ((*self._row(row), rfc3339(row.charge_day * DAY)) for row in rows if row.billed)
            yield await self.gate.off_loop(list, billed)


class ItemRecords(Source):
    """Each item that has ended, by its last attempt. Then each request that has."""

    @property
    def columns(self) -> Sequence[str]:
        costs = ("cost",) if self.chosen.is_customer else ("cost", "customer_cost")
        item = ("job_id", "item_id", "custom_id", "model", "attempt", "status", "error_class")
        return *item, *TOKENS, "reused", "usage_estimated", "charged_at", *costs, "saved", "via", *WORK

    async def pages(self) -> Pages:
        async for found in self._jobs(()):
            for job in found:
                async for page in self._paged(self._items, job, 0):
                    yield page
        if self.chosen.has_requests:
            async for page in self._paged(self._requests, None, ""):
                yield page

    async def _paged(self, read: Callable[..., tuple[list[Row], Any]], of: Record | None, after: Any) -> Pages:
        while after is not None:
            page, after = await self.gate.db.read(read, of, after)
            yield page

    def _items(self, conn: Connection, job: Record, after: int) -> tuple[list[Row], int | None]:
        item, outcome = items.c, outcomes.c
        query = select(
            *(item.position, item.custom_id, item.route, outcome.estimated, outcome.ended_at),
            outcome.customer_saved if self.chosen.is_customer else outcome.saved,
            case(
                (outcome.response_hash.is_not(None) & ~is_reused(job), case(dict(enumerate(WAYS)), value=outcome.live))
            ),
            *(outcome.cost, outcome.customer_cost, item.attempt, outcome.status, outcome.error_class),
            *(outcome[name] for name in TOKENS),
            is_reused(job),
        ).select_from(ENDED_ITEMS)
        ended = [item.job == job.no, item.position > after, outcome.retried == 0]
        if model := self.chosen.equal.get("model"):
            ended.append(item.route == model)
        rows = conn.execute(query.where(*ended).order_by(item.position).limit(PAGE_ITEMS)).all()
        job_id, work, is_resold = job.job_id, _work(job, job.delete_at), bool(job.customer_id)
        text, name, time, costs = self.as_text, cache(self.as_text), cache(rfc3339), self._costs
        page = [
            (
                *(job_id, item_id(job_id, position, facts[0]), text(custom_id), name(route), *facts),
                *(
                    estimated == 1,
                    time(ended_at),
                    *costs(cost, customer_cost, is_resold),
                    format_money(saved),
                    via,
                    *work,
                ),
            )
            for position, custom_id, route, estimated, ended_at, saved, via, cost, customer_cost, *facts in rows
        ]
        return page, rows[-1].position if len(rows) == PAGE_ITEMS else None

    def _requests(self, conn: Connection, _: None, after: str) -> tuple[list[Row], str | None]:
        request = REQUESTS.c
        query = select(
            *(request.id, request.model, request.estimated, request.ended_at, request.cost, request.customer_cost),
            *(request.attempts, request.status, request.error_class, *(request[name] for name in TOKENS)),
            *(request[name] for name in ("delete_at", "kind", "day", *OWNER)),
        ).where(request.id > after, request.ended_at.is_not(None), *self.chosen.rows_of(REQUESTS))
        rows = conn.execute(query.order_by(request.id).limit(PAGE_ITEMS)).all()
        page = [
            (
                *(None, row.id, None, self.as_text(row.model), *row[6:14], False, row.estimated, rfc3339(row.ended_at)),
                *(*self._costs(row.cost, row.customer_cost, bool(row.customer_id)), NOTHING, "live"),
                *_work(row, row.delete_at),
            )
            for row in rows
        ]
        return page, rows[-1].id if len(rows) == PAGE_ITEMS else None

    def _costs(self, cost: Money, customer_cost: Money, is_resold: bool) -> tuple[str, ...]:
        """A customer sees its own price as the cost. Its partner sees both."""
        if self.chosen.is_customer:
            return (format_money(customer_cost),)
        return format_money(cost), format_money(customer_cost) if is_resold else NOTHING
