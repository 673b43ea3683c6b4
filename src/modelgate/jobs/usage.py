"""A job's cost, item by item, for finance."""

from collections.abc import AsyncGenerator, Sequence

from sqlalchemy import Connection, select

from modelgate.accounts.access import Caller
from modelgate.clock import rfc3339
from modelgate.exports import Format, as_cell, encode_records, header
from modelgate.gateway import Gateway
from modelgate.jobs.batches import OUTCOME_OF_ITEM, PAGE_ITEMS
from modelgate.jobs.records import item_id
from modelgate.jobs.tables import items, outcomes
from modelgate.money import format_money
from modelgate.store.sql import Record

FACTS = ("status", "error_class", "input", "cache_read", "cache_write", "output", "reasoning")


async def usage_records(gate: Gateway, caller: Caller, job: Record, form: Format) -> AsyncGenerator[bytes]:
    # A customer sees its own price as the cost. Its partner sees both.
    costs = {"cost": outcomes.c.customer_cost if caller.customer_id else outcomes.c.cost}
    if job.customer_id and not caller.customer_id:
        costs["customer_cost"] = outcomes.c.customer_cost
    columns = (
        "job_id",
        "item_id",
        "custom_id",
        "model",
        "attempt",
        *FACTS,
        "usage_estimated",
        *costs,
        "currency",
        "retrieval_deadline",
    )
    deadline, shown = job.delete_at and rfc3339(job.delete_at), as_cell if form == "csv" else str

    def page_after(conn: Connection, after: int) -> tuple[bytes, int]:
        query = select(
            *(items.c.position, items.c.attempt, items.c.custom_id, items.c.route, outcomes.c.estimated),
            *(outcomes.c[name] for name in FACTS),
            *costs.values(),
        ).join_from(items, outcomes, OUTCOME_OF_ITEM)
        ended = (items.c.job == job.no, items.c.position > after, outcomes.c.retried == 0)
        rows: Sequence[Record] = conn.execute(query.where(*ended).order_by(items.c.position).limit(PAGE_ITEMS)).all()
        records = []
        for position, attempt, custom_id, model, estimated, *rest in rows:
            item = (job.id, item_id(job.id, position, attempt), shown(custom_id), model, attempt)
            facts, amounts = rest[: len(FACTS)], map(format_money, rest[len(FACTS) :])
            records.append((*item, *facts, bool(estimated), *amounts, "USD", deadline))
        return encode_records(form, columns, records), rows[-1].position if rows else 0

    page, after = await gate.db.read(page_after, 0)
    yield header(form, columns) + page
    while after:
        page, after = await gate.db.read(page_after, after)
        yield page
