"""Where a download goes. It arrives there whole, or not at all."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from modelgate.cli.failures import Failure
from modelgate.cli.terminal import show

STANDARD_OUTPUT = Path("-")


class Output:
    """Making one proves that it can be written, so that nobody pays for answers that have nowhere to go."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_standard = path == STANDARD_OUTPUT
        if self.is_standard:
            return
        with self._failures():
            if path.is_dir():
                raise Failure(f"Cannot write {path}: it is a folder. Name a file with --output.")
            if path.exists() and not os.access(path, os.W_OK):
                raise Failure(f"Cannot write {path}: it is read-only.")
            if not self._is_stream():
                with self._partial_file():
                    pass

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """What the block writes is delivered only if the block ends well."""
        with self._failures(), self._spooling() if self._is_stream() else self._replacing() as file:
            yield file

    def _is_stream(self) -> bool:
        """A device or a pipe is written to, never replaced."""
        return self.is_standard or (self.path.exists() and not self.path.is_file())

    @contextmanager
    def _replacing(self) -> Iterator[BinaryIO]:
        with self._partial_file() as file:
            if self.path.exists():
                shutil.copymode(self.path, file.name)
            yield file
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(self.path.resolve())

    @contextmanager
    def _partial_file(self) -> Iterator[BinaryIO]:
        partial = self.path.resolve().with_name(f".modelgate-{secrets.token_hex(6)}.part")
        with partial.open("xb") as file:
            try:
                yield file
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def _spooling(self) -> Iterator[BinaryIO]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            if not self.is_standard:
                with self.path.open("wb") as stream:
                    shutil.copyfileobj(file, stream)
            elif sys.stdout.isatty():
                for line in file:
                    show(line.decode().rstrip("\r\n"))
            else:
                shutil.copyfileobj(file, sys.stdout.buffer)
                sys.stdout.flush()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Failure(f"Cannot write {self.path}: {error.strerror}.") from None
