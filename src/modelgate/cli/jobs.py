"""`modelgate jobs`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from modelgate.cli.connect import with_gateway
from modelgate.cli.failures import Failure, Json
from modelgate.cli.job_views import has_ended, job_path, show_job, show_jobs
from modelgate.cli.options import AsJson, ConfigFile, Data, MaxCost, Model
from modelgate.cli.process import INCOMPLETE
from modelgate.cli.terminal import confirm, count_of, say, show_json

if TYPE_CHECKING:
    from modelgate.cli.client import Client

app = typer.Typer(help="List, follow and manage batch jobs.\n\nExample: modelgate jobs list", no_args_is_help=True)

JobId = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]
OutputFile = Annotated[
    Path, typer.Option("--output", "-o", metavar="OUT", readable=False, help="A file, or - for standard output.")
]


@app.command("list")
def list_jobs(
    status: Annotated[str | None, typer.Option("--status", metavar="STATUS", help="Only jobs in this state.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many to list.")] = 20,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """List jobs, newest first.

    Example: modelgate jobs list --status running
    """

    async def action(api: "Client") -> None:
        page = await api.list("/v1/jobs", {"status": status}, limit)
        if as_json:
            show_json(page)
        elif page["data"]:
            show_jobs(page["data"])
        else:
            say(f"No job is {status}." if status else "There are no jobs yet. Start one with: modelgate run FILE")
        if page["next"]:
            say("There are more. Raise --limit to list them.")

    with_gateway(action, data, config)


@app.command()
def show(job_id: JobId, as_json: AsJson = False, data: Data = None, config: ConfigFile = None) -> None:
    """Show a job's state, counts and cost.

    Example: modelgate jobs show job_01J...
    """

    async def action(api: "Client") -> None:
        _print(await api.get(job_path(job_id)), as_json)

    with_gateway(action, data, config)


@app.command()
def watch(job_id: JobId, as_json: AsJson = False, data: Data = None, config: ConfigFile = None) -> None:
    """Follow a job to its end.

    Exits with 0 if every item completed, 3 if some did not, else 1.

    Example: modelgate jobs watch job_01J...
    """

    async def action(api: "Client") -> int:
        return await _follow(api, await api.get(job_path(job_id)), as_json)

    with_gateway(action, data, config, workers=True)


@app.command()
def results(
    job_id: JobId,
    output: OutputFile = Path("-"),
    include_retries: Annotated[bool, typer.Option("--include-retries", help="Fold in later retry jobs.")] = False,
    _: Annotated[bool, typer.Option("--json", help="Results are always JSON Lines.")] = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Write a job's results, one JSON line for each item.

    Example: modelgate jobs results job_01J... --output answers.jsonl
    """

    async def action(api: "Client") -> None:
        from modelgate.cli.download import download_results
        from modelgate.cli.output import Output

        out = Output(output)
        job = await api.get(job_path(job_id))
        with out.writing() as file:
            tally = await download_results(api, job, file, include_retries)
            if tally.answers_gone:
                gone = f"This job no longer has {tally.answers_gone:,} of its answers: they were erased or have lapsed."
                if not out.is_standard and output.is_file():
                    raise Failure(gone, f"{output} was left as it is.")
                say(gone)
        _say_if_partial(job)
        if not out.is_standard:
            say(f"Wrote {count_of(tally.counts.total(), 'result')} to {output}.")

    with_gateway(action, data, config)


@app.command()
def cancel(job_id: JobId, as_json: AsJson = False, data: Data = None, config: ConfigFile = None) -> None:
    """Stop a job.

    What the provider has already answered is delivered and billed.

    Example: modelgate jobs cancel job_01J...
    """

    async def action(api: "Client") -> None:
        from modelgate.cli.watch import watch

        job = await api.post(job_path(job_id, "cancel"))
        if api.is_embedded:
            # This gateway ends with the command, so it stays until the provider has been told.
            job = await watch(api, job, lambda job: has_ended(job) or job["waiting_reason"] == "provider_cancelling")
        _print(job, as_json)
        if not has_ended(job):
            say(f"The provider may take a while to stop. To follow it: modelgate jobs watch {job_id}")

    with_gateway(action, data, config, workers=True)


@app.command()
def retry(
    job_id: JobId,
    error_class: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="Only items that failed this way. May be repeated.")
    ] = None,
    model: Model = None,
    max_cost: MaxCost = None,
    follow: Annotated[bool, typer.Option("--watch", help="Follow the new job to its end.")] = False,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Submit an ended job's retryable items as a new job.

    Without MODELGATE_URL the new job is always watched, as nothing else would send it.

    Example: modelgate jobs retry job_01J... --error-class expired
    """

    async def action(api: "Client") -> int:
        options = {"error_classes": error_class, "model": model, "max_cost": max_cost}
        given = {name: value for name, value in options.items() if value}
        job = await api.post(job_path(job_id, "retry"), given)
        say(f"Submitted job {job['job_id']}, which retries {count_of(job['counts']['submitted'], 'item')}.")
        if follow or api.is_embedded:
            return await _follow(api, job, as_json)
        _print(job, as_json)
        return 0

    with_gateway(action, data, config, workers=True)


@app.command()
def usage(
    job_id: JobId,
    output: OutputFile = Path("-"),
    file_format: Annotated[Literal["csv", "jsonl"], typer.Option("--format", help="The records' format.")] = "csv",
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format jsonl.")] = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Write a job's costs, one record for each item.

    Example: modelgate jobs usage job_01J... --output costs.csv
    """

    async def action(api: "Client") -> None:
        from modelgate.cli.download import download_usage
        from modelgate.cli.output import Output

        out = Output(output)
        job = await api.get(job_path(job_id))
        with out.writing() as file:
            await download_usage(api, job, file, "jsonl" if as_json else file_format)
        _say_if_partial(job)

    with_gateway(action, data, config)


@app.command()
def erase(
    job_id: JobId,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Erase a job's prompts and answers for good.

    They go from the gateway and from the provider. Usage, hashes and the ledger stay.

    Example: modelgate jobs erase job_01J... --yes
    """

    async def action(api: "Client") -> None:
        if not (yes or (sys.stdin.isatty() and await confirm("Erase this job's prompts and answers for good?"))):
            raise Failure("Nothing was erased. Add --yes to erase without being asked.")
        _print(await api.delete(job_path(job_id, "content")), as_json)

    with_gateway(action, data, config)


async def _follow(api: "Client", job: Json, as_json: bool) -> int:
    from asyncio import CancelledError

    from modelgate.cli.watch import watch, what_goes_on

    try:
        job = await watch(api, job)
    except CancelledError as stop:
        stop.add_note(what_goes_on(api, job["job_id"]))
        stop.add_note(f"  To rejoin it: modelgate jobs watch {job['job_id']}")
        raise
    _print(job, as_json)
    return 0 if job["status"] == "completed" else INCOMPLETE


def _print(job: Json, as_json: bool) -> None:
    (show_json if as_json else show_job)(job)


def _say_if_partial(job: Json) -> None:
    if not has_ended(job):
        say(f"This job is {job['status']}: only the items that have ended so far are included.")
