"""Prompts and answers, in a folder or an object store. A blob is written once and never changed."""

import asyncio
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import obstore
import structlog
from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from modelgate.errors import Outage
from modelgate.settings import SettingsError

# Where some bytes are: blob name, start, length.
Span = tuple[str, int, int]

# Reading this much between two wanted spans is cheaper than a second request.
MAX_GAP_BYTES = 16 * 1024

log = structlog.get_logger()


class Blobs:
    def __init__(self, url: str) -> None:
        try:
            self._store = _open(url)
        except (BaseError, OSError, ValueError) as error:
            raise SettingsError(f"Cannot use MODELGATE_BLOB_URL: {_reason(error)}") from error
        self._folder = Path(self._store.prefix or "/") if isinstance(self._store, LocalStore) else None

    async def put(self, path: str, content: bytes) -> None:
        """Store a blob durably: a database row may point at it as soon as this returns."""
        with _outages():
            await obstore.put_async(self._store, path, content, use_multipart=False)
            if self._folder:
                await asyncio.to_thread(_sync, self._folder, Path(path))

    async def read(self, folder: str, spans: Sequence[Span]) -> list[bytes]:
        """The bytes of each span, with one request for each run of neighbours. An empty span is not read."""
        parts = [b""] * len(spans)
        by_blob: defaultdict[str, list[tuple[int, int, int]]] = defaultdict(list)
        for index, (name, start, length) in enumerate(spans):
            if length:
                by_blob[name].append((start, start + length, index))
        for name, wanted in by_blob.items():
            for run in _runs(sorted(wanted)):
                base = run[0][0]
                with _outages():
                    found = await obstore.get_range_async(self._store, f"{folder}/{name}", start=base, end=run[-1][1])
                content = bytes(found)
                for start, end, index in run:
                    parts[index] = content[start - base : end - base]
        return parts

    async def delete(self, path: str) -> None:
        with _outages(), suppress(FileNotFoundError):
            await obstore.delete_async(self._store, path)

    async def delete_folder(self, folder: str) -> None:
        with _outages():
            if self._folder:
                # Listing would miss the half-written file that a crash leaves, and that holds content too.
                with suppress(FileNotFoundError):
                    await asyncio.to_thread(shutil.rmtree, self._folder / folder)
                return
            async for page in obstore.list(self._store, folder, chunk_size=1000):
                await obstore.delete_async(self._store, [blob["path"] for blob in page])


def _open(url: str) -> ObjectStore:
    if url.startswith("file://"):
        return LocalStore.from_url(url, mkdir=True)
    if url.partition("://")[0] not in ("s3", "gs", "az"):
        raise ValueError("it must start with s3://, gs://, az:// or file://")
    # The default is to retry for three minutes; a caller is better served by a quick 503.
    return from_url(url, retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)})


def _runs(wanted: list[tuple[int, int, int]]) -> Iterator[list[tuple[int, int, int]]]:
    first = 0
    for index in range(1, len(wanted)):
        if wanted[index][0] - wanted[index - 1][1] > MAX_GAP_BYTES:
            yield wanted[first:index]
            first = index
    yield wanted[first:]


def _sync(root: Path, path: Path) -> None:
    """obstore leaves a local file in the page cache. Flush it, and the folders that lead to it."""
    for entry in path, *path.parents:
        descriptor = os.open(root / entry, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0]


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        log.error("blob_store_unavailable", reason=_reason(error))
        raise Outage("blob_store_unavailable", "The blob store is unavailable or full. Try again soon.") from error
