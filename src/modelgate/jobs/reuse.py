"""Copies earlier answers into a draft as it is submitted.

The copies are made before the hold, and only what was copied is left out of it. So nothing that happens to the
earlier job can leave an item both unanswered and unheld. Like an append, they count only once the submit commits.
"""

import pickle
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from sqlalchemy import Connection, select

from modelgate.accounts.access import Caller, Owner, Policy
from modelgate.catalog import Route
from modelgate.errors import Outage
from modelgate.gateway import Gateway
from modelgate.jobs.batches import PAGE_ITEMS
from modelgate.jobs.matches import matches, may_reuse
from modelgate.jobs.quote import Quote, RouteQuote
from modelgate.jobs.records import change_job, load_job, output_folder
from modelgate.jobs.render import pages_by_size
from modelgate.jobs.tables import reused_answers
from modelgate.store.blobs import Span
from modelgate.store.rows import insert_many
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease, if_lease_lost


class Match(NamedTuple):
    position: int
    size: tuple[int, ...]
    job_id: str
    response_hash: str
    blob: str
    start: int
    length: int


async def copy_answers(gate: Gateway, lease: Lease, caller: Caller, job: Record, quote: Quote) -> None:
    """Takes each item whose answer is copied out of the quote."""
    if not (job.reuse and may_reuse(job, await gate.db.read(Policy.load, quote.owner))):
        return
    await lease.write(change_job, job, appending=lease.fence)
    for part in quote.routes.values():
        with gate.scratch_file() as spool:
            pages = await gate.db.read(_spool_matches, caller, quote.owner, job, part.route, gate.clock(), spool)
            spool.seek(0)
            for _ in range(pages):
                for page in pages_by_size(await gate.off_loop(_next_page, spool)):
                    await _copy_page(gate, lease, job, part, page)


def _spool_matches(
    conn: Connection, caller: Caller, owner: Owner, job: Record, route: Route, now: float, spool: BinaryIO
) -> int:
    """In manifest order. A file, so that no transaction stays open while blobs move. Returns the number of pages."""
    pages = 0
    spool.seek(0)  # this may be a second try
    if (found := matches(conn, caller, owner, job, route, now)) is not None:
        ordered = select(found).order_by(found.c.position).execution_options(yield_per=PAGE_ITEMS)
        for rows in conn.execute(ordered).partitions():
            pickle.dump(list(map(tuple, rows)), spool)
            pages += 1
    return pages


def _next_page(spool: BinaryIO) -> list[Match]:
    page = []
    for row in pickle.load(spool):
        job_id, blob, start, length, response_hash = row[-1].split(" ")
        page.append(Match(row[0], row[1:-1], job_id, response_hash, blob, int(start), int(length)))
    return page


async def _copy_page(gate: Gateway, lease: Lease, job: Record, part: RouteQuote, page: Sequence[Match]) -> None:
    answers = await _read_answers(gate, page)
    page = [match for match in page if match.position in answers]
    if not page:
        return
    rows, start = [], 0
    for match in page:
        rows.append((match.position, start, match.length, match.response_hash))
        start += match.length
    blob = f"{lease.fence}/{page[-1].position}"
    path = f"{output_folder(job)}/{blob}"
    await gate.blobs.put(path, b"".join([answers[match.position] for match in page]))
    async with if_lease_lost(gate.blobs.delete, path):
        columns = ("position", "start", "length", "response_hash")
        await lease.write_page(insert_many, reused_answers, {"job": job.no, "blob": blob}, columns, rows)
    for size, count in Counter(match.size for match in page).items():
        part.leave_out(count, size)


async def _read_answers(gate: Gateway, page: Sequence[Match]) -> dict[int, bytes]:
    """By position. Those of a job that has been erased since they were matched are missing."""
    spans: defaultdict[str, dict[int, Span]] = defaultdict(dict)
    for match in page:
        spans[match.job_id][match.position] = match.blob, match.start, match.length
    answers: dict[int, bytes] = {}
    for job_id, wanted in spans.items():
        source = await gate.db.read(load_job, job_id)
        if source is None or source.is_erased:
            continue
        try:
            found = await gate.blobs.read(output_folder(source), list(wanted.values()))
        except Outage:
            if (source := await gate.db.read(load_job, job_id)) and not source.is_erased:
                raise
        else:
            answers.update(zip(wanted, found, strict=True))
    return answers
