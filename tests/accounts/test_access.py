"""Who may see and do what."""

import pytest

from tests.support.client import Job, chat, chats

JOB_ROUTES = [
    *(("GET", path) for path in ("", "/items", "/results", "/usage")),
    *(("POST", path) for path in ("/items", "/estimate", "/submit", "/cancel", "/retry")),
    *(("DELETE", path) for path in ("", "/content", "/items/item_1")),
]


async def visible(key):
    return {job["job_id"] for job in await key.all("/v1/jobs")}


async def test_another_tenants_id_is_the_same_404_as_an_unknown_one(world, acme, provider):
    """T1"""
    job = await acme.submit([chat("good"), chat("[sandbox: error=400]")], model=provider.kind)
    await world.finish(job)
    other, calls, native_id = (
        await world.tenant("other"),
        len(provider.calls),
        provider.batches[0].id.rpartition("/")[2],
    )
    for method, path in JOB_ROUTES:
        theirs, native, unknown = [
            await other.call(method, f"/v1/jobs/{id_}{path}") for id_ in (job.id, native_id, "job_0")
        ]
        assert (theirs.status, theirs.content) == (native.status, native.content) == (404, unknown.content)
    assert await visible(other) == set() and await other.all("/v1/ledger", job_id=job.id) == []
    assert (await other.call("PATCH", f"/v1/keys/{acme.key_id}", {"suspended": True})).status == 404
    assert len(provider.calls) == calls

    shown = repr([await job.get(), await job.results(), await acme.all("/v1/ledger")])
    assert not any(private in shown for private in (native_id, provider.api_key, provider.batches[0].first_id))


async def test_no_cache_may_keep_a_reply(world, acme):
    job = await acme.submit(chats(1))
    for path in "/v1/account", f"{job.path}/results", "/v1/batches", "/v1/jobs/job_0":
        assert (await acme.call("GET", path)).headers.getall("Cache-Control") == ["no-store"]


async def test_work_belongs_to_whoever_submitted_it(world, acme):
    """T2"""
    world.sandbox.openai.batch_seconds = None
    key = await acme.new_key()
    job = await key.submit(chats(4))
    await world.work()
    world.sandbox.openai.batches[0].run(items=1)
    rotated = await acme.post(f"/v1/keys/{key.key_id}/rotate")
    assert (await key.call("GET", job.path)).status == 401
    await world.admin.post(f"/v1/admin/jobs/{job.id}/cancel")

    job = Job(world.client(rotated["api_key"]), job.id)
    ended = await world.finish(job)
    assert await visible(job.client) == {job.id} and await job.counts() == {"completed": 1, "cancelled": 3}
    assert (await acme.get(f"/v1/keys/{key.key_id}"))["spent"] == ended["cost"]["settled"]


async def test_allowed_models_are_checked_on_every_line_and_again_at_submit(world, acme):
    """T4"""
    key = await acme.new_key(models=["openai"])
    assert [model["id"] for model in await key.all("/v1/models")] == ["openai"]
    refused = await key.try_submit([*chats(39, model="openai"), chat("last", model="gpt-4o-mini")], model=None)
    assert (refused.status, [problem["line"] for problem in refused.json["problems"]]) == (403, [40])

    draft = await key.draft(chats(2))
    await world.admin.patch("/v1/admin/tenants/acme", models=["gemini"])
    assert (await key.call("POST", f"{draft.path}/submit")).json["error"] == "model_not_allowed"


async def test_a_key_sees_its_customers_work_or_its_projects_or_its_own(world, acme):
    project = (await acme.post("/v1/projects", {"name": "p"}))["project_id"]
    customer = (await acme.post("/v1/customers", {"name": "c"}))["customer_id"]
    alone, shop = await acme.new_key(), await acme.new_key(customer_id=customer)
    member, colleague = await acme.new_key(project_id=project), await acme.new_key(project_id=project)
    own, shared = await alone.submit(chats(1)), await member.submit(chats(1))
    resold = await acme.submit(chats(1), customer_id=customer)
    assert [await visible(key) for key in (alone, colleague, shop)] == [{own.id}, {shared.id}, {resold.id}]
    assert await visible(acme) == {own.id, shared.id, resold.id}
    assert {entry["job_id"] for entry in await alone.all("/v1/ledger")} == {own.id}
    assert (await alone.try_submit(chats(1), project_id=project)).status == 403
    assert (await (await world.tenant("other")).try_submit(chats(1), project_id=project)).status == 404


async def test_a_draft_is_charged_to_the_key_that_submits_it(world, acme):
    project = (await acme.post("/v1/projects", {"name": "p"}))["project_id"]
    draft = await (await acme.new_key(project_id=project)).draft(chats(1))
    penniless = await acme.new_key(project_id=project, spend_limit="0")
    assert (await penniless.call("POST", f"{draft.path}/submit")).json["limit"] == "key"


async def test_only_owner_keys_manage_a_tenant_and_only_the_operator_the_gateway(world, acme):
    key = await acme.new_key()
    assert [
        (await key.call("GET", f"/v1/{nouns}")).status for nouns in ("keys", "groups", "projects", "customers")
    ] == [403] * 4
    assert [(await who.call("GET", "/v1/admin/tenants")).status for who in (acme, world.client("wrong"))] == [403, 401]
    assert (await world.admin.call("GET", "/v1/account")).status == 401
    assert (await world.admin.call("POST", "/v1/admin/tenants", {"id": "acme"})).status == 409


@pytest.mark.parametrize("header", ["x-api-key", "x-goog-api-key"])
async def test_a_key_goes_in_any_sdks_header_until_it_is_revoked(world, acme, header):
    key = await acme.new_key()

    async def status():
        async with world.session.get(f"{world.url}/v1/account", headers={header: key.secret}) as reply:
            return reply.status

    assert await status() == 200
    assert key.secret not in repr(await acme.all("/v1/keys"))
    await acme.delete(f"/v1/keys/{key.key_id}")
    assert await status() == 401


async def test_a_limit_is_changed_or_removed_and_a_misspelt_one_is_refused(world, acme):
    path = "/v1/groups/" + (await acme.post("/v1/groups", {"name": "g", "spend_limit": "5"}))["group_id"]
    assert (await acme.patch(path, name="renamed"))["spend_limit"] == "5.0000000000"
    assert (await acme.patch(path, spend_limit=None))["spend_limit"] is None
    for body in {"spend_limt": "1"}, {"name": None}, {"spend_period": "year"}:
        refused = await acme.call("PATCH", path, body)
        assert (refused.status, refused.json["field"]) == (400, *body)


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b'{"name":"a\\u0000"}', 400),
        (b'{"name":"\\ud800"}', 400),
        (b"[" * 100_000, 400),
        (b"\xff", 400),
        (b" " * 1_000_001, 413),
    ],
    ids=["NUL", "surrogate", "deep", "not UTF-8", "large"],
)
async def test_a_body_that_is_not_plain_json_gets_a_clear_refusal(world, acme, content, status):
    refused = await acme.call("POST", "/v1/groups", data=content)
    assert refused.status == status and refused.json["message"]
