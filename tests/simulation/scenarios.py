"""Whole runs, from an empty gateway to the checks."""

from random import Random

from modelgate.clock import HOUR, rfc3339
from modelgate.jobs.batches import PAGE_ITEMS
from tests.simulation.actions import ACTIONS, by_id, pick, remember_job, submit
from tests.simulation.checks import check_everything
from tests.simulation.processes import CRASH, FREEZE, OUTAGE
from tests.simulation.run import Run
from tests.simulation.stage import OWN
from tests.support.client import chat
from tests.support.world import KINDS

MOVES = 20
TENANTS = ("acme", "bolt", "cove")
STUCK = "stuck"
SWEPT = (*KINDS, OWN, STUCK)


async def random_run(stage, seed):
    run = Run(stage, seed)
    run.kinds = run.random.sample(KINDS, pick(run, (1, 1, 2, 3)))
    run.models = run.kinds + [OWN] * (run.random.random() < 0.3)
    settings = {
        "providers": {kind: {"max_batch_items": pick(run, (3, 6, None))} for kind in run.kinds},
        "jobs": {"poll_max_seconds": pick(run, (300, HOUR))},
    }
    # Small pages give small jobs the boundaries that large ones have, in the middle of a batch.
    async with run.staged(settings, page_items=pick(run, (2, PAGE_ITEMS, PAGE_ITEMS))):
        for kind in run.kinds:
            _shape_provider(run, run.sandbox.providers[kind])
        for name in TENANTS[: pick(run, (1, 2, 2, 3))]:
            await _add_tenant(run, name)
        run.fate = _random_fate(Random(f"fate {seed}"), pick(run, (0.005, 0.02, 0.02, 0.04)))
        act, moves = submit, 0
        while moves < MOVES:
            before = len(run.trace)
            await act(run)
            if len(run.trace) > before:
                moves += 1
                run.exercised[f"action: {act.__name__}"] += 1
            [act] = run.random.choices(list(ACTIONS), list(ACTIONS.values()))
        await run.come_to_rest()
        await check_everything(run)
    return run


async def plain_run(stage, kind, mishap=None, at=None, reuse=False):
    """One job of three items, with one mishap at the boundary of that number. Every item must complete.

    With `reuse`, an earlier job has answered them.
    With `STUCK` for `kind`, the provider never finishes or cancels, and they must complete by a deadline.
    """
    run = Run(stage, 0)
    is_stuck, kind = kind == STUCK, "openai" if kind == STUCK else kind
    run.boundaries = []

    def fate(boundary):
        run.boundaries.append(boundary)
        return mishap if len(run.boundaries) - 1 == at else None

    async with run.staged({}, page_items=2):
        key = await run.add_tenant("acme", "1")
        items = [chat(f"said-0-{number} by acme", f"row {number}", model=kind) for number in range(3)]
        body = {"endpoint": "chat.completions", "items": items, "submit": True, "reuse": reuse}
        if reuse:
            await run.call(key.client, "POST", "/v1/jobs", body, remember_job(run, key, by_id(items)))
            await run.come_to_rest()
            run.wait(1)
        run.fate = fate
        deadline = run.clock() + HOUR + 60
        if is_stuck:
            vars(run.sandbox.openai).update(batch_seconds=None, ignores_cancel=True)
            body["finish_by"] = rfc3339(deadline)
        await run.call(key.client, "POST", "/v1/jobs", body, remember_job(run, key, by_id(items)))
        await run.work()
        if is_stuck:
            await run.work_until(deadline)
            if [job.completed for job in run.seen.values()] != [3]:
                run.fail("deadline", "not every item had its answer in time")
        # A frozen process sleeps until its successors have ended the job.
        frozen, run.frozen = run.frozen, []
        await run.come_to_rest()
        run.frozen = frozen
        await run.come_to_rest()
        await check_everything(run)
        if [job.completed for job in run.seen.values()] != [3] * (1 + reuse):
            run.fail("plain_job", "it did not complete")
    return run


async def sweep(stage, kind, mishap, reuse=False):
    """The plain job, with the mishap at each of its boundaries in turn."""
    for at in range(len((await plain_run(stage, kind, reuse=reuse)).boundaries)):
        yield await plain_run(stage, kind, mishap, at, reuse)


def _random_fate(random, chance):
    def fate(boundary):
        # What matters most is also rarest: a run has many commits and few creates.
        weight = 5 if boundary.endswith(("create", "upload", "put", "settle")) else 1
        return random.choice((CRASH, CRASH, FREEZE, FREEZE, OUTAGE)) if random.random() < chance * weight else None

    return fate


def _shape_provider(run, provider):
    habits = {
        "batch_seconds": pick(run, (0, 0, 20, 20, 600, 600, 3 * HOUR, None)),
        "cancel_seconds": pick(run, (0, 60)),
        "list_delay_seconds": pick(run, (0, 0, run.gate.config.jobs.find_grace_seconds - 20)),
        "never_expires": run.random.random() < 0.4,
        "ignores_cancel": run.random.random() < 0.15,
    }
    limits = pick(run, ({}, {}, {}, {"max_queued_items": 4}, {"max_open_batches": 1}))
    run.note(f"{provider.kind} {habits} {limits}")
    vars(provider).update(habits)
    for name, limit in limits.items():
        setattr(provider.limits, name, limit)


async def _add_tenant(run, name):
    rare = {"markup_percent": "12.5", "overage_policy": "absorb", "storage": "metadata", "retention_days": 0.05}
    settings = {field: value for field, value in rare.items() if run.random.random() < 0.25}
    owner = await run.add_tenant(name, pick(run, ("100", "100", "0.15", "0.02")), **settings)
    key = pick(run, (None, None, {"spend_limit": "0.03"}, {"customer_id": None}))
    if key:
        markup = "33" if "customer_id" in key else None
        if markup:
            customer = await owner.client.post("/v1/customers", {"name": "client", "markup_percent": markup})
            key = {"customer_id": customer["customer_id"]}
        run.note(f"and a key with {key}")
        run.add_key(owner.tenant, (await owner.client.post("/v1/keys", {"name": "app", **key}))["api_key"], markup)
