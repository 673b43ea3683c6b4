"""Gemini's batches and live routes."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
from aiohttp import web

from modelgate.sandbox.answers import Context, Endpoint
from modelgate.sandbox.batches import Batch, Item
from modelgate.sandbox.files import lines_of
from modelgate.sandbox.gemini.content import EMBED, EMBED_MANY, GENERATE
from modelgate.sandbox.gemini.files import VERSION, Files
from modelgate.sandbox.gemini.proto import EMPTY, WORDING, Message, reader, without_zeros
from modelgate.sandbox.provider import DAY, FAULT, Provider, Route
from modelgate.sandbox.records import exceeds
from modelgate.sandbox.wire import ApiError, Json, Stream, encode, ids_after, json_reply, page_size, rfc3339

_TYPE = "type.googleapis.com/google.ai.generativelanguage.v1main."
_STATES = {"completed": "SUCCEEDED", "failed": "FAILED", "cancelled": "CANCELLED", "expired": "EXPIRED"}
_ENDING_CODES = {"cancelled": 1, "expired": 4, "failed": 13}
# The gRPC number and name of each HTTP status.
_GRPC = {
    400: (3, "INVALID_ARGUMENT"),
    401: (16, "UNAUTHENTICATED"),
    402: (9, "FAILED_PRECONDITION"),
    403: (7, "PERMISSION_DENIED"),
    404: (5, "NOT_FOUND"),
    409: (10, "ABORTED"),
    429: (8, "RESOURCE_EXHAUSTED"),
    499: (1, "CANCELLED"),
    500: (13, "INTERNAL"),
    503: (14, "UNAVAILABLE"),
    504: (4, "DEADLINE_EXCEEDED"),
}


class Line(msgspec.Struct, omit_defaults=True):
    custom_id: str = msgspec.field(name="key", default="")
    body: msgspec.Raw = msgspec.field(name="request", default=EMPTY)
    metadata: Json | None = None


class Inlined(Message):
    request: msgspec.Raw
    metadata: Json | None = None


class InlinedRequests(Message):
    requests: Annotated[list[Inlined], msgspec.Meta(min_length=1)]


class InputConfig(Message):
    file_name: str | None = None
    requests: InlinedRequests | None = None


class Described(Message):
    input_config: InputConfig
    display_name: str | None = None
    model: str | None = None
    priority: Any = None
    webhook_config: Any = None


class Create(Message):
    batch: Described


_read_create = reader(Create)
_read_line = WORDING.reader(Line)


def _grpc(status: int) -> tuple[int, str]:
    return _GRPC.get(status) or _GRPC[500 if status >= 500 else 400]


class Gemini(Provider):
    kind = "gemini"
    prefix = "/gemini"
    real_limits: ClassVar = {"max_bytes": 2_000_000_000, "max_inline_bytes": 20_000_000, "max_open_batches": 100}
    endings_with_results = ("completed",)
    window_seconds = 2 * DAY
    sends_retry_after = False

    def routes(self) -> list[Route]:
        model = VERSION + "/models/{model}:"
        return [
            Route("POST", model + "generateContent", "live", partial(self._call, GENERATE, False)),
            Route("POST", model + "streamGenerateContent", "live", partial(self._call, GENERATE, True)),
            Route("POST", model + "embedContent", "live", partial(self._call, EMBED, False)),
            Route("POST", model + "batchEmbedContents", "live", partial(self._call, EMBED_MANY, False)),
            Route("POST", model + "batchGenerateContent", "create", partial(self._create, GENERATE)),
            Route("POST", model + "asyncBatchEmbedContent", "create", partial(self._create, EMBED)),
            Route("GET", VERSION + "/batches", "list", self._list),
            Route("GET", VERSION + "/batches/{id}", "poll", self._poll),
            Route("POST", VERSION + "/batches/{id}:cancel", "cancel", self._cancel),
            Route("DELETE", VERSION + "/batches/{id}", "delete", self._delete),
            *Files(self).routes(),
        ]

    def authenticate(self, request: web.Request) -> None:
        key = request.headers.get("x-goog-api-key") or request.query.get("key")
        if not key:
            raise ApiError(403, "Method doesn't allow unregistered callers. Please use an API key.")
        if key != self.api_key:
            raise ApiError(400, "API key not valid. Please pass a valid API key.", "API_KEY_INVALID")

    def error_body(self, error: ApiError) -> Json:
        details = []
        if error.code and error.code.isupper():
            details.append({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": error.code})
        if error.retry_after is not None:
            details.append(
                {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{error.retry_after:g}s"}
            )
        body = {"code": error.status, "message": error.message, "status": _grpc(error.status)[1], "details": details}
        return {"error": without_zeros(body)}

    def no_credit(self, in_batch: bool) -> ApiError:
        return ApiError(402, "Your prepayment credits are depleted. Please check your plan and billing details.")

    def read_item(self, line: bytes) -> Item:
        return _read_line(line)

    def answer_line(self, item: Item, reply: Json, answer_id: str) -> Json:
        return _keyed(item, {"response": reply})

    def error_line(self, item: Item, error: ApiError) -> Json:
        return _keyed(item, {"error": {"code": _grpc(error.status)[0], "message": error.message}})

    def spoil(self, kind: str, line: Json) -> Json:
        names = {name: line.pop(name) for name in ("key", "metadata") if name in line}
        if kind == "empty":
            return names | {"response": {}}
        return line | {"key": f"stranger-{self.new_id(8)}"} if kind == "stranger" else line

    def webhook_event(self, batch: Batch) -> Json:
        data = {"id": f"batches/{batch.id}"}
        if batch.ending == "completed" and not batch.inline:
            data["output_file_uri"] = f"files/batch-{batch.id}"
        kind = f"batch.{_STATES[batch.status].lower()}"
        return {"type": kind, "version": "v1", "timestamp": rfc3339(batch.ended_at), "data": data}

    async def _call(self, endpoint: Endpoint, stream: bool, request: web.Request) -> web.Response | Stream:
        if stream and request.query.get("alt") != "sse":
            raise ApiError(400, "The sandbox streams only with alt=sse.")
        return await self.live(request, endpoint, Context(request.match_info["model"], stream=stream))

    async def _create(self, endpoint: Endpoint, request: web.Request) -> web.Response:
        body = await request.read()
        if exceeds(len(body), self.limits.max_inline_bytes):
            raise ApiError(400, f"Request payload size exceeds the limit: {self.limits.max_inline_bytes} bytes.")
        described = _read_create(body).batch
        source = described.input_config
        context = Context(request.match_info["model"], request.headers, in_batch=True)
        if source.requests and not source.file_name:
            manifest = self._inline_manifest(source.requests.requests, endpoint, context)
        elif source.file_name and not source.requests:
            manifest = self.copy_of(Files(self).find(source.file_name.removeprefix("files/")))
        else:
            raise ApiError(400, "inputConfig needs exactly one of fileName and requests.")
        try:
            keys = self._admit(request, manifest)
        except ApiError:
            manifest.unlink()
            raise
        batch = Batch(self, self.new_id(36), manifest, endpoint, context, len(keys), described.display_name)
        batch.first_id, batch.inline = keys[0], not source.file_name
        # Without keys, order is all that a caller has to match by.
        batch.keeps_order = not all(keys)
        batch.details["file_name"] = source.file_name
        self.add_batch(batch)
        return json_reply(_operation(batch, "PENDING"))

    def _inline_manifest(self, requests: list[Inlined], endpoint: Endpoint, context: Context) -> Path:
        for each in requests:
            endpoint.read(each.request, context)
        lines = (Line(str((each.metadata or {}).get("key", "")), each.request, each.metadata) for each in requests)
        path = self.new_path()
        path.write_bytes(b"".join(encode(line).replace(b"\n", b" ") + b"\n" for line in lines))
        return path

    def _admit(self, request: web.Request, manifest: Path) -> list[str]:
        """Return the items' keys, if the batch may be created."""
        keys = []
        for number, line in enumerate(lines_of(manifest), 1):
            try:
                if not line.isspace():
                    keys.append(_read_line(line).custom_id)
            except ApiError as error:
                raise ApiError(400, f"Line {number} of the input file: {error.message}") from None
        if not keys:
            raise ApiError(400, "The input file holds no requests.")
        if exceeds(len(keys), self.limits.max_items) or exceeds(manifest.stat().st_size, self.limits.max_bytes):
            raise ApiError(400, "The batch exceeds the maximum number of requests or bytes.")
        if self.queue_is_full(request, len(keys)):
            raise ApiError(429, "Resource has been exhausted (e.g. check quota).")
        return keys

    async def _list(self, request: web.Request) -> web.Response:
        size = min(page_size(request, "pageSize", 50, 1000), 100)
        rest = self.listed(ids_after(self.newest_first(), request.query.get("pageToken")))
        stale = (fault := request.get(FAULT)) is not None and fault.kind == "stale"
        page = [_operation(batch, stale=stale) for batch in rest[:size]]
        return json_reply(without_zeros({"operations": page, "nextPageToken": len(rest) > size and rest[size - 1].id}))

    async def _poll(self, request: web.Request) -> web.Response:
        return json_reply(_operation(self.find_batch(request.match_info["id"])))

    async def _cancel(self, request: web.Request) -> web.Response:
        self.find_batch(request.match_info["id"]).cancel()
        return json_reply({})

    async def _delete(self, request: web.Request) -> web.Response:
        self.find_batch(request.match_info["id"]).delete()
        return json_reply({})


def _keyed(item: Item, line: Json) -> Json:
    if item.custom_id:
        line["key"] = item.custom_id
    if isinstance(item, Line) and item.metadata is not None:
        line["metadata"] = item.metadata
    return line


def _operation(batch: Batch, open_state: str = "RUNNING", stale: bool = False) -> Json:
    name, kind = f"batches/{batch.id}", f"{_TYPE}{batch.endpoint.name}Batch"
    succeeded, failed = (0, 0) if stale else (batch.succeeded, batch.errored)
    counts = {
        "requestCount": batch.size,
        "successfulRequestCount": succeeded,
        "failedRequestCount": failed,
        "pendingRequestCount": batch.size - succeeded - failed,
    }
    output = _output(batch) if batch.ending == "completed" and not stale else None
    file_name = batch.details["file_name"]
    metadata = {
        "@type": kind,
        "model": f"models/{batch.model}",
        "displayName": batch.label,
        "inputConfig": file_name and {"fileName": file_name},
        "output": output,
        "createTime": rfc3339(batch.created_at),
        "endTime": rfc3339(batch.ended_at),
        "updateTime": rfc3339(batch.ended_at or batch.created_at),
        "batchStats": {key: str(count) for key, count in counts.items() if count},
        "state": f"BATCH_STATE_{_STATES[batch.ending] if batch.ending else open_state}",
        "name": name,
    }
    return without_zeros(
        {
            "name": name,
            "metadata": without_zeros(metadata),
            "done": batch.ending is not None,
            "response": output and {"@type": f"{kind}Output", **output},
            "error": _ending_error(batch),
        }
    )


def _ending_error(batch: Batch) -> Json | None:
    if batch.failures:
        code, message, *_ = batch.failures[0]
        return {"code": code if isinstance(code, int) else _ENDING_CODES["failed"], "message": message}
    if batch.ending in _ENDING_CODES:
        return {"code": _ENDING_CODES[batch.ending], "message": f"The batch was {batch.ending}."}
    return None


def _output(batch: Batch) -> Json:
    if not batch.inline:
        return {"responsesFile": f"files/batch-{batch.id}"}
    responses = []
    for text in lines_of(batch.results.output):
        # A garbled row cannot stand inside a JSON reply, so it is left out.
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            line = msgspec.json.decode(text)
            if key := line.pop("key", None):
                line.setdefault("metadata", {"key": key})
            responses.append(line)
    return {"inlinedResponses": without_zeros({"inlinedResponses": responses})}
