"""A manifest on disk. The gateway reads and checks its lines; this side only names it and sends it."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from modelgate.cli.failures import Failure
from modelgate.jobs.manifest import BadLine, guess_endpoint, parse_line

PIECE_BYTES = 1 << 20
GUESS_LINES = 100
GUESS_LINE_BYTES = 32_000_001


class ManifestFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._version = self._version_now()
            if not path.is_file():
                raise Failure(f"{path} is not a regular file. Save it to one, so that a job can be rejoined.")
            self.endpoint = self._guess_endpoint()
        except OSError as error:
            raise Failure(f"Cannot read {path}: {error.strerror}.") from None

    async def pieces(self) -> AsyncIterator[bytes]:
        with self.path.open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                yield piece
                await asyncio.sleep(0)  # lets Ctrl-C in

    async def digest(self) -> str:
        digest = hashlib.sha256()
        async for piece in self.pieces():
            digest.update(piece)
        return digest.hexdigest()

    def has_changed(self) -> bool:
        return self._version_now() != self._version

    def _version_now(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _guess_endpoint(self) -> str:
        """By the first line that can be read, so that one bad line does not make the others look wrong."""
        with self.path.open("rb") as file:
            for _ in range(GUESS_LINES):
                with suppress(BadLine):
                    if fields := parse_line(file.readline(GUESS_LINE_BYTES)):
                        return guess_endpoint(fields)
        return guess_endpoint({})
