"""Stores and settles what live calls bring back. A slow server makes many small blobs, which are merged."""

from collections.abc import Sequence

from sqlalchemy import Connection, update

from modelgate.jobs import collect, failures
from modelgate.jobs.collect import Page, commit_page
from modelgate.jobs.records import output_folder
from modelgate.jobs.result_file import Result
from modelgate.jobs.settle import outcomes_in
from modelgate.jobs.step import BatchStep
from modelgate.jobs.tables import outcomes
from modelgate.store.sql import Record
from modelgate.store.tasks import if_lease_lost

SMALL_PAGE_ITEMS = 32
SMALL_PAGE_BYTES = 64_000
MERGED_PAGES = 64
MERGED_BYTES = 256_000
FEW_PAGES = 4


class Pages:
    def __init__(self, step: BatchStep) -> None:
        self._step = step
        self._small: list[Page] = []

    async def commit(self, back: Sequence[tuple[Record, Result]]) -> None:
        """`back` is in manifest order."""
        step = self._step
        results = {row[0]: result for row, result in back}
        rows = [row[: len(collect.COLUMNS)] for row, _ in back]
        while rows:
            page = Page(step, failures.MISSING)
            rows = rows[await step.gate.off_loop(page.fill, rows, lambda position, _: results[position]) :]
            if step.job.storage == "metadata":
                await step.gate.off_loop(page.seal)
            await commit_page(step, page)
            if 0 < page.size < SMALL_PAGE_BYTES and len(page.outcomes) < SMALL_PAGE_ITEMS:
                self._small.append(page)
            if len(self._small) >= MERGED_PAGES or sum(small.size for small in self._small) >= MERGED_BYTES:
                await self.merge()

    async def merge(self) -> None:
        """The small blobs stay until the job's content is erased: a reader may be on its way to one."""
        step, pages, self._small = self._step, self._small, []
        if len(pages) < FEW_PAGES:
            return
        blob = f"{step.lease.fence}/merged-{pages[-1].outcomes[-1].position}"
        path = f"{output_folder(step.job)}/{blob}"
        await step.gate.blobs.put(path, b"".join(part for page in pages for part in page.content))
        async with if_lease_lost(step.gate.blobs.delete, path):
            await step.lease.write(_point_at, step.batch, blob, pages)


def _point_at(conn: Connection, batch: Record, blob: str, pages: list[Page]) -> None:
    offset = 0
    for page in pages:
        in_page = outcomes_in(batch, page.outcomes)
        conn.execute(update(outcomes).where(in_page).values(blob=blob, start=outcomes.c.start + offset))
        offset += page.size
