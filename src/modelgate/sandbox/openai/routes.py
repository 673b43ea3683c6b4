"""OpenAI's files, batches and live routes."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, ClassVar, Literal

import msgspec
from aiohttp import BodyPartReader, web

from modelgate.sandbox.answers import Context
from modelgate.sandbox.batches import Batch, Failure, Item
from modelgate.sandbox.files import BLOCK_BYTES, File, download, spool
from modelgate.sandbox.openai import rules, views
from modelgate.sandbox.openai.chat import CHAT
from modelgate.sandbox.openai.embeddings import EMBEDDINGS
from modelgate.sandbox.openai.manifest import survey
from modelgate.sandbox.openai.moderations import MODERATIONS
from modelgate.sandbox.openai.responses import RESPONSES
from modelgate.sandbox.provider import DAY, Provider, Route
from modelgate.sandbox.records import exceeds
from modelgate.sandbox.wire import ApiError, Json, Stream, Strict, encode, ids_after, json_reply, list_page, page_size

ENDPOINTS = {endpoint.name: endpoint for endpoint in (CHAT, RESPONSES, EMBEDDINGS, MODERATIONS)}
RETENTION_SECONDS = 30 * DAY
_PURPOSES = ("assistants", "batch", "fine-tune", "vision", "user_data", "evals")
_QUEUE_FULL = Failure("token_limit_exceeded", "Enqueued token limit reached. Try again once some batches have ended.")


class Expiry(Strict):
    anchor: Literal["created_at"]
    seconds: Annotated[int, msgspec.Meta(ge=3600, le=RETENTION_SECONDS)]


class Create(Strict):
    input_file_id: str
    endpoint: str
    completion_window: Literal["24h"]
    metadata: rules.Metadata | None = None
    output_expires_after: Expiry | None = None


class Line(msgspec.Struct, gc=False):
    custom_id: str
    body: msgspec.Raw


_read_create = rules.WORDING.reader(Create)
_read_expiry = rules.WORDING.reader(Expiry)
_read_line = msgspec.json.Decoder(Line).decode


class OpenAI(Provider):
    kind = "openai"
    prefix = "/openai/v1"
    real_limits: ClassVar = {"max_items": 50_000, "max_bytes": 200_000_000, "max_embedding_inputs": 50_000}
    endings_with_results = ("completed", "expired", "cancelled")
    has_error_file = True
    request_id_header = "x-request-id"

    def routes(self) -> list[Route]:
        return [
            *(
                Route("POST", url.removeprefix("/v1"), "live", partial(self.live, endpoint=each, context=Context()))
                for url, each in ENDPOINTS.items()
            ),
            Route("POST", "/files", "upload", self._upload),
            Route("GET", "/files", "file", self._list_files),
            Route("GET", "/files/{id}", "file", self._get_file),
            Route("GET", "/files/{id}/content", "download", self._download),
            Route("DELETE", "/files/{id}", "delete", self._delete_file),
            Route("POST", "/batches", "create", self._create),
            Route("GET", "/batches", "list", self._list),
            Route("GET", "/batches/{id}", "poll", self._poll),
            Route("POST", "/batches/{id}/cancel", "cancel", self._cancel),
        ]

    def authenticate(self, request: web.Request) -> None:
        if request.headers.get("Authorization") != f"Bearer {self.api_key}":
            raise ApiError(401, "Incorrect API key provided.", "invalid_api_key")

    def error_body(self, error: ApiError) -> Json:
        return views.error(error)

    def no_credit(self, in_batch: bool) -> ApiError:
        message = "You exceeded your current quota, please check your plan and billing details."
        return ApiError(429, message, "credit_balance_exhausted")

    def read_item(self, line: bytes) -> Item:
        return _read_line(line)

    def answer_line(self, item: Item, reply: Json, answer_id: str) -> Json:
        return views.line(answer_id, item.custom_id, 200, reply)

    def error_line(self, item: Item, error: ApiError) -> Json:
        return views.line(self.new_id(), item.custom_id, error.status, views.error(error))

    def unrun_line(self, item: Item, batch: Batch) -> Json:
        error = {"code": f"batch_{batch.ending}", "message": f"This request was not run: the batch was {batch.ending}."}
        return {"id": f"batch_req_{self.new_id()}", "custom_id": item.custom_id, "response": None, "error": error}

    def spoil(self, kind: str, line: Json) -> Json:
        if kind == "empty":
            return views.line(self.new_id(), line["custom_id"], 200, {})
        return line | {"custom_id": f"stranger-{self.new_id(8)}" if kind == "stranger" else None}

    def webhook_event(self, batch: Batch) -> Json:
        return {
            "id": f"evt_{batch.id.removeprefix('batch_')}",
            "object": "event",
            "type": f"batch.{views.status_of(batch)}",
            "created_at": int(batch.ended_at or 0),
            "data": {"id": batch.id},
        }

    def batch_ended(self, batch: Batch) -> None:
        expiry = batch.details["create"].output_expires_after
        for role, path in (("output", batch.results.output), ("error", batch.results.errors)):
            if path.exists() and path.stat().st_size:
                file_id = batch.details[f"{role}_file_id"] = f"file-{self.new_id()}"
                lifetime = expiry.seconds if expiry else RETENTION_SECONDS
                self.add_file(file_id, path, f"{batch.id}_{role}.jsonl", "batch_output", batch.ended_at or 0, lifetime)
        super().batch_ended(batch)

    async def _upload(self, request: web.Request) -> web.Response:
        if request.content_type != "multipart/form-data":
            raise ApiError(400, "The body must be multipart/form-data.")
        path, name, form = self.new_path(), None, {}
        try:
            async for part in await request.multipart():
                if isinstance(part, BodyPartReader) and part.name == "file":
                    name = part.filename
                    await spool(_chunks(part), path)
                elif isinstance(part, BodyPartReader):
                    form[part.name] = await part.text()
            lifetime = self._check_upload(name, form)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        file = self.add_file(f"file-{self.new_id()}", path, name or "", form["purpose"], self.clock(), lifetime)
        return json_reply(views.file(file))

    def _check_upload(self, name: str | None, form: dict[str | None, str]) -> int:
        """Return how long the file is kept."""
        if form.get("purpose") not in _PURPOSES:
            raise ApiError(400, f"'purpose' must be one of: {', '.join(_PURPOSES)}.", param="purpose")
        if not rules.required(name, "file").endswith(".jsonl") and form["purpose"] == "batch":
            raise ApiError(400, "Invalid file format for Batch API. Must be .jsonl", param="file")
        if exceeds(len(self.files) + 1, self.limits.max_files):
            raise ApiError(400, "You have exceeded your file storage quota.", "storage_quota_exceeded")
        if (seconds := form.get("expires_after[seconds]")) is None:
            return RETENTION_SECONDS
        expiry = {"anchor": form.get("expires_after[anchor]"), "seconds": int(seconds) if seconds.isdecimal() else None}
        return _read_expiry(encode(expiry)).seconds

    def _find_file(self, file_id: str) -> File:
        if file := self.stored_file(file_id):
            return file
        raise ApiError(404, f"No such File object: {file_id}", param="id")

    async def _list_files(self, request: web.Request) -> web.Response:
        limit, query = page_size(request, "limit", 10_000, 10_000), request.query
        files = {file.id: file for file in (self.files if query.get("order") == "asc" else reversed(self.files))}
        rest = [files[file_id] for file_id in ids_after(list(files), query.get("after"))]
        rest = [file for file in rest if query.get("purpose", file.purpose) == file.purpose]
        return json_reply({"object": "list"} | list_page([views.file(f) for f in rest[:limit]], len(rest) > limit))

    async def _get_file(self, request: web.Request) -> web.Response:
        return json_reply(views.file(self._find_file(request.match_info["id"])))

    async def _download(self, request: web.Request) -> Stream:
        return download(self._find_file(request.match_info["id"]).path)

    async def _delete_file(self, request: web.Request) -> web.Response:
        file = self._find_file(request.match_info["id"])
        self.remove_file(file)
        return json_reply({"id": file.id, "object": "file", "deleted": True})

    async def _create(self, request: web.Request) -> web.Response:
        create = _read_create(await request.read())
        if create.endpoint not in ENDPOINTS:
            raise ApiError(400, f"'endpoint' must be one of: {', '.join(ENDPOINTS)}.", "invalid_value", "endpoint")
        file = self.stored_file(create.input_file_id)
        if file is None or file.purpose != "batch":
            message = f"Cannot find file {create.input_file_id} with purpose 'batch'."
            raise ApiError(400, message, "invalid_value", "input_file_id")
        manifest = self.copy_of(file)
        found = survey(file, create.endpoint, self.limits)
        failures = found.failures or ([_QUEUE_FULL] if self.queue_is_full(request, found.size) else [])
        context = Context(found.model, request.headers, in_batch=True)
        label = " ".join((create.metadata or {}).values()) or None
        batch = Batch(
            self, f"batch_{self.new_id(32)}", manifest, ENDPOINTS[create.endpoint], context, found.size, label
        )
        batch.first_id = found.first_id
        batch.details["create"] = create
        self.add_batch(batch)
        # The file's faults show only at the next poll.
        accepted = views.validating_batch(batch)
        if failures:
            batch.reject(failures)
        return json_reply(accepted)

    async def _list(self, request: web.Request) -> web.Response:
        limit = page_size(request, "limit", 20, 100)
        rest = self.listed(ids_after(self.newest_first(), request.query.get("after")))
        return json_reply({"object": "list"} | list_page([views.batch(b) for b in rest[:limit]], len(rest) > limit))

    async def _poll(self, request: web.Request) -> web.Response:
        return json_reply(views.batch(self.find_batch(request.match_info["id"])))

    async def _cancel(self, request: web.Request) -> web.Response:
        batch = self.find_batch(request.match_info["id"])
        if batch.ending and views.status_of(batch) != "cancelled":
            raise ApiError(409, f"Cannot cancel a batch with status '{batch.ending}'.")
        batch.cancel()
        return json_reply(views.batch(batch))


async def _chunks(part: BodyPartReader) -> AsyncIterator[bytes]:
    while not part.at_eof():
        yield await part.read_chunk(BLOCK_BYTES)
