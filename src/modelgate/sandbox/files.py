"""Stored files. Their bytes stay on disk."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

from modelgate.sandbox.wire import Stream

BLOCK_BYTES = 1 << 18


@dataclass
class File:
    id: str
    path: Path
    name: str
    purpose: str
    bytes: int
    created_at: float
    expires_at: float


async def spool(chunks: AsyncIterator[bytes], path: Path) -> int:
    """Append to the file, and return its size."""
    with path.open("ab") as out:
        async for chunk in chunks:
            out.write(chunk)
        return out.tell()


def lines_of(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=BLOCK_BYTES) as lines:
        yield from lines


def download(path: Path, content_type: str = "application/octet-stream") -> Stream:
    return Stream(lines_of(path), content_type)
