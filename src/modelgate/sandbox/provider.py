"""What every simulated provider has: settings, batches, files, faults and its own count of the work done."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from aiohttp import web

from modelgate.sandbox import webhooks
from modelgate.sandbox.answers import UNSCRIPTED, Answer, Ask, Context, Endpoint, Usage, script_of, simulate
from modelgate.sandbox.batches import Batch, Item
from modelgate.sandbox.faults import Fault
from modelgate.sandbox.files import File
from modelgate.sandbox.records import Call, Limits, Work, exceeds
from modelgate.sandbox.wire import ApiError, Json, Stream, json_reply

DAY = 86400
FAULT = web.RequestKey("fault", Fault)
LIVE_WORK = web.RequestKey("live_work", Work)


class Route(NamedTuple):
    method: str
    path: str
    operation: str
    handler: Callable[[web.Request], Awaitable[web.Response | Stream]]
    needs_key: bool = True


class Provider(ABC):
    kind: ClassVar[str]
    prefix: ClassVar[str]
    real_limits: ClassVar[dict[str, int]]
    endings_with_results: ClassVar[tuple[str, ...]]
    window_seconds: ClassVar[int] = DAY
    has_error_file: ClassVar[bool] = False
    sends_retry_after: ClassVar[bool] = True
    request_id_header: ClassVar[str | None] = None

    def __init__(self, seed: int, clock: Callable[[], float], folder: Callable[[], Path], record_work: bool) -> None:
        self.clock = clock
        self.folder = folder
        self.record_work = record_work
        self.base_url = ""
        self.api_key = f"sandbox-{self.kind}-key"
        self.limits = Limits(**self.real_limits)
        self.batch_seconds: float | None = 0
        self.cancel_seconds: float = 0
        self.list_delay_seconds: float = 0
        self.ignores_cancel = False
        self.never_expires = False
        self.webhook_url: str | None = None
        self.webhook_secret: str | None = None
        self.calls: list[Call] = []
        self.faults: list[Fault] = []
        self.batches: list[Batch] = []
        self.batches_by_id: dict[str, Batch] = {}
        self._open: dict[str, Batch] = {}
        self._files: dict[str, File] = {}
        self._work: list[Work] = []
        self._scripted_runs: Counter[str] = Counter()
        self._random = random.Random(f"{self.kind} {seed}")
        self._deliveries: set[asyncio.Task[None]] = set()

    @abstractmethod
    def routes(self) -> list[Route]: ...

    @abstractmethod
    def authenticate(self, request: web.Request) -> None: ...

    @abstractmethod
    def error_body(self, error: ApiError) -> Json: ...

    @abstractmethod
    def no_credit(self, in_batch: bool) -> ApiError: ...

    @abstractmethod
    def read_item(self, line: bytes) -> Item: ...

    @abstractmethod
    def answer_line(self, item: Item, reply: Json, answer_id: str) -> Json: ...

    @abstractmethod
    def error_line(self, item: Item, error: ApiError) -> Json: ...

    @abstractmethod
    def spoil(self, kind: str, line: Json) -> Json:
        """The line under an `empty`, `stranger` or `no_keys` fault."""

    def unrun_line(self, item: Item, batch: Batch) -> Json:
        """The line of an item that its batch ended without."""
        return self.error_line(item, ApiError(500, batch.failures[0].message))

    def webhook_event(self, batch: Batch) -> Json | None:
        return None

    def is_free(self, ask: Ask, answer: Answer) -> bool:
        return ask.free

    @property
    def files(self) -> list[File]:
        """The files stored now, oldest first."""
        self.advance()
        return list(self._files.values())

    @property
    def work(self) -> list[Work]:
        self.advance()
        return self._work

    def fault(self, operation: str, kind: str, times: int | None = 1, **options: Any) -> Fault:
        self.faults.append(Fault(operation, kind, times, **options))
        return self.faults[-1]

    def clear_faults(self) -> None:
        for fault in self.faults:
            fault.release()
        self.faults.clear()

    def webhook(self, batch: Batch, secret: str) -> tuple[dict[str, str], bytes]:
        """The signed notice of a batch's end, as the provider would send it now."""
        batch.advance()
        event = self.webhook_event(batch) if batch.ending else None
        if event is None:
            raise ValueError(f"{self.kind} sends no webhook for a batch that is {batch.status}.")
        return webhooks.sign(f"wh_{batch.id}", int(self.clock()), event, secret)

    def advance(self) -> None:
        """Bring every batch and file up to the clock."""
        for batch in list(self._open.values()):
            batch.advance()
        now = self.clock()
        for file in [file for file in self._files.values() if file.expires_at <= now]:
            self.remove_file(file)

    async def close(self) -> None:
        self.clear_faults()
        await asyncio.gather(*self._deliveries)

    def new_id(self, digits: int = 24) -> str:
        return self._random.randbytes(digits // 2).hex()

    def new_path(self) -> Path:
        return self.folder() / f"{self.kind}-{self.new_id()}"

    def answer(self, ask: Ask, now: float, in_batch: bool) -> Answer:
        script = script_of(ask.prompt)
        if script is not UNSCRIPTED and (script.error or script.no_credit):
            self._scripted_runs[ask.prompt] += 1
            if not exceeds(self._scripted_runs[ask.prompt], script.times):
                if script.error:
                    raise ApiError(script.error, f"The sandbox was told to fail this request with {script.error}.")
                raise self.no_credit(in_batch)
        return simulate(ask, script, self.new_id(), now)

    def record(self, ask: Ask, answer: Answer, batch_id: str | None, custom_id: str | None) -> Work | None:
        if not self.record_work:
            return None
        usage = Usage() if self.is_free(ask, answer) else answer.usage
        self._work.append(Work(batch_id, custom_id, ask.model, ask.prompt, usage))
        return self._work[-1]

    async def live(self, request: web.Request, endpoint: Endpoint, context: Context) -> web.Response | Stream:
        ask = endpoint.read(await request.read(), context)
        if delay := script_of(ask.prompt).delay:
            await asyncio.sleep(delay)
        answer = self.answer(ask, self.clock(), in_batch=False)
        if work := self.record(ask, answer, None, None):
            request[LIVE_WORK] = work
        reply = endpoint.reply(ask, answer, context)
        if ask.stream and endpoint.events:
            return Stream(endpoint.events(ask, reply), "text/event-stream")
        return json_reply(reply)

    def queue_is_full(self, request: web.Request, items: int) -> bool:
        """Whether a new batch of this many items has no room."""
        if (fault := request.get(FAULT)) and fault.kind == "queue_full":
            return True
        self.advance()
        waiting = [batch.size - len(batch.results) for batch in self._open.values() if not batch.forgotten]
        limits = self.limits
        return exceeds(sum(waiting) + items, limits.max_queued_items) or exceeds(
            len(waiting) + 1, limits.max_open_batches
        )

    def add_batch(self, batch: Batch) -> None:
        self.batches.append(batch)
        self.batches_by_id[batch.id] = self._open[batch.id] = batch

    def batch_ended(self, batch: Batch) -> None:
        del self._open[batch.id]
        if self.webhook_url and self.webhook_secret and self.webhook_event(batch):
            task = asyncio.create_task(webhooks.send(self.webhook_url, *self.webhook(batch, self.webhook_secret)))
            self._deliveries.add(task)
            task.add_done_callback(self._deliveries.discard)

    def find_batch(self, batch_id: str) -> Batch:
        batch = self.batches_by_id.get(batch_id)
        if batch is None or not batch.exists:
            raise ApiError(404, f"No batch found with id '{batch_id}'.")
        batch.advance()
        return batch

    def listed(self, ids: list[str]) -> list[Batch]:
        """Those of the batches that a list shows now."""
        self.advance()
        shown_up_to = self.clock() - self.list_delay_seconds
        batches = (self.batches_by_id[batch_id] for batch_id in ids)
        return [batch for batch in batches if batch.exists and batch.created_at <= shown_up_to]

    def newest_first(self) -> list[str]:
        return list(reversed(self.batches_by_id))

    def add_file(self, file_id: str, path: Path, name: str, purpose: str, created_at: float, lifetime: float) -> File:
        file = File(file_id, path, name, purpose, path.stat().st_size, created_at, created_at + lifetime)
        self._files[file_id] = file
        return file

    def stored_file(self, file_id: str) -> File | None:
        self.advance()
        return self._files.get(file_id)

    def remove_file(self, file: File) -> None:
        del self._files[file.id]
        file.path.unlink()

    def copy_of(self, file: File) -> Path:
        """A second name for a file's bytes, which a batch can read after the file is deleted."""
        path = self.new_path()
        path.hardlink_to(file.path)
        return path
