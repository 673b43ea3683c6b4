"""Reads an xlsx workbook's cells as a stream.

openpyxl would keep every shared string and a stub of every row in memory, and takes longer for a row than the whole
gateway does. It is used for what it knows of dates and number formats.
"""

import posixpath
import re
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, time
from functools import partial
from typing import Any, BinaryIO, NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from modelgate.sheets.cells import Formula
from modelgate.sheets.plan import BadTable

MAX_ROWS = 1_048_576
PIECE_BYTES = 1 << 16
ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
# XML has no place for most control characters. A workbook writes them as _x001B_, and so must escape that form too.
NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
SPAN = struct.Struct("QQ")
# A workbook names these dates and times by number alone, and openpyxl does not know them.
EAST_ASIAN_FORMATS = dict.fromkeys((*range(27, 37), *range(50, 59)), "yyyy-mm-dd")


class SheetRow(NamedTuple):
    number: int
    cells: list[Any]
    # In the sheet's XML: the bytes from its first cell past the table's width up to its closing tag.
    tail_start: int
    tail_end: int


@contextmanager
def readable() -> Iterator[None]:
    try:
        yield
    except (
        BadZipFile,
        zlib.error,
        expat.ExpatError,
        SyntaxError,
        LookupError,
        ValueError,
        EOFError,
        RuntimeError,
        struct.error,
    ) as error:
        advice = "Save it again as an Excel workbook, with no password."
        raise BadTable(f"The table cannot be read as xlsx ({str(error)[:200]}). {advice}") from None


class Workbook:
    def __init__(self, file: BinaryIO) -> None:
        self._texts, self._spans = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        self.prefix = ""  # of the tags in the part that was read last
        with readable():
            self.archive = ZipFile(file)
            self.main = main = dict(self.parts("").values())["officeDocument"]
            parts, book = self.parts(main), self._tree(main)
            sheets = [(sheet, parts[_relation(sheet)]) for sheet in book.iterfind(".//{*}sheet")]
            self.sheets = {sheet.attrib["name"]: path for sheet, (kind, path) in sheets if kind == "worksheet"}
            self.names = [sheet.attrib["name"] for sheet, _ in sheets]  # with the charts
            self.hidden = {sheet.attrib["name"] for sheet, _ in sheets if sheet.get("state", "visible") != "visible"}
            is_1904 = any(node.get("date1904") in ("1", "true") for node in book.iterfind("{*}workbookPr"))
            paths = dict(parts.values())
            self._styles = self._read_styles(paths["styles"], is_1904) if "styles" in paths else {}
            if "sharedStrings" in paths:
                self._spool_strings(paths["sharedStrings"])

    def close(self) -> None:
        self._texts.close()
        self._spans.close()

    def parts(self, owner: str) -> dict[str, tuple[str, str]]:
        """The kind and path of each part that another points to, by the id of that relation."""
        folder, name = posixpath.split(owner)
        relations = posixpath.join(folder, "_rels", f"{name}.rels")
        if relations not in self.archive.namelist():
            return {}
        return {
            node.attrib["Id"]: (
                posixpath.basename(node.attrib["Type"]),
                posixpath.normpath(posixpath.join(folder, node.attrib["Target"])).lstrip("/"),
            )
            for node in self._tree(relations)
        }

    def rows(self, sheet: str, width: int = 0) -> Iterator[SheetRow]:
        done: list[SheetRow] = []
        cells: list[Any] = []
        texts: list[str] = []
        cell: dict[str, str] = {}
        formula: str | None = None
        value: str | None = None
        number = tail_start = 0
        is_phonetic = False

        def start(tag: str, attributes: dict[str, str]) -> None:
            nonlocal cell, cells, number, tail_start, value, formula, is_phonetic
            texts.clear()
            if tag == "c":
                cell, value, formula = attributes, None, None
                if place := attributes.get("r"):
                    cells += [None] * (column_index_from_string(place.rstrip("0123456789")) - 1 - len(cells))
                if len(cells) >= width and not tail_start:
                    tail_start = parser.CurrentByteIndex
            elif tag == "row":
                earlier, number, cells, tail_start = number, int(attributes.get("r", number + 1)), [], 0
                if not earlier < number <= MAX_ROWS:
                    raise ValueError(f"row {number} is out of place")
            elif tag == "rPh":
                is_phonetic = True

        def end(tag: str) -> None:
            nonlocal value, formula, is_phonetic
            if tag == "c":
                # One that gives empty text is an empty cell, but never one that an answer may take the place of.
                if formula is not None and not value and (cell.get("t") != "str" or 0 < width <= len(cells)):
                    cells.append(Formula(f"={formula}"))
                else:
                    cells.append(self._value(value, cell) if value else None)
            elif tag == "v" or (tag == "t" and not is_phonetic):
                value = (value or "") + "".join(texts)
            elif tag == "row":
                done.append(SheetRow(number, cells, tail_start or parser.CurrentByteIndex, parser.CurrentByteIndex))
            elif tag == "f":
                formula = "".join(texts)
            elif tag == "rPh":
                is_phonetic = False

        parser = self._parser(start, end, texts)
        with readable():
            for _ in self._feed(parser, self.sheets[sheet]):
                yield from done
                done.clear()

    def _value(self, text: str, cell: dict[str, str]) -> Any:
        kind = cell.get("t", "n")
        if kind == "s":
            self._spans.seek(SPAN.size * abs(int(text)))
            start, length = SPAN.unpack(self._spans.read(SPAN.size))
            self._texts.seek(start)
            return self._texts.read(length).decode()
        if kind == "n":
            number = int(text) if text.lstrip("-").isdigit() else float(text)
            convert = self._styles.get(cell.get("s", "0"))
            return convert(number) if convert else number
        if kind == "b":
            return text in ("1", "true")
        return from_ISO8601(text) if kind == "d" else _unescaped(text)

    def _spool_strings(self, path: str) -> None:
        texts: list[str] = []
        runs: list[str] = []
        size = 0

        def end(tag: str) -> None:
            nonlocal size
            if tag == "t":
                runs.append("".join(texts))
            elif tag == "rPh":
                runs.pop()  # how the text is pronounced
            elif tag == "si":
                length = self._texts.write(_unescaped("".join(runs)).encode())
                self._spans.write(SPAN.pack(size, length))
                size += length
                runs.clear()

        for _ in self._feed(self._parser(lambda *_: texts.clear(), end, texts), path):
            pass

    def _parser(self, start: Callable[[str, Any], None], end: Callable[[str], None], texts: list[str]) -> Any:
        parser = expat.ParserCreate()

        def at_root(tag: str, _: object) -> None:
            self.prefix = prefix = "".join(tag.rpartition(":")[:2])
            parser.StartElementHandler = (lambda tag, rest: start(tag.removeprefix(prefix), rest)) if prefix else start
            parser.EndElementHandler = (lambda tag: end(tag.removeprefix(prefix))) if prefix else end

        parser.buffer_text = True
        parser.StartElementHandler = at_root
        parser.CharacterDataHandler = texts.append
        return parser

    def _feed(self, parser: Any, path: str) -> Iterator[None]:
        with self.archive.open(path) as part:
            while piece := part.read(PIECE_BYTES):
                yield parser.Parse(piece)
            yield parser.Parse(b"", True)

    def _read_styles(self, path: str, is_1904: bool) -> dict[str, Callable[[Any], Any]]:
        """By style: what turns a stored number into the value that it stands for."""
        styles = self._tree(path)
        own = {int(node.attrib["numFmtId"]): node.attrib["formatCode"] for node in styles.iterfind("{*}numFmts/*")}
        codes = {**BUILTIN_FORMATS, **EAST_ASIAN_FORMATS, **own}
        converters: dict[str, Callable[[Any], Any]] = {}
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            code = codes.get(int(style.get("numFmtId", 0)), "")
            if is_date_format(code):
                epoch = MAC_EPOCH if is_1904 else WINDOWS_EPOCH
                converters[str(index)] = partial(_moment, epoch, is_timedelta_format(code))
            elif digits := re.fullmatch(r"(0[0 -]*0)(;@)?", re.sub(r'[\\"]', "", code)):
                converters[str(index)] = partial(_zero_padded, digits[1])
        return converters

    def _tree(self, path: str) -> ElementTree.Element:
        return ElementTree.fromstring(self.archive.read(path))


def _relation(sheet: ElementTree.Element) -> str:
    return {name.rpartition("}")[2]: value for name, value in sheet.items()}["id"]


def escaped(text: str) -> str:
    if "_x" not in text and text.isprintable():
        return text
    return NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    # Two escapes may be the halves of one character.
    halves = ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    return halves.encode("utf-16-le", "surrogatepass").decode("utf-16-le")


def _moment(epoch: datetime, is_duration: bool, number: float) -> Any:
    try:
        moment = from_excel(number, epoch, is_duration)
    except (OverflowError, ValueError):
        return number
    return moment.date() if isinstance(moment, datetime) and moment.time() == time() else moment


def _zero_padded(pattern: str, number: float) -> Any:
    """A postcode is often stored as 501 and shown as 00501, or stored as 5011234 and shown as 00501-1234."""
    if type(number) is not int:
        return number
    places = pattern.count("0")
    digits = f"{abs(number):0{places}}"
    return "-" * (number < 0) + digits[:-places] + pattern.replace("0", "{}").format(*digits[-places:])
