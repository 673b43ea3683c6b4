"""Uploading a table into a draft, and downloading it with its answers."""

import io
import json
from zipfile import ZIP_DEFLATED, ZipFile

import aiohttp
import pytest

from modelgate.clock import DAY
from modelgate.sandbox import answer_to
from tests.sheets.support import column, loaded, saved
from tests.support.client import chats, total

ROWS = [{"zip": "00501", "text": "a secret"}, {"zip": "10001", "text": "b"}]
CSV = saved(ROWS, "csv")
on_sqlite = pytest.mark.parametrize("database_url", [None])


async def upload(job, content=CSV, name="in.csv", headers=None, **fields):
    form = aiohttp.FormData({"prompt": "Say {{ text }}", **fields})
    form.add_field("file", content, filename=name)
    return await job.client.call("POST", f"{job.path}/table", data=form, headers=headers)


async def download(job, form="csv"):
    return loaded((await job.client.succeed("GET", f"{job.path}/table", params={"format": form})).content, form)


def stored(world):
    return [path for path in world.data.parent.rglob("blobs/**/*") if path.is_file() and b"secret" in path.read_bytes()]


async def test_a_table_is_uploaded_once_answered_and_erased_with_its_job(world, acme):
    job, once = await acme.draft(), {"Idempotency-Key": "first"}
    filled = (await upload(job, headers=once)).json
    assert (filled["counts"]["submitted"], filled["table_format"]) == (2, "csv")
    assert (await upload(job, headers=once)).json == filled
    assert (await upload(job)).json["error"] == "draft_not_empty"
    await job.do("submit")
    assert column(await download(job), "status") == ["pending", "pending"]

    await world.finish(job)
    found = await download(job)
    assert [(row["zip"], row["answer"]) for row in found] == [(r["zip"], answer_to(f"Say {r['text']}")) for r in ROWS]
    assert total(found) == await job.cost()
    assert (await (await world.tenant("other")).call("GET", f"{job.path}/table")).status == 404

    assert (await acme.delete(f"{job.path}/content"))["table_format"] is None
    assert (await acme.call("GET", f"{job.path}/table")).json["error"] == "table_not_stored"
    assert stored(world) == []


@on_sqlite
@pytest.mark.parametrize(("form", "out", "model"), [("xlsx", "parquet", "anthropic"), ("parquet", "xlsx", "gemini")])
async def test_a_schema_gives_columns_on_any_provider_until_retention_ends(world, acme, form, out, model):
    job = await acme.draft(model=model)
    schema = {"type": "object", "properties": {"zip": {"type": "integer"}}, "required": ["zip"]}
    reply = await upload(job, saved(ROWS, form), f"in.{form}", schema=json.dumps(schema), max_tokens="100")
    assert "'zip_2'" in reply.json["notes"][0]
    await job.do("submit")
    await world.finish(job)
    first, _ = await download(job, out)
    assert (first["zip"], first["status"], first["zip_2"]) == ("00501", "completed", json.loads(first["answer"])["zip"])
    await world.wait(31 * DAY)
    assert (await acme.call("GET", f"{job.path}/table")).status == 409 and stored(world) == []


@on_sqlite
async def test_under_metadata_storage_the_table_is_never_stored(world, acme):
    job = await acme.draft(storage="metadata")
    assert (await upload(job, id_column="zip", prompt="{{ zip }}")).json["table_format"] is None
    assert stored(world) == []
    await job.do("submit")
    await world.finish(job)
    assert sorted(column(await job.results(), "custom_id")) == ["00501", "10001"]


@on_sqlite
async def test_a_refused_table_leaves_the_draft_empty(world, acme):
    job = await acme.draft()
    missing = await upload(job, prompt="{{ body }}")
    assert (missing.status, missing.json["field"]) == (400, "prompt") and "'zip', 'text'" in missing.json["message"]
    assert (await upload(job, CSV + b"00501,c\n", id_column="zip")).json["problems"][0]["line"] == 4
    assert (await upload(job, limit="0")).json["field"] == "limit"
    assert (await upload(job, name="in.xls")).status == 400
    assert (await job.get())["counts"]["submitted"] == 0 and stored(world) == []
    assert (await upload(await acme.draft(chats(1)))).status == 409
    await world.start(jobs={"max_table_bytes": 1000})
    assert (await upload(job, CSV * 100)).status == 413


def swollen_workbook():
    out = io.BytesIO()
    with ZipFile(out, "w", ZIP_DEFLATED, compresslevel=1) as archive, archive.open("_rels/.rels", "w") as part:
        for _ in range(200):
            part.write(b" " * 1_000_000)
    return out.getvalue()


@on_sqlite
@pytest.mark.parametrize(
    "prompt",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}{{ text }}",
        "{{ text * 10 ** 9 }}",
        None,
    ],
)
async def test_a_template_or_file_that_needs_too_much_is_stopped(world, acme, prompt):
    await world.start(jobs={"table_cpu_seconds": 1.5, "table_memory_bytes": 150_000_000})
    job = await acme.draft()
    reply = await (upload(job, prompt=prompt) if prompt else upload(job, swollen_workbook(), "in.xlsx"))
    assert (reply.status, reply.json["error"]) == (413, "table_too_demanding")
    assert (await upload(job)).status == 200
