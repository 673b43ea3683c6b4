"""Tables as people save them, and the prompts that their rows give."""

import io
import re
from datetime import date, datetime
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from modelgate.sheets.plan import BadTable
from modelgate.sheets.xlsx_out import NEW_WORKBOOK, SHEET_PATH
from tests.sheets.support import FORMATS, answered, loaded, opened, prompts, saved, workbook

CLEAN = 'zip,text\n00501,"Hello, you"\n10001,"Zwei; drei\nvier"\n'
PEOPLE = [{"First Name": "Ada", "Age": 36, "items": "pen"}, {"First Name": "Bo", "Age": 7, "items": "ink"}]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        'zip;text\r\n00501;Hello, you\r\n10001;"Zwei; drei\nvier"',
        'sep=|\nzip|text\n00501|Hello, you\n10001|"Zwei; drei\nvier"\n',
        'zip\ttext\r00501\tHello, you\r10001\t"Zwei; drei\nvier"\r',
        '\n\nzip,text\n\n00501,"Hello, you"\n,\n  \n10001,"Zwei; drei\nvier"\n,,,\n',
        "Reviews\n" + CLEAN,
        "Text,\nExported,2027-01-02\n,\n" + CLEAN,
        'zip,text,,\n00501,"Hello, you",\n10001,"Zwei; drei\nvier"\n',
        'zip, text\n00501, "Hello, you"\n10001, "Zwei; drei\nvier"\n',
    ],
)
def test_a_table_as_people_save_it_gives_the_same_result_as_a_clean_one(text):
    assert prompts(text.encode()) == ["Hello, you", "Zwei; drei\nvier"]
    assert answered(text.encode()) == answered(CLEAN.encode())


@pytest.mark.parametrize(
    ("form", "content", "expected"),
    [
        ("csv", b"text\na; b\nc, d; e\n", ["a; b", "c, d; e"]),
        ("csv", b"My list\n\ntext\na\n", ["a"]),
        ("csv", b"text,more\na\nb,c\n", ["a", "b"]),
        ("csv", b'text\n"' + b"long\n" * 50_000 + b'"\n', ["long\n" * 50_000]),
        ("tsv", b'id\ttext\n1\t"Hi" she said\n2\t"open\n', ['"Hi" she said', '"open']),
        ("tsv", b'id\ttext\n1\t"a\nb"\n', ["a\nb"]),
        ("tsv", b'text\n"a\nb"\n', ["a\nb"]),
        ("jsonl", b'\xef\xbb\xbf{"other": 1}\r\n\r\n{"text": "a\xe2\x80\xa8b"}', ["a\u2028b"]),
    ],
    ids=range(8),
)
def test_odd_but_clear_tables_are_read(form, content, expected):
    assert prompts(content, form) == expected


@pytest.mark.parametrize(
    ("form", "content", "message"),
    [
        ("csv", b"id,text\n1,a\n2,b,c\n", "Row 3 has a value in column 3"),
        ("csv", b'id,text\n1,a\n2,"b\n3,c\n', "Row 3 cannot be read"),
        ("csv", "text\ngröße\n".encode("cp1252"), "UTF-8"),
        ("csv", "text\na\n".encode("utf-16"), "UTF-8"),
        ("csv", b"text,text\na,b\n", "column 1 ('text') and column 2 ('text')"),
        ("csv", b"Text,TEXT\na,b\n", "column 1 ('Text') and column 2 ('TEXT')"),
        ("csv", b"id,kind\n1,text\n2,image\n", "'text', which is no column. The columns are 'id', 'kind'."),
        ("tsv", b'id\ttext\n1\t"open\n2\tb\n3\tis 5"\n', "2 rows if its quotes enclose cells of several lines, and 4"),
        ("tsv", b'id\ttext\n1\t"def f():\n\treturn 1"\n', "Save it as CSV"),
        ("csv", b"", "empty"),
        ("csv", b"id,text\n", "no rows"),
        ("jsonl", b'{"text": "a"}\n{"text": \n', "Line 2 is not a JSON object"),
        ("jsonl", b'[{"text": "a"}]', "no array"),
        ("jsonl", b'{"text": 1e9999999999999999999999}', "Line 1 has a number"),
        ("xlsx", b"text\na\n", "cannot be read as xlsx"),
        ("parquet", b"text\na\n", "cannot be read as Parquet"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_with_its_cause(form, content, message):
    with pytest.raises(BadTable, match=re.escape(message)):
        prompts(content, form)


def test_rows_with_gaps_such_as_a_line_of_totals_are_pointed_out():
    with opened(b"id,text,amount\n1,a,0\nTotal,,2\n", "csv", "{{ text }}: {{ amount }}") as questions:
        notes = questions.write_manifest(io.BytesIO(), "chat.completions")
    assert notes == ["The prompt meets an empty cell in 1 of 2 rows, first in row 3."]


def test_repeated_and_empty_names_stay_and_are_numbered_where_they_must_be_unique():
    content = b",note,note,text\n0,a,b,c\n"
    assert answered(content).startswith(b",note,note,text,answer,")
    assert list(loaded(answered(content, out="jsonl"), "jsonl")[0])[:4] == ["column_1", "note", "note_2", "text"]


@pytest.mark.parametrize("form", FORMATS)
def test_the_same_values_give_the_same_prompt_in_every_format(form):
    rows = [{"n": 3.0, "day": date(2027, 1, 2), "at": datetime.fromisoformat("2027-01-02 03:04:05"), "gap": None}]
    rows.append({**rows[0], "n": 0.1})
    if form in ("csv", "tsv", "jsonl"):
        rows = [{**row, "day": "2027-01-02", "at": "2027-01-02 03:04:05"} for row in rows]
        rows[0]["n"] = 3.0 if form == "jsonl" else 3
    expected = [f"{n}|2027-01-02|2027-01-02 03:04:05|" for n in ("3", "0.1")]
    for prompt in "{{ n }}|{{ day }}|{{ at }}|{{ gap }}", "{{ [n, day, at, gap] | join('|') }}":
        assert prompts(saved(rows, form), form, prompt) == expected


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("{{ first_name }} is {{ age }}", "Ada is 36"),
        ("{{ row['first name'] }}: {{ row.items | upper }}", "Ada: PEN"),
        ("{% if age | int > 18 %}adult{% else %}child{% endif %}", "adult"),
        ("{% for _ in range(2) %}{{ items }}{% endfor %}", "penpen"),
        ("{{ row }}", '{"First Name":"Ada","Age":"36","items":"pen"}'),
    ],
)
def test_a_template_reaches_every_column(prompt, expected):
    assert prompts(saved(PEOPLE, "csv"), prompt=prompt)[0] == expected


def test_a_template_reaches_into_lists_and_objects_and_never_runs_a_value():
    content = saved([{"user": {"tags": ["a", "{{ 7 * 7 }}"]}}], "jsonl")
    assert prompts(content, "jsonl", "{{ user.tags[1] }} {{ user.tags }}") == ['{{ 7 * 7 }} ["a","{{ 7 * 7 }}"]']


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("{% if age == 'x' %}{{ row['city'] }}{% endif %}", "The columns are 'First Name', 'Age', 'items'."),
        ("{{ range }}", "'range', which is no column"),
        ("{{ First Name }}", "row['first name']"),
        ("{age}", "names no column"),
        ("{{ age.__class__ }}", "unsafe"),
        ("{{ 1 // (age | int - 7) }}", "fails on row 3"),
    ],
)
def test_a_bad_template_is_refused(prompt, message):
    with pytest.raises(BadTable, match=re.escape(message)):
        prompts(saved(PEOPLE, "csv"), prompt=prompt)


def test_the_sheet_with_the_columns_is_read_unless_one_is_named():
    content = workbook(Notes=[["Read me"]], May=[["Title"], [], ["id", "text"], [1, "a"]], June=[["text"], ["b"]])
    assert prompts(content, "xlsx") == ["a"]
    assert prompts(content, "xlsx", sheet="june") == ["b"]
    with pytest.raises(BadTable, match="The sheets are 'Notes', 'May', 'June'"):
        prompts(content, "xlsx", sheet="July")


def formatted(number, code):
    return workbook(lambda book: setattr(book.active["A2"], "number_format", code), Sheet=[["text"], [number]])


@pytest.mark.parametrize(
    ("number", "code", "shown"),
    [
        (501, "00000", "00501"),
        (123456, "00000;@", "123456"),
        (5011234, r"00000\-0000", "00501-1234"),
        (12345678, '000"-"00"-"0000', "012-34-5678"),
        (-5, "000-0000", "-000-0005"),
        (5, "0.00", "5"),
    ],
)
def test_a_number_shown_with_leading_zeros_keeps_them(number, code, shown):
    assert prompts(formatted(number, code), "xlsx") == [shown]


@pytest.mark.parametrize(
    ("style", "number", "text"), [(31, 46389, "2027-01-02"), (57, 46389, "2027-01-02"), (32, 0.5, "12:00:00")]
)
def test_dates_saved_by_an_east_asian_excel_are_dates(style, number, text):
    out = io.BytesIO()
    with ZipFile(io.BytesIO(formatted(number, "mm-dd-yy"))) as old, ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'numFmtId="14"', b'numFmtId="%d"' % style))
    assert prompts(out.getvalue(), "xlsx") == [text]


def with_sheet_xml(change):
    out = io.BytesIO()
    with ZipFile(io.BytesIO(workbook(Sheet=[["text"], ["=1+2"]]))) as old, ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "worksheets/" in name else old.read(name))
    return out.getvalue()


def test_a_formula_gives_its_saved_value_and_is_refused_without_one():
    assert prompts(with_sheet_xml(lambda xml: re.sub(rb"<v ?/>|<v></v>", b"<v>3.0</v>", xml)), "xlsx") == ["3"]
    with pytest.raises(BadTable, match="Row 2 has a formula in 'text'"):
        prompts(with_sheet_xml(lambda xml: xml), "xlsx")


def test_a_sheet_with_prefixed_tags_rich_text_and_no_addresses_is_read_and_answered():
    xml = """<x:worksheet xmlns:x="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><x:sheetData>
    <x:row><x:c t="inlineStr"><x:is><x:t>text</x:t></x:is></x:c></x:row>
    <x:row><x:c t="inlineStr"><x:is><x:r><x:t>東</x:t></x:r><x:r><x:t>京</x:t></x:r>
    <x:rPh sb="0" eb="2"><x:t>とうきょう</x:t></x:rPh></x:is></x:c><x:c/></x:row></x:sheetData></x:worksheet>"""
    (row,) = loaded(answered(with_sheet_xml(lambda _: xml.encode()), "xlsx"), "xlsx")
    assert (row["text"], row["answer"]) == ("東京", "東京")


def test_shared_strings_as_excel_saves_them_are_read_in_any_order():
    strings = """<sst xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">
    <si><r><t>東</t></r><r><t>京</t></r><rPh sb="0" eb="2"><t>とうきょう</t></rPh></si><si><t>text</t></si>
    <si><t xml:space="preserve"> a_x000D_\n_x005F_x0041_ &amp;</t></si></sst>"""
    rows = "".join(f'<row spans="1:1"><c t="s"><v>{index}</v></c></row>' for index in (1, 2, 0, 2))
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/sharedStrings"
    parts = {**NEW_WORKBOOK, "xl/s.xml": strings, SHEET_PATH: f"<worksheet><sheetData>{rows}</sheetData></worksheet>"}
    relations = "xl/_rels/workbook.xml.rels"
    parts[relations] = parts[relations].replace("</", f'<Relationship Id="s" Type="{kind}" Target="s.xml"/></')
    out = io.BytesIO()
    with ZipFile(out, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    expected = [" a\r\n_x0041_ &", "東京", " a\r\n_x0041_ &"]
    assert prompts(out.getvalue(), "xlsx") == expected
    assert prompts(answered(out.getvalue(), "xlsx"), "xlsx", "{{ answer }}") == expected


def test_parquet_types_that_python_lacks_are_read_exactly_and_kept():
    table, out = pa.table({"f": pa.array([0.1], pa.float32()), "t": pa.array([1], pa.timestamp("ns"))}), io.BytesIO()
    pq.write_table(table, out)
    written = pq.read_table(io.BytesIO(answered(out.getvalue(), "parquet", prompt="{{ f }} {{ t }}")))
    assert written["answer"].to_pylist() == ["0.1 1970-01-01 00:00:00.000000001"]
    assert written.select(["f", "t"]).equals(table)


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    monkeypatch.setattr("modelgate.sheets.plan.find_spec", lambda name: None)
    with pytest.raises(BadTable, match=re.escape("needs pyarrow. Install Model Gate with its extra `tables`")):
        prompts(b"", "parquet")


@pytest.mark.parametrize("missing", [None, {}, "text"])
@pytest.mark.parametrize("key", ["title", "items"])
def test_a_missing_key_never_gives_the_python_method_of_its_name(missing, key):
    content = saved([{"book": {key: "a"}}, {"book": missing}], "jsonl")
    for lookup in f"book.{key}", f"book['{key}']", f"book.{key} | upper", f"[book] | map(attribute='{key}') | join":
        with pytest.raises(BadTable, match=f"fails on row 2.*{key}"):
            prompts(content, "jsonl", "{{ " + lookup + " }}")
    assert prompts(content, "jsonl", "{{ book." + key + " | default('none') }}") == ["a", "none"]


def test_methods_can_be_called_and_a_filtered_list_is_printed_as_a_list():
    content = saved([{"order": {"items": ["a", "b"], "title": "x"}}], "jsonl")
    assert prompts(content, "jsonl", "{{ order.items | map('upper') }} {{ order.title.title() }}") == ['["A","B"] X']
    loop = "{% for key, _ in order.items() %}{{ loop.index }}{{ key }}{% endfor %}"
    assert prompts(content, "jsonl", loop) == ["1items2title"]
