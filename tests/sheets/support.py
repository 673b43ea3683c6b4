"""Tables saved and read by other libraries than the gateway's own, and a model that repeats its prompt."""

import csv
import io
import json
import tempfile
from contextlib import closing, contextmanager

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl.utils.escape import unescape

from modelgate.sheets.answers import Answers
from modelgate.sheets.plan import Plan
from modelgate.sheets.questions import Questions

FORMATS = ("csv", "tsv", "jsonl", "parquet", "xlsx")


def saved(records, form):
    out, rows = io.BytesIO(), [list(records[0]), *(list(record.values()) for record in records)]
    if form == "jsonl":
        return "".join(json.dumps(record) + "\n" for record in records).encode()
    if form == "xlsx":
        return workbook(Sheet=rows)
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), out)
        return out.getvalue()
    text = io.StringIO()
    csv.writer(text, delimiter="\t" if form == "tsv" else ",").writerows(rows)
    return text.getvalue().encode()


def workbook(change=lambda book: None, **sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(out)
    return out.getvalue()


def loaded(content, form):
    if form == "jsonl":
        return [json.loads(line) for line in content.splitlines()]
    if form == "parquet":
        return pq.read_table(io.BytesIO(content)).to_pylist()
    if form == "xlsx":
        rows = openpyxl.load_workbook(io.BytesIO(content)).active.values
        header, *rows = ([unescape(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        return [dict(zip(header, row, strict=True)) for row in rows]
    return list(csv.DictReader(io.StringIO(content.decode(), newline=""), delimiter="\t" if form == "tsv" else ","))


@contextmanager
def opened(content, form, prompt, **options):
    with tempfile.TemporaryFile() as file:
        file.write(content)
        with closing(Questions(file, Plan(form, prompt, **options))) as questions:
            yield questions


def items_of(questions, answers_as=None):
    manifest = io.BytesIO()
    questions.write_manifest(manifest, "chat.completions", answers_as)
    return [json.loads(line) for line in manifest.getvalue().splitlines() if line]


def prompts(content, form="csv", prompt="{{ text }}", **options):
    with opened(content, form, prompt, **options) as questions:
        return [item["request"]["messages"][-1]["content"] for item in items_of(questions)]


def answered(content, form="csv", out=None, prompt="{{ text }}", model=lambda text: text, finish="stop", **options):
    """The results come in reverse order."""

    def result(item):
        message = {"content": model(item["request"]["messages"][-1]["content"])}
        response = {"choices": [{"message": message, "finish_reason": finish}]}
        ended = {"status": "completed", "response": response, "error": None, "cost": "0.0000000001"}
        return json.dumps({"custom_id": item["custom_id"], **ended}).encode() + b"\n"

    written = io.BytesIO()
    with opened(content, form, prompt, **options) as questions:
        results = io.BytesIO(b"".join(map(result, reversed(items_of(questions, out)))))
        Answers(questions, "chat.completions").write(results, written, out or form)
    return written.getvalue()


def column(records, name):
    return [record[name] for record in records]
