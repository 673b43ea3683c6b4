"""The short form of the simulation. `python -m tests.simulation --seed N` replays a seed that fails here."""

import pytest

from tests.simulation.mutations import without_looking, without_uniqueness
from tests.simulation.processes import CRASH, FREEZE
from tests.simulation.scenarios import STUCK, plain_run, random_run, sweep
from tests.simulation.stage import OWN, open_stage
from tests.support.world import KINDS

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.mark.parametrize("seed", range(20))
async def test_a_random_run_keeps_every_promise(stage, seed):
    assert (await random_run(stage, seed)).problems == []


async def test_random_runs_keep_every_promise_on_postgresql(postgres):
    with postgres.database() as url:
        async with open_stage(url) as stage:
            for seed in range(20, 24):
                assert (await random_run(stage, seed)).problems == [], seed


@pytest.mark.parametrize("kind", KINDS)
async def test_a_job_completes_after_a_crash_at_any_boundary(stage, kind):
    crashes = set()
    async for run in sweep(stage, kind, CRASH):
        assert run.problems == [], "\n".join(run.trace)
        [crash] = (line.partition("! crash ")[2] for line in run.trace if "! crash " in line)
        crashes.add(crash)
    for boundary in "provider upload", "provider create", "provider results", "blob: put", "commit: settle":
        assert {f"before {boundary}", f"after {boundary}"} <= crashes


@pytest.mark.parametrize("mishap", [CRASH, FREEZE])
async def test_answers_are_reused_after_a_mishap_at_any_boundary(stage, mishap):
    async for run in sweep(stage, "openai", mishap, reuse=True):
        assert run.problems == [], "\n".join(run.trace)
        assert run.exercised["item: reused"] == 3


async def test_a_seed_gives_the_same_run_on_a_used_gateway_as_on_a_new_one(stage):
    await random_run(stage, 0)
    traces = [(await random_run(stage, seed)).trace for seed in (1, 2)]
    async with open_stage() as fresh:
        assert [(await random_run(fresh, seed)).trace for seed in (2, 1)] == traces[::-1]
    assert traces[0] != traces[1]


@pytest.mark.parametrize(
    ("mutation", "boundary", "check"),
    [
        (without_uniqueness, "after commit: settle", "every_item_is_charged_once"),
        (without_looking, "after provider create", "no_batch_is_created_twice"),
    ],
)
async def test_the_checks_catch_a_broken_safeguard(mutation, boundary, check):
    async with open_stage() as stage:
        at = (await plain_run(stage, "openai")).boundaries.index(boundary)
        async with mutation(stage):
            assert (await plain_run(stage, "openai")).problems == []
            crashed = await plain_run(stage, "openai", CRASH, at)
    assert check in {problem.partition(":")[0] for problem in crashed.problems}


async def test_a_job_through_live_calls_survives_a_crash_at_each_boundary(stage):
    async for run in sweep(stage, OWN, CRASH):
        assert run.problems == [], "\n".join(run.trace)


async def test_a_deadline_is_met_with_a_stuck_provider_and_a_crash(stage):
    boundaries = (await plain_run(stage, STUCK)).boundaries
    for boundary in "after provider create", "before commit: hurry", "after provider cancel", "before commit: settle":
        run = await plain_run(stage, STUCK, CRASH, boundaries.index(boundary))
        assert run.problems == [], "\n".join(run.trace)
