"""Writes xlsx as a stream. A workbook is copied with the answers spliced in, so its formulas and styles stay."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from math import isfinite
from typing import IO, Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import to_excel

from modelgate.sheets.cells import as_text
from modelgate.sheets.plan import BadTable
from modelgate.sheets.table import MAX_COLUMNS, Added, Answered, Page, Table
from modelgate.sheets.workbook import MAX_ROWS, SheetRow, escaped, readable
from modelgate.sheets.xlsx import XlsxTable
from modelgate.sheets.xlsx_ranges import Ranges

MAX_CELL_UNITS = 32_767  # of UTF-16
EXACT_DIGITS = 15
# A sheet past 2 GB needs ZIP64, which must be chosen before it is written, and which some programs cannot open.
ZIP64_FROM_BYTES = 100_000_000
FIRST_TRUE_DAY = date(1900, 3, 1)  # Excel counts a 29 February 1900
# These hints of a sheet's and a row's width are optional, and the answers make them wrong.
SHEET_HINT = re.compile(rb"<(?:\w+:)?dimension\b[^<>]*(?:/>|></[^<>]*>)")
ROW_HINT = re.compile(rb' spans="[\d: ]*"(?=[^<>]*>)')
DATE_STYLES = {date: 1, datetime: 2, time: 3}

_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
SHEET_PATH = "xl/worksheets/sheet1.xml"
NEW_WORKBOOK = {
    "[Content_Types].xml": f'<Types xmlns="{_PACKAGE}/content-types">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>'
    f'<Override PartName="/xl/styles.xml" ContentType="{_TYPE}.styles+xml"/>'
    f'<Override PartName="/{SHEET_PATH}" ContentType="{_TYPE}.worksheet+xml"/></Types>',
    "_rels/.rels": f'<Relationships xmlns="{_PACKAGE}/relationships">'
    f'<Relationship Id="rId1" Type="{_OFFICE}/officeDocument" Target="xl/workbook.xml"/></Relationships>',
    "xl/_rels/workbook.xml.rels": f'<Relationships xmlns="{_PACKAGE}/relationships">'
    f'<Relationship Id="rId1" Type="{_OFFICE}/worksheet" Target="worksheets/sheet1.xml"/>'
    f'<Relationship Id="rId2" Type="{_OFFICE}/styles" Target="styles.xml"/></Relationships>',
    "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_OFFICE}">'
    '<sheets><sheet name="Answers" sheetId="1" r:id="rId1"/></sheets></workbook>',
    "xl/styles.xml": f'<styleSheet {_MAIN}><fonts><font><sz val="11"/><name val="Calibri"/></font></fonts>'
    '<fills><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>'
    "<borders><border/></borders><cellStyleXfs><xf/></cellStyleXfs>"
    '<cellXfs><xf/><xf numFmtId="14" applyNumberFormat="1"/>'
    '<xf numFmtId="22" applyNumberFormat="1"/><xf numFmtId="21" applyNumberFormat="1"/></cellXfs>'
    '<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
}


def fitting_part(text: str) -> str:
    """As much of it as a cell holds."""
    if len(text) * 2 <= MAX_CELL_UNITS:
        return text
    return text.encode("utf-16-le")[: MAX_CELL_UNITS * 2].decode("utf-16-le", "ignore")


def require_room(table: Table, page: Page, rows_before: int) -> None:
    """Refuses a table of another format that a sheet cannot hold."""
    if isinstance(table, XlsxTable):
        return
    advice = "Write the answers as CSV, Parquet or JSON Lines."
    if rows_before + len(page.numbers) >= MAX_ROWS:
        raise BadTable(f"An xlsx sheet holds at most {MAX_ROWS - 1:,} rows under its header. {advice}")
    for name, values in zip(table.header, table.columns(page), strict=True):
        for number, value in zip(page.numbers, values, strict=True):
            if type(value) not in (int, float) and fitting_part(text := as_text(value)) != text:
                limit = f"the {MAX_CELL_UNITS:,} characters of an xlsx cell"
                raise BadTable(f"Row {number} has more in {name!r} than {limit}. {advice}")


def write_xlsx(table: Table, added: Sequence[Added], answered: Answered, out: BinaryIO, input_bytes: int) -> None:
    """`input_bytes` is the size of the table's file and the results together."""
    is_huge = input_bytes > ZIP64_FROM_BYTES
    if len(table.header) + len(added) > MAX_COLUMNS:
        raise BadTable(f"An xlsx sheet holds at most {MAX_COLUMNS:,} columns. Write the answers as CSV.")
    with ZipFile(out, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        if isinstance(table, XlsxTable):
            _copy_workbook(table, added, answered, archive, is_huge)
        else:
            _new_workbook(table, added, answered, archive, is_huge)


def _new_workbook(table: Table, added: Sequence[Added], answered: Answered, archive: ZipFile, is_huge: bool) -> None:
    for path, content in NEW_WORKBOOK.items():
        archive.writestr(path, content)
    with archive.open(SHEET_PATH, "w", force_zip64=is_huge) as sheet:
        header = _cells([1], [[name] for name in (*table.header, *(column.name for column in added))], 0, "")
        sheet.write(f'<worksheet {_MAIN}><sheetData><row r="1">{header[0]}</row>'.encode())
        written = 0
        for page, answers in answered:
            require_room(table, page, written)
            numbers = range(written + 2, written + 2 + len(page.numbers))
            rows = _cells(numbers, [*table.columns(page), *_typed(added, answers)], 0, "")
            sheet.write("".join(f'<row r="{n}">{row}</row>' for n, row in zip(numbers, rows, strict=True)).encode())
            written += len(numbers)
        sheet.write(b"</sheetData></worksheet>")


def _copy_workbook(
    table: XlsxTable, added: Sequence[Added], answered: Answered, archive: ZipFile, is_huge: bool
) -> None:
    book = table.book
    with readable():
        ranges = Ranges(table, [column.name for column in added])
    for path in dict.fromkeys(book.archive.namelist()):
        is_table = path == book.sheets[table.sheet]
        with readable(), book.archive.open(path) as old, archive.open(path, "w", force_zip64=is_huge) as new:
            if is_table:
                splice = partial(_splice, table, old, new, ranges.columns_before)
                splice([table.header_row()], [[column.name] for column in added])
                for page, answers in answered:
                    splice(page.source, _typed(added, answers))
            new.writelines(ranges.widened(path, old))


def _splice(
    table: XlsxTable,
    old: IO[bytes],
    new: IO[bytes],
    skipped: int,
    rows: Sequence[SheetRow],
    columns: Sequence[Sequence[Any]],
) -> None:
    """Copies the sheet's XML up to the end of these rows. The new cells take the place of empty ones."""
    base = old.tell()
    xml, copied = old.read(rows[-1].tail_end - base), 0
    parts: list[bytes] = []
    cells = _cells([row.number for row in rows], columns, skipped, table.book.prefix)
    for row, more in zip(rows, cells, strict=True):
        parts += xml[copied : row.tail_start - base], more.encode()
        copied = row.tail_end - base
    joined = ROW_HINT.sub(b"", b"".join(parts))
    new.write(joined if base else SHEET_HINT.sub(b"", joined))


def _typed(added: Sequence[Added], answers: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
    """Costs as numbers, so that a sheet can add them up."""
    return [
        [cost and float(cost) for cost in values] if column.kind == "money" else values
        for column, values in zip(added, answers, strict=True)
    ]


def _cells(numbers: Sequence[int], columns: Sequence[Sequence[Any]], skipped: int, prefix: str) -> list[str]:
    """Each row's cells in XML, after `skipped` columns."""
    written = []
    for place, values in enumerate(columns, skipped + 1):
        opening = f'<c r="{get_column_letter(place)}'
        written.append([f'{opening}{number}"{_cell(value)}' for number, value in zip(numbers, values, strict=True)])
    rows = list(map("".join, zip(*written, strict=True)))
    return [re.sub("</?", rf"\g<0>{prefix}", row) for row in rows] if prefix else rows


def _cell(value: Any) -> str:
    """What follows a cell's address. A value that a sheet would round or shift goes as text."""
    if value is None or value == "":
        return "/>"
    if (kind := type(value)) is not str:
        if kind is bool:
            return f' t="b"><v>{value:d}</v></c>'
        if (kind is float and isfinite(value)) or (kind in (int, Decimal) and _is_short(Decimal(value))):
            return f"><v>{value}</v></c>"
        if kind in DATE_STYLES and _is_sheet_time(value):
            return f' s="{DATE_STYLES[kind]}"><v>{to_excel(value)}</v></c>'  # type: ignore[no-untyped-call]
    text = as_text(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")
    return f' t="inlineStr"><is><t xml:space="preserve">{escaped(text)}</t></is></c>'


def _is_short(number: Decimal) -> bool:
    return len(number.as_tuple().digits) <= EXACT_DIGITS and abs(number.adjusted()) < 300


def _is_sheet_time(value: Any) -> bool:
    is_in_range = isinstance(value, time) or value.toordinal() >= FIRST_TRUE_DAY.toordinal()
    return is_in_range and not getattr(value, "tzinfo", None) and not getattr(value, "microsecond", 0) % 1000
