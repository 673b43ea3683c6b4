"""A partner with one of everything. Its customer's key does the work, and all of its text holds a marker."""

from dataclasses import dataclass
from types import SimpleNamespace

import aiohttp
from yarl import URL

from modelgate.clock import HOUR
from tests.support.client import Client, chat, manifest

MARKER = "zebracorn"
TENANT = "partner"
HOOK_HOST = "hooks.test"
WEBHOOK_SECRET = "whsec_c2VjcmV0IG9mIHRoZSB0ZXN0cw=="
# Odd numbers, so that no other work costs the same.
PROMPT = f"{MARKER} [sandbox: input_tokens=7919 output_tokens=53]"
CAP = 977
START_UPLOAD = {"X-Goog-Upload-Command": "start"}
FINISH_UPLOAD = {"X-Goog-Upload-Command": "upload, finalize"}


@dataclass
class Estate:
    owner: Client
    customer: Client
    ids: SimpleNamespace
    upload_secret: str
    batch_number: int


def form(content, filename, **fields):
    data = aiohttp.FormData(fields)
    data.add_field("file", content, filename=filename)
    return data


def messages(text, cap):
    return {"model": "anthropic", "max_tokens": cap, "messages": [{"role": "user", "content": text}]}


def contents(text, cap):
    return {"contents": [{"parts": [{"text": text}]}], "generationConfig": {"maxOutputTokens": cap}}


def openai_batch(file_id):
    return {"input_file_id": file_id, "endpoint": "/v1/chat/completions", "completion_window": "24h"}


async def build_estate(world):
    owner = await world.tenant(TENANT, "7654.321", markup_percent="11")
    named = {"name": MARKER, "spend_limit": "4321.987"}
    ids = {
        "tenant": TENANT,
        "group": (await owner.post("/v1/groups", {**named, "spend_limit": "3141.59"}))["group_id"],
        "project": (await owner.post("/v1/projects", {**named, "spend_limit": "2718.28"}))["project_id"],
        "customer": (await owner.post("/v1/customers", {**named, "markup_percent": "37"}))["customer_id"],
    }
    key = await owner.new_key(**named, **{f"{kind}_id": ids[kind] for kind in ("group", "project", "customer")})
    ids |= {"key": key.key_id, "spare_key": (await owner.new_key(**named)).key_id}
    for client, prefix in (owner, "/v1"), (key, "/v1"), (world.admin, "/v1/admin"):
        await client.succeed("PUT", f"{prefix}/callback", {"url": f"https://{HOOK_HOST}/{MARKER}"})
    ids["operator_event"] = (await world.admin.post("/v1/admin/callback/test"))["event_id"]

    ids |= await _files(key)
    ids |= await _work(key, ids, "ended")
    ids |= await _drafts(key)
    await key.post(f"/v1/jobs/{ids['table_job']}/table", data=form(f"a\n{MARKER}\n".encode(), "t.csv", prompt="{{a}}"))
    await key.post(f"/v1/jobs/{ids['table_job']}/submit")
    live = await key.succeed("POST", "/v1/responses", {"model": "openai", "input": PROMPT, "max_output_tokens": CAP})
    ids["response"] = live.json["id"]
    await world.work()
    await world.wait(HOUR)
    ids["openai_output"] = (await key.get(f"/v1/batches/{ids['ended_openai']}"))["output_file_id"]
    gemini = await key.get(f"/gemini/v1beta/batches/{ids['ended_gemini']}")
    ids["gemini_output"] = gemini["response"]["responsesFile"].removeprefix("files/")
    ids["event"] = (await key.get("/v1/events"))["data"][0]["event_id"]
    ids["tenant_event"] = (await owner.get("/v1/events"))["data"][0]["event_id"]

    for provider in world.sandbox.providers.values():
        provider.batch_seconds = None
    stuck = await key.submit(_items())
    await world.work()
    ids |= {"stuck_job": stuck.id, **await _work(key, ids, "open")}
    upload = await _start_upload(key)
    ids["open_upload"] = upload.name
    [batch] = await world.batches(stuck)
    return Estate(owner, key, SimpleNamespace(**ids), upload.query["upload_id"], batch["batch"])


def _items():
    return [chat(PROMPT, MARKER, max_tokens=CAP), chat(f"{MARKER} [sandbox: error=400]", max_tokens=CAP)]


async def _start_upload(key):
    body = {"file": {"displayName": MARKER}}
    started = await key.succeed("POST", "/gemini/upload/v1beta/files", body, headers=START_UPLOAD)
    return URL(started.headers["x-goog-upload-url"])


async def _files(key):
    body = {"model": "openai", **_items()[0]["request"]}
    line = {"custom_id": MARKER, "method": "POST", "url": "/v1/chat/completions", "body": body}
    file = await key.post("/v1/files", data=form(manifest([line]), f"{MARKER}.jsonl", purpose="batch"))
    found = {"openai_file": file["id"]}
    for name, request in (
        ("gemini_file", contents(PROMPT, CAP)),
        ("embedding_file", {"content": {"parts": [{"text": MARKER}]}}),
    ):
        upload = await _start_upload(key)
        await key.post(upload.path_qs, headers=FINISH_UPLOAD, data=manifest([{"key": MARKER, "request": request}]))
        found[name] = upload.name
    return found


async def _work(key, ids, state):
    """A native job, a batch of each SDK and an async request."""
    requests = {"requests": [{"custom_id": MARKER, "params": messages(PROMPT, CAP)}]}
    gemini = {"batch": {"displayName": MARKER, "inputConfig": {"fileName": f"files/{ids['gemini_file']}"}}}
    queued = await key.call("POST", "/anthropic/v1/messages", messages(PROMPT, CAP), {"Prefer": "respond-async"})
    made = {
        "job": (await key.submit(_items(), metadata={"team": MARKER})).id,
        "openai": (await key.post("/v1/batches", openai_batch(ids["openai_file"])))["id"],
        "anthropic": (await key.post("/anthropic/v1/messages/batches", requests))["id"],
        "gemini": (await key.post("/gemini/v1beta/models/gemini:batchGenerateContent", gemini))["name"].split("/")[1],
        "request": queued.json["request_id"],
    }
    return {f"{state}_{name}": value for name, value in made.items()}


async def _drafts(key):
    draft = await key.draft(_items())
    made = {"draft": draft, "ready_draft": await key.draft(_items())}
    made |= {name: await key.draft() for name in ("empty_draft", "table_job")}
    return {"item": (await draft.items())[0]["item_id"], **{name: job.id for name, job in made.items()}}
