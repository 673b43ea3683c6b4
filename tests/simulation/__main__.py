"""Runs the simulation: many seeds on all cores, or one with its trace."""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from itertools import groupby, product
from multiprocessing import get_context

import uvloop

from modelgate.server import tune_interpreter
from tests.simulation.mutations import MUTATIONS
from tests.simulation.processes import MISHAPS
from tests.simulation.scenarios import SWEPT, random_run, sweep
from tests.simulation.stage import open_stage
from tests.support.postgres import running_postgres


async def runs_of(stage, case):
    """A case is a seed, or the provider and mishap of a sweep."""
    return [await random_run(stage, case)] if isinstance(case, int) else [run async for run in sweep(stage, *case)]


async def run_cases(cases, database_url, options):
    exercised, failed = Counter(), []
    async with AsyncExitStack() as stack:
        stage = await stack.enter_async_context(open_stage(database_url))
        if options.mutation:
            await stack.enter_async_context(MUTATIONS[options.mutation](stage))
        tune_interpreter()
        started = time.process_time()
        for case in cases:
            for run in await runs_of(stage, case):
                exercised += run.exercised + Counter(runs=1)
                if options.seed is not None or (options.sweep and run.problems):
                    print("\n".join(run.trace))
                if run.problems:
                    first, *rest = run.problems[0].splitlines()
                    print(f"FAILED {case}: {first}", *rest[-1:], flush=True)
                    failed.append(case)
    return exercised, failed, time.process_time() - started


def run_share(cases, database_url, options):
    return uvloop.run(run_cases(cases, database_url, options))


def summarise(exercised):
    def topic(name):
        return name.split()[0].rstrip(":")

    for heading, names in groupby(sorted(exercised), topic):
        counts = (f"{name.removeprefix(heading).lstrip(': ')} {exercised[name]:,}".strip() for name in names)
        print(f"{heading}: {', '.join(counts)}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--seeds", type=int, metavar="N", help="run N seeds")
    what.add_argument("--seed", type=int, metavar="N", help="replay one seed, and print its trace")
    what.add_argument("--sweep", action="store_true", help="each mishap at each boundary of a plain job")
    parser.add_argument("--first", type=int, default=0, metavar="N", help="the first of --seeds (default: 0)")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), metavar="N", help="default: one a core")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--postgres", action="store_true", help="on a PostgreSQL server started for the purpose")
    where.add_argument("--mutation", choices=MUTATIONS, help="break this safeguard, to see the checks fail")
    options = parser.parse_args()

    if options.sweep:
        cases = list(product(SWEPT, MISHAPS))
    else:
        cases = [options.seed] if options.seeds is None else range(options.first, options.first + options.seeds)
    count = min(options.processes, len(cases))
    with ExitStack() as stack:
        server = options.postgres and stack.enter_context(running_postgres())
        urls = [stack.enter_context(server.database()) if server else None for _ in range(count)]
        pool = stack.enter_context(ProcessPoolExecutor(count, get_context("fork")))
        shares = [cases[index::count] for index in range(count)]
        counters, failures, seconds = zip(*pool.map(run_share, shares, urls, [options] * count), strict=True)
    exercised, failed = sum(counters, Counter()), sorted(case for share in failures for case in share)
    runs = exercised.pop("runs", 1)
    summarise(exercised)
    print(f"{runs:,} runs, {sum(seconds) / runs:.2f} s of CPU each; {len(failed)} failed", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
