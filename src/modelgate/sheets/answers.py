"""Writes a table again, with each row's answer beside it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, BinaryIO

from modelgate.sheets.cells import as_text, as_texts
from modelgate.sheets.delimited import write_delimited
from modelgate.sheets.json_lines import write_json_lines
from modelgate.sheets.outcomes import Outcome, Outcomes
from modelgate.sheets.plan import Format
from modelgate.sheets.questions import Questions, is_empty
from modelgate.sheets.schema import Misfit
from modelgate.sheets.table import Added, Answered, Page, free_name

SKIPPED = Outcome(None, "skipped", "This row's prompt is empty, so nothing was sent.", None)
REMOVED = Outcome(None, "skipped", "This row's item was removed from the draft.", None)
PENDING = Outcome(None, "pending", None, None)
TOO_LONG = "An xlsx cell holds only the start of this answer. Get the table as CSV for all of it, at no cost."
ERROR = Outcome._fields.index("error")


class Answers:
    def __init__(self, questions: Questions, endpoint: str) -> None:
        self._questions = questions
        self._schema = questions.schema
        answer = Added("answer", "vector" if endpoint == "embeddings" else "string")
        usual = [answer, Added("status", "string"), Added("error", "string"), Added("cost", "money")]
        usual += self._schema.fields if self._schema else []
        taken = {name.strip().casefold() for name in questions.table.keys}
        self._added = [Added(free_name(column.name, taken), column.kind) for column in usual]
        self.notes = [
            f"The name {old.name!r} is taken, so that column of the results is {new.name!r}."
            for old, new in zip(usual, self._added, strict=True)
            if old != new
        ]
        self.statuses: Counter[str] = Counter()
        self.remarks = 0  # rows that completed, yet have something in their error column

    def write(self, results: BinaryIO, out: BinaryIO, form: Format, has_ended: bool = True) -> None:
        """`results` is the job's JSON Lines, in any order."""
        table, added = self._questions.table, self._added
        with closing(Outcomes(results)) as outcomes:
            answered = self._answered(outcomes, REMOVED if has_ended else PENDING, form)
            if form == "parquet":
                from modelgate.sheets.parquet import write_parquet

                is_all_text = self._questions.plan.format in ("csv", "tsv")
                write_parquet(table, self._questions.pages(), added, answered, out, is_all_text)
            elif form == "xlsx":
                from modelgate.sheets.xlsx_out import write_xlsx

                write_xlsx(table, added, answered, out, self._questions.file_bytes + results.tell())
            elif form == "jsonl":
                write_json_lines(table, added, answered, out)
            else:
                write_delimited(table, added, answered, out, "\t" if form == "tsv" else ",")
        out.flush()

    def _answered(self, outcomes: Outcomes, absent: Outcome, form: Format) -> Answered:
        for page in self._questions.pages():
            rows: list[Sequence[Any]] = list(self._outcomes_of(page, outcomes, absent))
            if self._schema:
                rows = [self._with_fields(Outcome(*row)) for row in rows]
            columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
            if form == "xlsx":
                columns = _within_cell_limit(columns)
            statuses, errors = columns[1 : ERROR + 1]
            self.statuses.update(statuses)
            self.remarks += sum(
                1 for status, error in zip(statuses, errors, strict=True) if error and status == "completed"
            )
            yield page, columns

    def _outcomes_of(self, page: Page, outcomes: Outcomes, absent: Outcome) -> Iterator[Outcome]:
        found = outcomes.of(self._questions.ids(page))
        # An unsent row may share its id with another, as only the gateway checks ids for repeats.
        if None in found or self._questions.plan.id_column:
            prompts = self._questions.prompt.render(page)
            return (SKIPPED if is_empty(text) else own or absent for own, text in zip(found, prompts, strict=True))
        return filter(None, found)

    def _with_fields(self, outcome: Outcome) -> Sequence[Any]:
        assert self._schema
        if outcome.status == "completed":
            try:
                if outcome.error:
                    raise Misfit(outcome.error)
                return *outcome, *self._schema.values(outcome.answer)
            except Misfit as misfit:
                outcome = outcome._replace(status="invalid", error=str(misfit))
        return *outcome, *[None] * len(self._schema.fields)


def _within_cell_limit(columns: list[Sequence[Any]]) -> list[Sequence[Any]]:
    from modelgate.sheets.xlsx_out import MAX_CELL_UNITS, fitting_part

    if max(max(map(len, as_texts(values))) for values in columns) * 2 <= MAX_CELL_UNITS:
        return columns
    cut = [list(values) for values in columns]
    for values in cut:
        for index, value in enumerate(values):
            if isinstance(value, str | list | dict) and (part := fitting_part(text := as_text(value))) != text:
                values[index] = part
                if TOO_LONG not in (error := cut[ERROR][index] or ""):
                    cut[ERROR][index] = fitting_part(f"{TOO_LONG} {error}".strip())
    return list(cut)
