"""What can happen in a random run. An action is a function of the run, with a weight.

One that has nothing to act on does nothing, and another is drawn. So those that seldom apply have large weights.
"""

from decimal import Decimal

from sqlalchemy import select

from modelgate.clock import DAY, HOUR, rfc3339
from modelgate.jobs.states import ACTIVE, ENDED, IN_FLIGHT
from modelgate.jobs.tables import batches, jobs
from tests.simulation.run import Job
from tests.support.client import chat, manifest

ACTIONS = {}

DIRECTIVES = (
    "error=400",
    "error=500",
    "error=500 times=1",
    "error=429 times=1",
    "no_credit times=1",
    "blocked",
    "no_usage",
    "input_tokens=300 cached=200",
    "input_tokens=9000",
    "output_tokens=3000",
)
CALL_FAULTS = (
    *(("create", kind) for kind in ("drop_reply", "drop_reply", "error_after", "drop_request", "error")),
    *(("create", kind) for kind in ("queue_full", "no_credit")),
    *(("upload", kind) for kind in ("drop_reply", "error", "no_credit")),
    *(("poll", kind) for kind in ("error", "drop_reply", "no_credit")),
    *(("download", kind) for kind in ("cut", "cut", "error")),
    *((operation, kind) for operation in ("list", "cancel", "delete") for kind in ("error", "drop_reply")),
)
LIVE_FAULTS = (
    *((kind, {}) for kind in ("drop_request", "drop_reply", "no_credit")),
    *(("error", {"status": status}) for status in (429, 500, 503)),
    ("error", {"status": 429, "retry_after": 100}),
)
LINE_FAULTS = ("omit", "repeat", "garble", "empty", "stranger", "no_keys", "inline")


def action(weight):
    def register(function):
        ACTIONS[function] = weight
        return function

    return register


def pick(run, among):
    among = list(among)
    return run.random.choice(among) if among else None


def job_that_is(run, *statuses):
    return pick(run, (job for job in run.jobs.values() if job.id in run.seen and run.seen[job.id].status in statuses))


def any_provider(run):
    return run.sandbox.providers[pick(run, run.kinds)]


def new_items(run, tenant):
    """Each prompt is unique in the run and names its tenant, so it can be followed wherever it turns up."""
    random, items = run.random, []
    cap, models = pick(run, (100, 100, None)), random.choices(run.models, k=pick(run, (1, 1, 2)))
    for _ in range(pick(run, (1, 2, 3, 3, 5, 8, 8, 24 if cap is None else 4))):
        number = run.next_number()
        directive = f" [sandbox: {pick(run, DIRECTIVES)}]" if random.random() < 0.15 else ""
        prompt = f"said-{run.seed}-{number} by {tenant.name}{directive}"
        items.append(chat(prompt, f"row {number}", model=pick(run, models), max_tokens=cap))
    return items


def by_id(items):
    return {item["custom_id"]: item for item in items}


def remember_job(run, key, items, retry_of=None):
    def remember(reply):
        job = run.jobs[reply.json["job_id"]] = Job(reply.json["job_id"], key, items, retry_of)
        if reply.json["status"] != "draft":
            job.accepted = reply.json["counts"]["submitted"]

    return remember


async def call_perhaps_twice(run, *args, **options):
    return await run.call(*args, repeat=run.random.random() < 0.15, **options)


async def create_job(run, submit, like=None):
    """With `like`, it asks to reuse, and has most of that job's items beside new ones."""
    key = pick(run, (like.key.tenant if like else pick(run, run.tenants)).keys)
    items = new_items(run, key.tenant)
    if like:
        items = items[: pick(run, (0, 1, 3))] + [item for item in like.items.values() if run.random.random() < 0.8]
        run.random.shuffle(items)
    rare = {
        "storage": "metadata",
        "max_attempts": pick(run, (1, 2)),
        "max_cost": pick(run, ("0.005", "0.03")),
        "expires_at": rfc3339(run.clock() + pick(run, (60, HOUR, 2 * DAY))),
    }
    rare["finish_by"] = rfc3339(run.clock() + pick(run, (50, HOUR + 30, HOUR + 200, 3 * HOUR, 4 * DAY)))
    body = {name: value for name, value in rare.items() if run.random.random() < 0.2}
    body |= {"endpoint": "chat.completions", "items": items, "submit": submit, "reuse": like is not None}
    await call_perhaps_twice(run, key.client, "POST", "/v1/jobs", body, remember_job(run, key, by_id(items)))


@action(6)
async def submit(run):
    await create_job(run, submit=True)


@action(2)
async def draft(run):
    await create_job(run, submit=False)


@action(14)
async def run_again_with_reuse(run):
    if job := pick(run, (job for job in run.jobs.values() if job.id in run.seen and run.seen[job.id].completed)):
        await create_job(run, submit=run.random.random() < 0.8, like=job)


@action(8)
async def append(run):
    if job := job_that_is(run, "draft"):
        items = new_items(run, job.key.tenant)
        # An id that is there already must spoil the whole append.
        lines = items + (list(job.items.values())[:1] if run.random.random() < 0.2 else [])
        options = {"data": manifest(lines), "headers": {"Content-Type": "application/jsonl"}}
        path = f"{job.path}/items"
        await call_perhaps_twice(
            run, job.key.client, "POST", path, None, lambda _: job.items.update(by_id(items)), **options
        )


@action(8)
async def submit_or_delete_draft(run):
    def accept(reply):
        job.accepted = reply.json["counts"]["submitted"]

    if job := job_that_is(run, "draft"):
        if run.random.random() < 0.8:
            await call_perhaps_twice(run, job.key.client, "POST", f"{job.path}/submit", None, accept)
        else:
            await run.call(job.key.client, "DELETE", job.path)


@action(2)
async def cancel(run):
    if job := job_that_is(run, *ACTIVE):
        by_operator = (run.stage.admin, "POST", f"/v1/admin/jobs/{job.id}/cancel")
        await run.call(*pick(run, [by_operator, *[(job.key.client, "POST", f"{job.path}/cancel")] * 2]))


@action(12)
async def retry(run):
    if job := job_that_is(run, *(status for status in ENDED if status != "completed")):
        body = pick(run, ({}, {}, {"model": pick(run, run.models)}, {"error_classes": ["safety", "provider"]}))
        if run.random.random() < 0.4:
            shown = await job.key.client.all(f"{job.path}/items")
            body = {"items": [job.items[item["custom_id"]] for item in shown if item["error"]]}
        remember = remember_job(run, job.key, job.items, job)
        await call_perhaps_twice(run, job.key.client, "POST", f"{job.path}/retry", body, remember)


@action(4)
async def erase(run):
    if job := job_that_is(run, *ENDED):
        await run.call(job.key.client, "DELETE", f"{job.path}/content")


@action(2)
async def read(run):
    if job := pick(run, run.jobs.values()):
        path = pick(run, ("/v1/jobs", "/v1/ledger", *(job.path + end for end in ("", "/items", "/results", "/usage"))))
        await run.call(job.key.client, "GET", path)


@action(1)
async def pry(run):
    job = pick(run, run.jobs.values())
    if job and (other := pick(run, (tenant for tenant in run.tenants if tenant is not job.key.tenant))):
        method, end = pick(run, (("GET", ""), ("GET", "/results"), ("POST", "/cancel"), ("DELETE", "/content")))
        reply = await run.call(other.keys[0].client, method, job.path + end)
        if reply.status != 404:
            run.fail("tenants_are_apart", f"{other.name} got {reply.status} for {method} {job.path}{end}")


@action(1)
async def credit(run):
    def count(_):
        tenant.credited += Decimal("0.05")

    tenant = pick(run, run.tenants)
    path = f"/v1/admin/tenants/{tenant.name}/credits"
    await call_perhaps_twice(run, run.stage.admin, "POST", path, {"amount": "0.05"}, count)


@action(1)
async def suspend_or_resume(run):
    path = f"/v1/admin/tenants/{pick(run, run.tenants).name}"
    await run.call(run.stage.admin, "PATCH", path, {"suspended": run.random.random() < 0.4})


async def batch_that_is(run, *states):
    query = select(batches, jobs.c.id).join(jobs).where(batches.c.state.in_(states)).order_by(batches.c.no)
    return pick(run, await run.rows(query))


async def operate(run, batch, verb, body=None):
    await run.call(run.stage.admin, "POST", f"/v1/admin/jobs/{batch.id}/batches/{batch.no}/{verb}", body)


@action(2)
async def collect_again(run):
    if batch := await batch_that_is(run, "confirming", "open"):
        await operate(run, batch, "collect")


@action(2)
async def write_off(run):
    if batch := await batch_that_is(run, *IN_FLIGHT):
        await operate(run, batch, "write_off")


@action(8)
async def adopt(run):
    """Not always the right batch."""
    if batch := await batch_that_is(run, "confirming"):
        native_id = pick(run, ("mistyped", *(each.id for each in run.sandbox.providers[batch.provider].batches[-2:])))
        await operate(
            run, batch, "adopt", {"native_id": ("batches/" if batch.provider == "gemini" else "") + native_id}
        )


@action(8)
async def break_a_call(run):
    provider, (operation, kind), times = any_provider(run), pick(run, CALL_FAULTS), pick(run, (1, 1, 2, 3))
    run.note(f"{provider.kind} will answer {operation} with {kind}, {times} times")
    provider.fault(operation, kind, times, row=pick(run, (1, 2, 5)))


@action(3)
async def break_a_live_call(run):
    provider, (kind, options), times = any_provider(run), pick(run, LIVE_FAULTS), pick(run, (1, 2, 5))
    run.note(f"{provider.kind} will answer live calls with {kind} {options}, {times} times")
    provider.fault("live", kind, times, **options)


@action(4)
async def spoil_results(run):
    provider, kind = any_provider(run), pick(run, LINE_FAULTS)
    rows = run.random.sample(range(4), 2)
    run.note(f"{provider.kind} will publish results with {kind} at rows {rows}")
    provider.fault("download", kind, rows=rows)


@action(14)
async def move_a_batch(run):
    provider = any_provider(run)
    if batch := pick(run, (batch for batch in provider.batches if batch.status in ("running", "cancelling"))):
        moves = {
            "runs some items": lambda: batch.run(pick(run, (1, 2))),
            "finishes": batch.finish,
            "expires": batch.expire,
            "fails": lambda: batch.fail("server_error", f"Batch {batch.id} broke, for the key {provider.api_key}."),
        }
        # One that is forgotten before the gateway has its id cannot be told from one that was never made.
        if await run.rows(select(batches.c.no).where(batches.c.native_id.endswith(batch.id), batches.c.proved)):
            moves["is forgotten"] = batch.forget
        if provider.kind == "openai" and batch.succeeded:
            del moves["fails"]  # OpenAI fails a batch in validation, and then counts none of its items
        if batch.forgotten:
            moves = {"is remembered": lambda: setattr(batch, "forgotten", False)}
        name = pick(run, (*moves, next(iter(moves))))
        run.note(f"{provider.kind}'s {batch.id} {name}", counted=f"provider: a batch {name}")
        moves[name]()
        if batch.forgotten:
            run.forgotten.add(batch.id)


@action(16)
async def work(run):
    await run.work(pick(run, (1, 1, 2, 4)))


@action(8)
async def wait(run):
    run.wait(pick(run, (3, 10, 40, 40, 130, 130, 700, 2 * HOUR, DAY)))
    await run.work(2)


@action(5)
async def thaw(run):
    """Often after its lease has run out, and a successor has had the time to give up on what it was doing."""
    if process := pick(run, run.frozen):
        for seconds in (40, 130, 40)[: run.random.randrange(4)]:
            run.wait(seconds)
            await run.work(4)
        await run.thaw(process)
