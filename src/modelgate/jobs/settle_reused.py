"""Completes the items whose answers were copied at submit. They use no tokens, and cost nothing."""

from collections.abc import Sequence
from itertools import groupby

from sqlalchemy import Connection, func, select

from modelgate.jobs.batches import PAGE_ITEMS, outcomes_of
from modelgate.jobs.settle import Outcome, close_batch, settle
from modelgate.jobs.step import AT_ONCE, BatchStep
from modelgate.jobs.tables import items, outcomes, reused_answers
from modelgate.store.sql import Record


async def settle_reused(step: BatchStep) -> float:
    """A cancel or an expiry does not stop this: the answers are at hand."""
    # Pages are settled in order, so this is where a worker that died had come to.
    last_settled = select(func.max(outcomes.c.position)).where(outcomes_of(step.batch))
    after = await step.gate.db.read(lambda conn: conn.scalar(last_settled)) or 0
    async with step.gate.bulk_turn(step.batch.size):
        while rows := await step.gate.db.read(_next_answers, step.batch, after):
            after = rows[-1].position
            for blob, answers in groupby(rows, lambda row: row[0]):
                page = [Outcome(position, "completed", 0, *answer) for _, position, *answer in answers]
                await step.lease.write_page(settle, step, blob, page)
    await step.lease.write(close_batch, step, False)
    return AT_ONCE


def _next_answers(conn: Connection, batch: Record, after: int) -> Sequence[Record]:
    """By a short range and with no join. PostgreSQL has no statistics on rows so new, and would read them all."""
    copy = reused_answers.c
    its_item = (items.c.job == copy.job, items.c.position == copy.position, items.c.attempt == 1)
    own = (copy.job == batch.job, select(items.c.route).where(*its_item).scalar_subquery() == batch.route)
    first: int | None = after + 1
    while first is not None:
        query = select(*copy["blob", "position", "start", "length", "response_hash"]).order_by(copy.position)
        if rows := conn.execute(query.where(*own, copy.position.between(first, first + PAGE_ITEMS - 1))).all():
            return rows
        later = (copy.job == batch.job, copy.position.between(first + PAGE_ITEMS, batch.last_position))
        first = conn.scalar(select(func.min(copy.position)).where(*later))
    return ()
