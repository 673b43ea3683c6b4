"""Follows a job to its end, with its progress on standard error."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from modelgate.cli.client import Client
from modelgate.cli.failures import Failure, Json
from modelgate.cli.job_views import has_ended, items_ended, job_path, state_in_words
from modelgate.cli.terminal import plain, say

# The pause is a share of the time spent so far: a small job ends promptly, and a long one costs few calls.
PAUSE_SHARE = 0.1
SHORTEST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 3
LOG_SECONDS = 10


async def watch(api: Client, job: Json, until: Callable[[Json], bool] = has_ended) -> Json:
    if job["status"] == "draft":
        raise Failure(f"Job {job['job_id']} is a draft. It does not run until it is submitted.")
    if until(job):
        return job
    started = time.monotonic()
    with _bar() if sys.stderr.isatty() else _log() as report:
        report(job)
        while not until(job):
            pause = (time.monotonic() - started) * PAUSE_SHARE
            await asyncio.sleep(min(max(pause, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS))
            job = await api.get(job_path(job["job_id"]))
            report(job)
    return job


def what_goes_on(api: Client, job_id: str) -> str:
    """For someone who stops watching."""
    if api.is_embedded:
        return f"Job {job_id} goes on at the provider. The rest is sent, and answers are collected, when you rejoin it."
    return f"Job {job_id} goes on."


@contextmanager
def _bar() -> Iterator[Callable[[Json], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    words = TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold"))
    columns = (SpinnerColumn(), BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn(), words)
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=5) as progress:
        task = progress.add_task("", visible=False)
        yield lambda job: progress.update(
            task,
            total=job["counts"]["submitted"],
            completed=items_ended(job),
            description=plain(state_in_words(job)),
            visible=True,
        )


@contextmanager
def _log() -> Iterator[Callable[[Json], None]]:
    """A line for each change of state, and one now and then while only the count moves."""
    last_state, last_ended, quiet_until = "", 0, 0.0

    def report(job: Json) -> None:
        nonlocal last_state, last_ended, quiet_until
        state, ended = state_in_words(job), items_ended(job)
        if state != last_state or (ended != last_ended and time.monotonic() >= quiet_until):
            say(f"{ended:,}/{job['counts']['submitted']:,} {state}")
            last_state, last_ended, quiet_until = state, ended, time.monotonic() + LOG_SECONDS

    yield report
