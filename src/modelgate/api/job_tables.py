"""Making a draft's items from a table, and downloading that table with its answers."""

import hashlib
from collections.abc import AsyncGenerator
from typing import Any, BinaryIO

import msgspec
from fastapi import Response
from pydantic import Field, ValidationError
from sqlalchemy import Connection

from modelgate.api.calls import MAX_BODY_BYTES, Call, new_router
from modelgate.api.context import AnyKey, Gate, Once
from modelgate.api.faces.common import body_within, own_body
from modelgate.api.faces.form import Form
from modelgate.api.fields import FilePart, Input
from modelgate.api.job_results import JSON_LINES, download_of, streamed
from modelgate.api.refusals import as_refusal
from modelgate.errors import Invalid, TooLarge
from modelgate.gateway import Gateway
from modelgate.jobs.records import find_job
from modelgate.jobs.table_file import append_table, make_manifest, pieces_of, require_empty_draft, write_answered
from modelgate.jobs.views import Job, job_view
from modelgate.sheets.plan import Format, Plan, format_of, parse_schema
from modelgate.store.sql import Record

router = new_router("/v1/jobs", "Jobs")

MEDIA_TYPES = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "jsonl": JSON_LINES,
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


class TableForm(Input):
    file: FilePart
    prompt: str
    system: str | None = None
    json_schema: str | None = Field(None, alias="schema")
    id_column: str | None = None
    limit: int | None = Field(None, gt=0, lt=2**31)
    max_tokens: int | None = Field(None, gt=0, lt=2**31)
    sheet: str | None = None

    def plan(self) -> Plan:
        schema = parse_schema(self.json_schema.encode()) if self.json_schema else None
        return Plan(format_of(self.file), schema=schema, **self.model_dump(exclude={"file", "json_schema"}))


class TableJob(Job):
    notes: list[str] = Field(description="How the table was read, and which columns of the answers were renamed.")


@router.post("/{job_id}/table", response_model=TableJob, openapi_extra=own_body("multipart/form-data", TableForm))
async def upload_table(gate: Gate, caller: AnyKey, once: Once, job_id: str) -> Any:
    """Fills an empty draft with an item for each row. All or nothing."""
    job = await gate.db.read(find_job, caller, job_id)
    with gate.scratch_file() as table, gate.scratch_file() as manifest:
        plan = await _receive(gate, once.call, table)

        async def fill() -> TableJob:
            require_empty_draft(job)
            if not job.model:
                raise Invalid("missing_model", "A table needs a draft that names its model.", "model")
            notes = await make_manifest(gate, job, table, plan, manifest)

            def reply(conn: Connection, filled: Record) -> TableJob:
                return once.remember(conn, TableJob(**dict(job_view(conn, caller, filled)), notes=notes))

            return await append_table(gate, caller, job_id, table, plan, manifest, reply)

        return await once.run(fill)


@router.get("/{job_id}/table", **download_of(*MEDIA_TYPES.values()))
async def download_table(gate: Gate, caller: AnyKey, job_id: str, format: Format | None = None) -> Response:
    """The uploaded table with the answers so far, retries folded in. By default in the format that it came in."""
    job = await gate.db.read(find_job, caller, job_id)
    out = gate.scratch_file()

    async def pieces() -> AsyncGenerator[bytes]:
        with out:
            async for piece in pieces_of(gate, out):
                yield piece

    try:
        form = await write_answered(gate, caller, job, format, out)
    except BaseException:
        out.close()
        raise
    response = await streamed(pieces(), MEDIA_TYPES[form])
    response.headers["Content-Disposition"] = f'attachment; filename="{job.id}.{form}"'
    return response


async def _receive(gate: Gateway, call: Call, table: BinaryIO) -> Plan:
    names = [field.alias or name for name, field in TableForm.model_fields.items()]
    form, digest = Form(call.headers.get("content-type", ""), names, MAX_BODY_BYTES), hashlib.sha256()
    max_bytes = gate.config.jobs.max_table_bytes
    message = f"An uploaded table may have at most {max_bytes:,} bytes. modelgate run takes larger ones."
    async for piece in form.file_pieces(body_within(call, max_bytes, TooLarge("table_too_large", message, "file"))):
        digest.update(piece)
        await gate.off_loop(table.write, piece)
    try:
        plan = TableForm.model_validate({name: value for name, value in form.fields.items() if value}).plan()
    except ValidationError as error:
        raise as_refusal(error.errors()) from None
    digest.update(msgspec.json.encode(plan))
    call.fingerprint_by(digest)
    return plan
