"""A job's stored requests, as the lines of a manifest again."""

from collections.abc import AsyncIterator, Sequence

import msgspec
from sqlalchemy import ColumnElement, Connection, FromClause, select

from modelgate.gateway import Gateway
from modelgate.jobs.batches import PAGE_ITEMS
from modelgate.jobs.manifest import Chunk
from modelgate.jobs.records import input_folder
from modelgate.jobs.render import pages_by_size
from modelgate.jobs.tables import items
from modelgate.store.sql import Record


async def stored_lines(
    gate: Gateway, job: Record, *only: ColumnElement[bool], source: FromClause = items
) -> AsyncIterator[Chunk]:
    """Each is numbered by its position."""

    def page_after(conn: Connection, position: int) -> Sequence[Record]:
        query = select(*items.c["position", "custom_id", "model", "blob", "start", "length"]).select_from(source)
        chosen = (items.c.job == job.no, items.c.position.between(position + 1, job.last_position), *only)
        return conn.execute(query.where(*chosen).order_by(items.c.position).limit(PAGE_ITEMS)).all()

    encode, after = msgspec.json.encode, 0
    while rows := await gate.db.read(page_after, after):
        after = rows[-1].position
        for page in pages_by_size(rows):
            requests = await gate.blobs.read(input_folder(job), [row[-3:] for row in page])
            lines = [
                b'{"custom_id":%b,"request":{"model":%b,%b}' % (encode(row.custom_id), encode(row.model), request[1:])
                for row, request in zip(page, requests, strict=True)
            ]
            yield Chunk([row.position for row in page], lines)
