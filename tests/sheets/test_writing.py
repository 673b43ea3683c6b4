"""The table that comes back: the user's values as they were, and the answers as text."""

import io
import json
from datetime import date, datetime
from decimal import Decimal
from zipfile import ZipFile

import openpyxl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from openpyxl.styles import Font
from openpyxl.worksheet.table import Table

from modelgate.exports import as_cell
from modelgate.sheets.plan import BadTable
from tests.sheets.support import FORMATS, answered, column, loaded, prompts, saved, workbook

QUICK = settings(derandomize=True, max_examples=25, deadline=None)
AWKWARD = ["00501", "=1+1", "-5", " a ", "a\r\nb", "\r", '"', "_x0041_", "_x0041\0", "\0\x1b", "<&>", "😀", "1e5"]
TEXT = st.text() | st.sampled_from(AWKWARD)
NUMBERS = st.integers(-(10**25), 10**25) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.none() | st.booleans() | NUMBERS | TEXT | st.lists(NUMBERS, max_size=2)
SCHEMA = {
    "type": "object",
    "properties": {"text": {"enum": ["a", "=b"]}, "stars": {"type": "integer"}, "tags": {"type": "array"}},
    "required": ["text", "stars"],
}


def with_ids(values):
    return [{"id": str(number), "value": value} for number, value in enumerate(values)]


@pytest.mark.parametrize("out", FORMATS)
@QUICK
@given(st.lists(TEXT, min_size=1, max_size=5))
def test_any_text_comes_back_untouched(out, texts):
    written = answered(saved(with_ids(texts), "csv"), out=out, prompt="{{ id }}")
    assert [value or "" for value in column(loaded(written, out), "value")] == texts


@pytest.mark.parametrize("out", FORMATS)
@QUICK
@given(st.lists(VALUES, min_size=1, max_size=5))
def test_any_values_give_the_same_prompts_after_a_round_trip(out, values):
    assume(out not in ("csv", "tsv") or not any(type(value) is str and as_cell(value) != value for value in values))
    content = saved(with_ids(values), "jsonl")
    written = answered(content, "jsonl", out, "{{ id }}")
    assert prompts(written, out, "<{{ value }}>") == prompts(content, "jsonl", "<{{ value }}>")


@pytest.mark.parametrize("form", ["jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize("out", ["jsonl", "parquet", "xlsx"])
def test_types_are_kept_between_the_formats_that_have_them(form, out):
    rows = [{"text": "00501", "n": 3, "x": 0.5, "ok": True}, {"text": "7", "n": None, "x": 2.5, "ok": False}]
    found = loaded(answered(saved(rows, form), form, out), out)
    assert repr([{name: row[name] for name in rows[0]} for row in found]) == repr(rows)
    assert Decimal(str(found[0]["cost"])) == Decimal("0.0000000001")


def test_dates_stay_dates_and_a_column_of_mixed_types_becomes_text_in_parquet():
    noon = datetime.fromisoformat("2027-01-02 12:00")
    rows = [{"text": 1, "day": date(2027, 1, 2), "at": noon.date()}] * 600 + [{"text": "x", "day": None, "at": noon}]
    parquet = answered(saved(rows, "xlsx"), "xlsx", "parquet")
    first, *_, last = loaded(parquet, "parquet")
    assert (first["text"], first["day"], first["at"], last["at"]) == ("1", noon.date(), noon.replace(hour=0), noon)
    assert loaded(answered(parquet, "parquet", "xlsx"), "xlsx")[-1]["at"] == noon


def test_json_lines_keep_their_own_spelling():
    line = b'{"text": "a", "price": 1.10, "long": 0.12345678901234567890123'
    assert answered(line + b"}\n", "jsonl").startswith(line + b',"answer":"a",')
    assert loaded(answered(line + b"}\n", "jsonl", "csv"), "csv")[0]["long"] == "0.12345678901234567890123"


def test_a_workbook_keeps_its_formulas_styles_title_and_other_sheets():
    def style(book):
        book["Data"]["A3"].font = book["Data"]["D4"].font = Font(bold=True)

    rows = [["Title"], [], ["text", "twice"], ["a", "=A4&A4"], [], ["b", "=Other!A1"]]
    content = workbook(style, Data=rows, Other=[[42]])
    book = openpyxl.load_workbook(io.BytesIO(answered(content, "xlsx")), read_only=True)
    assert [list(row[:4]) for row in book["Data"].values] == [
        *rows[:2],
        ["text", "twice", "answer", "status"],
        ["a", "=A4&A4", "a", "completed"],
        [],
        ["b", "=Other!A1", "b", "completed"],
    ]
    assert book["Data"]["A3"].font.bold and book["Other"]["A1"].value == 42


@pytest.mark.parametrize("form", FORMATS)
def test_a_name_that_the_input_uses_is_never_overwritten(form):
    rows = [{"text": "a", "Answer": "mine", "answer_2": "too", "cost": "9"}]
    (row,) = loaded(answered(saved(rows, form), form), form)
    assert list(row) == [*rows[0], "answer_3", "status", "error", "cost_2"]
    assert row.items() >= {**rows[0], "answer_3": "a"}.items()


def test_an_answer_never_becomes_a_formula_and_the_users_cells_are_left_alone():
    texts = ["=1+1", "@a", "- point", "-5", "a\x1b\0b"]
    content = saved([{"text": text} for text in texts], "csv")
    rows = loaded(answered(content), "csv")
    assert column(rows, "text") == texts
    assert column(rows, "answer") == ["'=1+1", "'@a", "'- point", "-5", "a\x1b\0b"]
    xlsx = answered(content, out="xlsx")
    assert column(loaded(xlsx, "xlsx"), "answer") == texts
    assert {cell.data_type for cell in openpyxl.load_workbook(io.BytesIO(xlsx)).active["B"]} == {"s"}


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_text_of_another_format_does_not_become_a_formula_in_a_csv(form):
    rows = [{"text": "=1+1", "=name": -5}, {"text": "-5", "=name": 2}]
    written = loaded(answered(saved(rows, form), form, "csv"), "csv")
    assert (column(written, "text"), column(written, "'=name")) == (["'=1+1", "-5"], ["-5", "2"])


def test_an_answer_too_long_for_a_cell_is_marked_and_such_an_input_is_refused_up_front():
    (row,) = loaded(answered(b"text\na\n", out="xlsx", model=lambda _: "😀" * 20_000), "xlsx")
    assert row["answer"] == "😀" * 16_383 and "only the start" in row["error"]
    with pytest.raises(BadTable, match="Row 2 has more in 'text' than the 32,767 characters"):
        answered(b"text\n" + b"a" * 40_000, out="xlsx", model=pytest.fail)


@pytest.mark.parametrize("out", FORMATS)
def test_each_field_of_a_schema_is_a_column_and_misfits_are_marked(out):
    good = json.dumps({"text": "a", "stars": 4, "tags": ["x"]})
    answers = [good, f"```json\n{good}\n```", '{"text": "c", "stars": 4}', "Sure!"]
    rows = loaded(answered(saved([{"text": text} for text in answers], "csv"), out=out, schema=SCHEMA), out)
    assert column(rows, "answer") == answers
    assert column(rows, "status") == ["completed", "completed", "invalid", "invalid"]
    assert (rows[1]["text_2"], rows[1]["stars"]) == ("a", "4" if out in ("csv", "tsv") else 4)
    assert rows[0]["tags"] == (["x"] if out == "jsonl" else '["x"]')
    assert "does not fit the schema: text:" in rows[2]["error"] and not rows[2]["stars"]


def test_an_answer_that_was_cut_off_says_so():
    for schema, status in (None, "completed"), (SCHEMA, "invalid"):
        (row,) = loaded(answered(b"text\na\n", finish="length", schema=schema), "csv")
        assert row["status"] == status and "cut off" in row["error"]


@pytest.mark.parametrize(
    "schema", [{"type": "text"}, {"type": "array"}, {**SCHEMA, "properties": {"a": {"$ref": "#/nowhere"}}}]
)
def test_a_schema_that_cannot_give_columns_is_refused(schema):
    with pytest.raises(BadTable, match="The schema"):
        prompts(b"text\na\n", schema=schema)


@pytest.mark.parametrize("form", FORMATS)
def test_a_limit_takes_the_first_rows_and_an_empty_prompt_is_skipped(form):
    rows = [{"id": str(number), "text": "" if number == 1 else f"t{number}"} for number in range(700)]
    found = loaded(answered(saved(rows, form), form, limit=600, id_column="ID"), form)
    assert column(found, "answer")[2:600] == column(rows, "text")[2:600]
    assert column(found, "status")[:3] == ["completed", "skipped", "completed"]
    assert column(found, "status")[600:] == ([None] * 100 if form == "xlsx" else [])


@pytest.mark.parametrize(
    "values",
    [
        [{"a": 1.5}, {"a": True}],
        [[0.5], [2**53 + 1]],
        [{f"key {number}": 1} for number in range(1100)],
        [json.loads("[" * 60 + "1" + "]" * 60)],
    ],
    ids=["true among floats", "a long integer among floats", "keys that differ in each row", "deep lists"],
)
def test_nested_values_that_no_parquet_type_suits_become_json_text(values):
    written = answered(saved(with_ids(values), "jsonl"), "jsonl", "parquet", "{{ id }}")
    assert json.dumps(list(map(json.loads, column(loaded(written, "parquet"), "value")))) == json.dumps(values)


def test_regular_lists_and_objects_keep_their_shape_in_parquet():
    values = [{"id": 2**60, "scores": [0.5, 1], "ok": True}, None]
    written = answered(saved(with_ids(values), "jsonl"), "jsonl", "parquet", "{{ id }}")
    assert column(loaded(written, "parquet"), "value") == values


def test_a_bad_row_far_past_the_limit_does_not_withhold_answers_that_were_paid_for():
    content = workbook(Sheet=[["text"], *[[1]] * 600, ["a", "stray"]])
    assert column(loaded(answered(content, "xlsx", "parquet", limit=2), "parquet"), "text") == [1, 1]


def test_a_filter_takes_in_the_answers_so_that_sorting_keeps_them_beside_their_rows():
    def filter_both(book):
        book["Other"].auto_filter.ref = "A1:B2"
        book["Data"].auto_filter.ref = "A2:B4"

    content = workbook(filter_both, Other=[["x", "y"], [1, 2]], Data=[["Title"], ["id", "text"], [1, "a"], [2, "b"]])
    written = io.BytesIO(answered(content, "xlsx", limit=1))
    assert [sheet.auto_filter.ref for sheet in openpyxl.load_workbook(written)] == ["A1:B2", "A2:F4"]
    names = ZipFile(written).read("xl/workbook.xml")
    assert b"'Other'!$A$1:$B$2<" in names and b"'Data'!$A$2:$F$4<" in names


@pytest.mark.parametrize(("kind", "area"), [(None, "A1:G2"), ("queryTable", "A1:B2")])
def test_an_excel_table_gains_the_answers_as_columns_unless_a_query_fills_it(kind, area):
    own = Table(displayName="Reviews", ref="A1:B2", tableType=kind)
    content = workbook(lambda book: book.active.add_table(own), Sheet=[["id", "text"], [1, "a"]])
    schema = {"type": "object", "properties": {'"R&D" <é>': {"type": "string"}}}
    sheet = openpyxl.load_workbook(io.BytesIO(answered(content, "xlsx", schema=schema))).active
    table = sheet.tables["Reviews"]
    assert table.ref == table.autoFilter.ref == area
    assert [(each.id, each.name) for each in table.tableColumns] == [
        (cell.column, cell.value) for cell in sheet[area][0]
    ]


def test_answers_are_never_put_under_a_merged_cell():
    def merge(book):
        for cells in "A1:H1", "B2:C2", "B3:D3", "A4:XFD4":
            book.active.merged_cells.add(cells)

    content = workbook(merge, Sheet=[["Title"], ["id", "text"], [1, "a"]])
    sheet = openpyxl.load_workbook(io.BytesIO(answered(content, "xlsx")), read_only=True).active
    assert [row[:5] for row in sheet.values][1:] == [("id", "text", None, None, "answer"), (1, "a", None, None, "a")]


def test_a_nested_number_with_more_digits_than_a_float_keeps_them_in_parquet():
    content = b'{"text": "a", "v": [0.5]}\n' * 500 + b'{"text": "a", "v": [0.12345678901234567890123]}'
    assert loaded(answered(content, "jsonl", "parquet"), "parquet")[-1]["v"] == "[0.12345678901234567890123]"
