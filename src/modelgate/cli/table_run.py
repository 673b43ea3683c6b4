"""A run of a table. Its rows go to the gateway as a manifest; the table itself never leaves this machine."""

import asyncio
import hashlib
import shutil
import tempfile
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import quote

import msgspec

from modelgate.cli.client import Client
from modelgate.cli.download import Tally
from modelgate.cli.failures import Failure, Json
from modelgate.cli.manifest_file import PIECE_BYTES, ManifestFile
from modelgate.cli.manifest_run import ManifestRun, Withdrawn
from modelgate.cli.process import INCOMPLETE
from modelgate.cli.terminal import count_of, say
from modelgate.sheets.answers import Answers
from modelgate.sheets.plan import BadTable, Format, Plan, format_of, output_format, parse_schema
from modelgate.sheets.questions import Questions

T = TypeVar("T")


def read_plan(
    file: Path,
    prompt: str | None,
    system: str | None,
    schema: Path | None,
    id_column: str | None,
    limit: int | None,
    max_tokens: int | None,
    sheet: str | None,
) -> Plan | None:
    """None for a manifest."""
    if prompt is None:
        has_table_options = any((system, schema, id_column, limit, max_tokens, sheet))
        if has_table_options or file.suffix.lower() in (".csv", ".tsv", ".parquet", ".xlsx"):
            raise Failure("A table and its options need --prompt, such as: --prompt 'Classify: {{ text }}'")
        return None
    try:
        fields = parse_schema(schema.read_bytes()) if schema else None
    except OSError as error:
        raise Failure(f"Cannot read {schema}: {error.strerror}.") from None
    return Plan(format_of(file.name), prompt, system or None, fields, id_column, limit, max_tokens, sheet)


class TableFile(ManifestFile):
    """A table, standing in for the manifest that is made from it."""

    answers_as: Format

    def __init__(self, path: Path, plan: Plan) -> None:
        super().__init__(path)
        self.plan = plan

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        """Works from a copy: a job can take a day, and answers must not land beside rows that were edited meanwhile."""
        with tempfile.TemporaryFile() as self._copy, tempfile.TemporaryFile() as self._requests:
            with self.path.open("rb") as file:
                await _interruptibly(partial(shutil.copyfileobj, file, self._copy))
            self._copy.flush()
            if super().has_changed():
                raise Failure(f"{self.path} changed while it was being read.")
            with closing(await _interruptibly(partial(Questions, self._copy, self.plan))) as self.questions:
                yield self

    async def choose_endpoint(self, api: Client, model: str | None, endpoint: str | None) -> None:
        self.endpoint = endpoint or (await _endpoint_of(api, model) if model else "chat.completions")
        self.plan.check_endpoint(self.endpoint)
        for note in self.questions.table.notes:
            say(note)

    async def settle(self, api: Client, model: str, endpoint: str | None, output: Path | None) -> None:
        """Chooses the endpoint, and the format and names of the answers."""
        await self.choose_endpoint(api, model, endpoint)
        asked = format_of(output.name) if output and output.suffix else None
        if output and not asked and self.endpoint != "embeddings" and self.plan.format in ("parquet", "xlsx"):
            asked = "csv"  # for a pipe or a terminal
        self.answers_as = output_format(asked, self.plan, self.endpoint)
        self.answers = Answers(self.questions, self.endpoint)
        for note in self.answers.notes:
            say(note)

    async def digest(self) -> str:
        self._copy.seek(0)
        digest = await _interruptibly(partial(hashlib.file_digest, self._copy, "sha256"))
        digest.update(msgspec.json.encode(self.plan))
        return digest.hexdigest()

    async def make_requests(self, answers_as: Format | None = None) -> None:
        self._requests.seek(0)
        write = partial(self.questions.write_manifest, self._requests, self.endpoint, answers_as)
        for note in await _interruptibly(write):
            say(note)

    async def pieces(self) -> AsyncIterator[bytes]:
        self._requests.seek(0)
        while piece := self._requests.read(PIECE_BYTES):
            yield piece
            await asyncio.sleep(0)  # lets Ctrl-C in

    def has_changed(self) -> bool:
        return False


@dataclass
class TableRun(ManifestRun):
    manifest: TableFile

    async def _upload(self, job_id: str) -> None:
        try:
            await self.manifest.make_requests(self.manifest.answers_as)
        except BadTable as refusal:
            raise Withdrawn(refusal.message) from None
        await super()._upload(job_id)

    async def _write_results(self, jobs: list[Json]) -> Tally:
        with tempfile.TemporaryFile() as results:
            tally = await self._download(jobs, results)
            with self.output.writing() as out:
                await _interruptibly(partial(self.manifest.answers.write, results, out, self.manifest.answers_as))
        return tally

    def _report(self, jobs: list[Json], tally: Tally) -> int:
        status, answers = super()._report(jobs, tally), self.manifest.answers
        invalid, skipped = answers.statuses["invalid"], answers.statuses["skipped"]
        findings = (
            (invalid, "marked invalid, for an answer that does not fit the schema"),
            (skipped, "skipped, for an empty prompt"),
            (answers.remarks, "completed, but with less than a whole answer"),
        )
        for rows, finding in findings:
            if rows:
                say(f"{count_of(rows, 'row')} {finding}. The error column says more.")
        return INCOMPLETE if invalid or skipped else status


async def _endpoint_of(api: Client, model: str) -> str:
    # This route refuses in OpenAI's shape. The calls that follow explain an unknown model or key in the gateway's own.
    with suppress(Failure):
        served = (await api.get(f"/v1/models/{quote(model, safe='')}"))["capabilities"]["endpoints"]
        if "embeddings" in served and "chat.completions" not in served:
            return "embeddings"
    return "chat.completions"


async def _interruptibly(work: Callable[[], T]) -> T:
    """On a thread that Ctrl-C does not wait for: a template may loop for ever."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
