"""Anthropic's message batches and live route."""

import mmap
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
from aiohttp import web

from modelgate.sandbox.answers import Answer, Ask, Context
from modelgate.sandbox.anthropic.messages import MESSAGES, VERSIONS, WORDING
from modelgate.sandbox.batches import Batch, Item
from modelgate.sandbox.files import BLOCK_BYTES, download, spool
from modelgate.sandbox.provider import DAY, Provider, Route
from modelgate.sandbox.records import exceeds
from modelgate.sandbox.wire import (
    ApiError,
    Json,
    Stream,
    Strict,
    encode,
    ids_after,
    json_reply,
    list_page,
    page_size,
    rfc3339,
)

RETENTION_SECONDS = 29 * DAY
_BATCHES = "/v1/messages/batches"
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_UNRUN: dict[str | None, str] = {"cancelled": "canceled", "expired": "expired", "failed": "errored"}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Line(Strict, gc=False):
    custom_id: Annotated[str, msgspec.Meta(pattern=r"^[a-zA-Z0-9_-]{1,64}\Z")]
    body: msgspec.Raw = msgspec.field(name="params")


class Create(Strict):
    requests: Annotated[list[Line], msgspec.Meta(min_length=1)]


class _Head(msgspec.Struct):
    model: Any = ""


_read_create = WORDING.reader(Create)
_read_head = WORDING.reader(_Head)
_read_line = msgspec.json.Decoder(Line).decode


class Anthropic(Provider):
    kind = "anthropic"
    prefix = "/anthropic"
    real_limits: ClassVar = {"max_items": 100_000, "max_bytes": 256_000_000, "max_queued_items": 200_000}
    # A batch cannot fail as a whole here, so `fail` turns its remaining items into errors.
    endings_with_results = ("completed", "expired", "cancelled", "failed")
    request_id_header = "request-id"

    def routes(self) -> list[Route]:
        return [
            Route("POST", MESSAGES.name, "live", self._message),
            Route("POST", _BATCHES, "create", self._create),
            Route("GET", _BATCHES, "list", self._list),
            Route("GET", _BATCHES + "/{id}", "poll", self._poll),
            Route("POST", _BATCHES + "/{id}/cancel", "cancel", self._cancel),
            Route("GET", _BATCHES + "/{id}/results", "download", self._results),
            Route("DELETE", _BATCHES + "/{id}", "delete", self._delete),
        ]

    def authenticate(self, request: web.Request) -> None:
        headers = request.headers
        if headers.get("x-api-key") != self.api_key and headers.get("Authorization") != f"Bearer {self.api_key}":
            raise ApiError(401, "invalid x-api-key")
        if headers.get("anthropic-version") not in VERSIONS:
            raise ApiError(400, f"anthropic-version: header is required, as one of {', '.join(VERSIONS)}")

    def error_body(self, error: ApiError) -> Json:
        kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
        details = {"error_code": error.code} if error.status == 429 and error.code else None
        body = {"details": details, "type": kind, "message": error.message}
        return {"type": "error", "error": body, "request_id": f"req_{self.new_id()}"}

    def no_credit(self, in_batch: bool) -> ApiError:
        if in_batch:
            # Only its words tell this from a bad request.
            message = "You have reached your specified API usage limits. You will regain access next month."
            return ApiError(400, message)
        return ApiError(402, "Your credit balance is too low to access the Anthropic API.")

    def is_free(self, ask: Ask, answer: Answer) -> bool:
        return answer.finish == "blocked" and answer.script.category not in _BILLED_REFUSALS

    def read_item(self, line: bytes) -> Item:
        return _read_line(line)

    def answer_line(self, item: Item, reply: Json, answer_id: str) -> Json:
        return {"custom_id": item.custom_id, "result": {"type": "succeeded", "message": reply}}

    def error_line(self, item: Item, error: ApiError) -> Json:
        return {"custom_id": item.custom_id, "result": {"type": "errored", "error": self.error_body(error)}}

    def unrun_line(self, item: Item, batch: Batch) -> Json:
        if batch.failures:
            return super().unrun_line(item, batch)
        return {"custom_id": item.custom_id, "result": {"type": _UNRUN[batch.ending]}}

    def spoil(self, kind: str, line: Json) -> Json:
        if kind == "empty":
            return line | {"result": {"type": "succeeded", "message": {}}}
        return line | {"custom_id": f"stranger-{self.new_id(8)}"} if kind == "stranger" else {"result": line["result"]}

    async def _message(self, request: web.Request) -> web.Response | Stream:
        return await self.live(request, MESSAGES, Context(headers=request.headers))

    async def _create(self, request: web.Request) -> web.Response:
        body = self.new_path()
        try:
            size = await spool(request.content.iter_any(), body)
            if exceeds(size, self.limits.max_bytes):
                raise ApiError(413, f"Request exceeds the maximum of {self.limits.max_bytes} bytes.")
            lines = self._read_requests(body, size)
        finally:
            body.unlink(missing_ok=True)
        if self.queue_is_full(request, len(lines)):
            raise ApiError(429, "This batch would exceed the limit of batch requests in the processing queue.")
        context = Context(str(_read_head(lines[0].body).model), request.headers, in_batch=True)
        manifest = self.new_path()
        with manifest.open("wb", buffering=BLOCK_BYTES) as out:
            out.writelines(encode(line).replace(b"\n", b" ") + b"\n" for line in lines)
        batch = Batch(self, f"msgbatch_{self.new_id()}", manifest, MESSAGES, context, len(lines), None)
        batch.bytes, batch.first_id = size, lines[0].custom_id
        self.add_batch(batch)
        return json_reply(self._view(batch, request))

    def _read_requests(self, body: Path, size: int) -> list[Line]:
        with body.open("rb") as file:
            # The lines point into the mapped file, which is never copied into memory.
            mapped: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
        lines = _read_create(mapped).requests
        if exceeds(len(lines), self.limits.max_items):
            raise ApiError(400, f"requests: List should have at most {self.limits.max_items} items")
        [(commonest, count)] = Counter(line.custom_id for line in lines).most_common(1)
        if count > 1:
            raise ApiError(400, f"requests: `custom_id`s must be unique within a batch. Duplicate: {commonest}")
        return lines

    def _is_archived(self, batch: Batch) -> bool:
        return self.clock() >= batch.created_at + RETENTION_SECONDS

    def _view(self, batch: Batch, request: web.Request) -> Json:
        counts = {"processing": batch.size, "succeeded": 0, "errored": 0, "canceled": 0, "expired": 0}
        status = "in_progress" if batch.cancel_requested_at is None else "canceling"
        results_url = None
        if batch.ending:
            status = "ended"
            counts.update(processing=0, succeeded=batch.succeeded, errored=batch.errored)
            if batch.ending in _UNRUN:
                counts[_UNRUN[batch.ending]] += batch.size - batch.succeeded - batch.errored
            results_url = f"{request.url.origin()}{self.prefix}{_BATCHES}/{batch.id}/results"
        return {
            "id": batch.id,
            "type": "message_batch",
            "processing_status": status,
            "request_counts": counts,
            "ended_at": rfc3339(batch.ended_at),
            "created_at": rfc3339(batch.created_at),
            "expires_at": rfc3339(batch.expires_at),
            "archived_at": rfc3339(batch.created_at + RETENTION_SECONDS) if self._is_archived(batch) else None,
            "cancel_initiated_at": rfc3339(batch.cancel_requested_at),
            "results_url": results_url,
        }

    async def _list(self, request: web.Request) -> web.Response:
        limit = page_size(request, "limit", 20, 1000)
        if before := request.query.get("before_id"):
            rest = self.listed(ids_after(list(self.batches_by_id), before))
            page = rest[:limit][::-1]
        else:
            rest = self.listed(ids_after(self.newest_first(), request.query.get("after_id")))
            page = rest[:limit]
        return json_reply(list_page([self._view(batch, request) for batch in page], len(rest) > limit))

    async def _poll(self, request: web.Request) -> web.Response:
        return json_reply(self._view(self.find_batch(request.match_info["id"]), request))

    async def _cancel(self, request: web.Request) -> web.Response:
        batch = self.find_batch(request.match_info["id"])
        if batch.ending and batch.cancel_requested_at is None:
            raise ApiError(400, f"Batch {batch.id} cannot be canceled: it has already ended.")
        batch.cancel()
        return json_reply(self._view(batch, request))

    async def _results(self, request: web.Request) -> Stream:
        batch = self.find_batch(request.match_info["id"])
        if not batch.ending or self._is_archived(batch):
            raise ApiError(404, f"Message Batch {batch.id} has no available results.")
        return download(batch.results.output, "application/x-jsonl")

    async def _delete(self, request: web.Request) -> web.Response:
        batch = self.find_batch(request.match_info["id"])
        if not batch.ending:
            raise ApiError(400, f"Batch {batch.id} cannot be deleted while it is still processing.")
        batch.delete()
        return json_reply({"id": batch.id, "message_batch_id": batch.id, "type": "message_batch_deleted"})
