"""An export as the bytes of a file."""

from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Literal

from modelgate.analytics.focus import Focus
from modelgate.analytics.records import ItemRecords, JobCharges, JobRecords, Row
from modelgate.analytics.selection import Selection
from modelgate.exports import Format, as_cell, encode_records, header
from modelgate.gateway import Gateway

ExportFormat = Literal["csv", "jsonl", "focus"]
Grain = Literal["job", "item"]


async def export(gate: Gateway, chosen: Selection, by: Grain, form: ExportFormat) -> AsyncGenerator[bytes]:
    encoding: Format = "jsonl" if form == "jsonl" else "csv"
    kind = ItemRecords if by == "item" else JobCharges if form == "focus" else JobRecords
    records = kind(gate, chosen, as_cell if encoding == "csv" else str)
    columns = records.columns
    shaped: Callable[[list[Row]], Iterable[Row]] = iter
    if form == "focus":
        focus = Focus(columns, chosen.is_customer)
        columns, shaped = focus.columns, focus.rows
    # The header waits for the first page, so that an outage is met before the reply begins.
    opening = header(encoding, columns)
    async for page in records.pages():
        yield opening + await gate.off_loop(encode_records, encoding, columns, shaped(page))
        opening = b""
    yield opening
