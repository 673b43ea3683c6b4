"""Reads a multipart form as it arrives: the bytes of its one file pass through, and its few fields are kept."""

from collections.abc import AsyncGenerator, AsyncIterable, Collection

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from modelgate.errors import Invalid

FILE_FIELD = "file"
MAX_FIELD_BYTES = 1000


class Form:
    def __init__(
        self, content_type: str, known_fields: Collection[str], max_field_bytes: int = MAX_FIELD_BYTES
    ) -> None:
        kind, options = parse_options_header(content_type)
        if kind != b"multipart/form-data" or not options.get(b"boundary"):
            raise Invalid("invalid_request", "The body must be multipart/form-data.")
        self._boundary = options[b"boundary"]
        self._known_fields = known_fields
        self._max_field_bytes = max_field_bytes
        self._values: dict[str, bytes] = {}
        self._header_name = self._disposition = b""
        self._field = ""
        self._pieces: list[memoryview] = []
        self._has_ended = False

    @property
    def fields(self) -> dict[str, str]:
        """The file's field holds its name."""
        return {name: value.decode(errors="replace").replace("\0", "\ufffd") for name, value in self._values.items()}

    async def file_pieces(self, body: AsyncIterable[bytes]) -> AsyncGenerator[memoryview]:
        try:
            parser = MultipartParser(
                self._boundary,
                {
                    "on_header_field": self._add_to_name,
                    "on_header_value": self._add_to_value,
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_data,
                    "on_part_data": self._add_data,
                    "on_end": self._end,
                },
            )
            async for piece in body:
                parser.write(piece)
                for found in self._pieces:
                    yield found
                self._pieces.clear()
        except FormParserError:
            raise Invalid("invalid_request", "The body is not well-formed multipart/form-data.") from None
        if not self._has_ended:
            raise Invalid("body_cut_short", "The form ended before its closing boundary.")

    def _add_to_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def _add_to_value(self, data: bytes, start: int, end: int) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition += data[start:end]

    def _end_header(self) -> None:
        self._header_name = b""

    def _begin_data(self) -> None:
        options = parse_options_header(self._disposition)[1]
        self._disposition, self._field = b"", options.get(b"name", b"").decode(errors="replace")
        if self._field not in self._known_fields or self._field in self._values:
            raise Invalid("invalid_request", "This field is unknown, or was sent twice.", self._field[:100])
        self._values[self._field] = options.get(b"filename", b"") if self._field == FILE_FIELD else b""

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        if self._field == FILE_FIELD:
            self._pieces.append(memoryview(data)[start:end])
            return
        self._values[self._field] += data[start:end]
        if len(self._values[self._field]) > self._max_field_bytes:
            raise Invalid(
                "invalid_request", f"This field may have at most {self._max_field_bytes:,} bytes.", self._field
            )

    def _end(self) -> None:
        self._has_ended = True
