"""A table with its plan: a request for each row."""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec

from modelgate.sheets.cells import as_texts
from modelgate.sheets.delimited import DelimitedTable
from modelgate.sheets.json_lines import JsonLinesTable
from modelgate.sheets.plan import BadTable, Format, Plan, require_library
from modelgate.sheets.schema import Schema
from modelgate.sheets.table import Page, Table
from modelgate.sheets.template import Template

_encode = msgspec.json.Encoder().encode


class Questions:
    """Making one refuses a bad template, a bad schema and a missing column."""

    def __init__(self, file: BinaryIO, plan: Plan) -> None:
        self.plan = plan
        self.file_bytes = file.seek(0, os.SEEK_END)
        self.schema = Schema(plan.schema) if plan.schema is not None else None
        self.prompt = Template(plan.prompt, "prompt")
        self._system = Template(plan.system or "", "system")
        wanted = [*self.prompt.names, *self._system.names, *filter(None, [plan.id_column])]
        self.table = _open_table(file, plan, wanted)
        self.prompt.check(self.table)
        self._system.check(self.table)
        self._id_column = self.table.find(plan.id_column, "id_column") if plan.id_column else None
        if not (self.prompt.uses_row or self._system.uses_row):
            example = "{{ row[%r] }}" % self.table.keys[0][:100]  # noqa: UP031
            raise BadTable(f"The prompt names no column, so every row would ask the same. Add one: {example}", "prompt")

    def close(self) -> None:
        self.table.close()

    def pages(self) -> Iterator[Page]:
        left = self.plan.limit
        for page in self.table.pages():
            if left is not None:
                if left <= len(page.numbers):
                    yield page.first(left)
                    return
                left -= len(page.numbers)
            yield page

    def ids(self, page: Page) -> list[str]:
        if self._id_column is None:
            return [f"row-{number}" for number in page.numbers]
        ids = as_texts(page.column(self._id_column))
        if "" in ids:
            number = page.numbers[ids.index("")]
            raise BadTable(f"Row {number} has no id in {self.plan.id_column!r}. Each row needs its own.", "id_column")
        return ids

    def write_manifest(self, out: BinaryIO, endpoint: str, answers_as: Format | None = None) -> list[str]:
        """Each request is on the line that has its row's number, so a refusal of a line names the row.

        A row whose prompt is empty has none. `answers_as` refuses now what that format could not hold later.
        Returns what the user should know before paying.
        """
        self.plan.check_endpoint(endpoint)
        options: dict[str, Any] = {"max_completion_tokens": self.plan.max_tokens} if self.plan.max_tokens else {}
        if self.schema:
            options["response_format"] = msgspec.Raw(_encode(self.schema.response_format))
        line = rows = gaps = first_gap = 0
        for page in self.pages():
            if answers_as == "xlsx":
                from modelgate.sheets.xlsx_out import require_room

                require_room(self.table, page, rows)
            rows += len(page.numbers)
            if gappy := self.prompt.rows_with_gaps(page):
                gaps, first_gap = gaps + len(gappy), first_gap or min(gappy)
            columns = page.numbers, self.ids(page), self.prompt.render(page), self._system.render(page)
            for number, custom_id, prompt, system in zip(*columns, strict=True):
                if is_empty(prompt):
                    continue
                request = {"input": prompt} if endpoint == "embeddings" else _chat(system, prompt, options)
                out.write(b"\n" * (number - max(line, 1)) + _encode({"custom_id": custom_id, "request": request}))
                line = number
        if not line:
            raise BadTable("The prompt is empty for every row." if rows else "The table has no rows under its header.")
        out.flush()
        # A line of totals or units looks like any other row, but for its gaps.
        warning = f"The prompt meets an empty cell in {gaps:,} of {rows:,} rows, first in row {first_gap}."
        return [warning] if gaps else []


def is_empty(prompt: str) -> bool:
    return not prompt or prompt.isspace()


def _chat(system: str, prompt: str, options: dict[str, Any]) -> dict[str, Any]:
    question = {"role": "user", "content": prompt}
    return {"messages": [{"role": "system", "content": system}, question] if system else [question], **options}


def _open_table(file: BinaryIO, plan: Plan, wanted: list[str]) -> Table:
    require_library(plan.format)
    if plan.format == "xlsx":
        from modelgate.sheets.xlsx import XlsxTable

        return XlsxTable(file, plan.sheet, wanted)
    if plan.sheet:
        raise BadTable("Only an xlsx file has sheets.", "sheet")
    if plan.format == "parquet":
        from modelgate.sheets.parquet import ParquetTable

        return ParquetTable(file)
    return JsonLinesTable(file) if plan.format == "jsonl" else DelimitedTable(file, plan.format, wanted)
