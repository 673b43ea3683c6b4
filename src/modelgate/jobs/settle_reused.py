"""Completes the items whose answers were copied at submit. They use no tokens, and cost nothing."""

from collections.abc import Sequence
from itertools import groupby

from sqlalchemy import Connection, and_, select

from modelgate.jobs.batches import IS_OPEN, PAGE_ITEMS, members
from modelgate.jobs.settle import Outcome, close_batch, settle
from modelgate.jobs.step import AT_ONCE, BatchStep
from modelgate.jobs.tables import items, reused_answers
from modelgate.store.sql import Record


async def settle_reused(step: BatchStep) -> float:
    """A cancel or an expiry does not stop this: the answers are at hand."""
    after = 0
    async with step.gate.bulk_steps:
        while rows := await step.gate.db.read(_open_answers, step.batch, after):
            after = rows[-1].position
            for blob, answers in groupby(rows, lambda row: row[0]):
                page = [Outcome(position, "completed", 0, *answer) for _, position, *answer in answers]
                await step.lease.write(settle, step, blob, page, saved=0)
    await step.lease.write(close_batch, step, False)
    return AT_ONCE


def _open_answers(conn: Connection, batch: Record, after: int) -> Sequence[Record]:
    copy = reused_answers.alias("copy")
    of_item = and_(copy.c.job == items.c.job, copy.c.position == items.c.position)
    query = select(*copy.c["blob", "position", "start", "length", "response_hash"]).join_from(items, copy, of_item)
    query = query.where(members(batch, after=after), copy.c.position > after, IS_OPEN)
    return conn.execute(query.order_by(items.c.position).limit(PAGE_ITEMS)).all()
