"""Downloads a job's results and costs. One that is cut short starts again, and never passes as whole."""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import BinaryIO

import aiohttp
import msgspec

from modelgate.cli.client import Client, Interruption, Query
from modelgate.cli.failures import Json
from modelgate.cli.job_views import items_ended, job_path

CUT_SHORT = "the download was cut short"


class _Error(msgspec.Struct, gc=False):
    error_class: str = msgspec.field(name="class")


class _Result(msgspec.Struct, gc=False):
    status: str
    response: msgspec.Raw
    response_hash: str | None
    error: _Error | None


_decode_results = msgspec.json.Decoder(_Result).decode_lines
_NULL = msgspec.Raw(b"null")


@dataclass
class Tally:
    """What a download of results held."""

    counts: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    answers_gone: int = 0  # given once, but erased since or no longer at the provider

    def add(self, lines: bytes) -> None:
        for result in _decode_results(lines):
            self.counts[result.status] += 1
            if result.error:
                self.errors[result.error.error_class] += 1
            if result.response_hash and result.response == _NULL:
                self.answers_gone += 1


async def download_results(api: Client, job: Json, file: BinaryIO, include_retries: bool) -> Tally:
    async def read(response: aiohttp.ClientResponse) -> Tally:
        tally = Tally()
        async for lines in _saved_lines(response, file):
            tally.add(lines)
        # Behind a proxy that ends a reply by closing the connection, only the count shows a cut.
        if tally.counts.total() < items_ended(job):
            raise Interruption(CUT_SHORT)
        return tally

    query = {"include_retries": str(include_retries).lower()}
    return await api.call("GET", job_path(job["job_id"], "results"), read, query)


async def download_usage(api: Client, job: Json, file: BinaryIO, file_format: str) -> None:
    async def read(response: aiohttp.ClientResponse) -> None:
        records = -1 if file_format == "csv" else 0
        is_quoted = False
        async for lines in _saved_lines(response, file):
            if file_format != "csv":
                records += lines.count(b"\n")
                continue
            # A line break between quotes is part of an id.
            parts = lines.split(b'"')
            records += sum(part.count(b"\n") for part in parts[is_quoted::2])
            is_quoted ^= len(parts) % 2 == 0
        if max(records, 0) < items_ended(job):
            raise Interruption(CUT_SHORT)

    await api.call("GET", job_path(job["job_id"], "usage"), read, {"format": file_format})


async def download_lines(api: Client, path: str, query: Query, file: BinaryIO) -> None:
    async def read(response: aiohttp.ClientResponse) -> None:
        async for _ in _saved_lines(response, file):
            pass

    await api.call("GET", path, read, query)


async def _saved_lines(response: aiohttp.ClientResponse, file: BinaryIO) -> AsyncIterator[bytes]:
    """Writes the reply over whatever an earlier try left, and yields it in runs of whole lines."""
    file.seek(0)
    file.truncate()
    unended: list[bytes] = []
    async for piece in response.content.iter_any():
        file.write(piece)
        whole, newline, rest = piece.rpartition(b"\n")
        if newline:
            yield b"".join((*unended, whole, newline))
            unended.clear()
        unended.append(rest)
    if any(unended):
        raise Interruption(CUT_SHORT)
