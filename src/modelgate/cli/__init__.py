"""The `modelgate` command. A noun is one file, registered here.

Whatever this file imports is paid for by `--help`, so commands import Rich, aiohttp and the server only as they run.
"""

import typer

from modelgate.cli import audit, demo, estimate, events, jobs, run, sandbox, scopes, serve, tenants, usage

app = typer.Typer(
    help="Model Gate: an AI API gateway that holds the money first and bills each item exactly once.\n\n"
    "Commands use the gateway at MODELGATE_URL, or else start one of their own for as long as they run.\n\n"
    "Example: modelgate run requests.jsonl",
    no_args_is_help=True,
    add_completion=False,
    # Rich's help and tracebacks would double the start-up time, and its tracebacks can show secrets.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in demo.demo, run.run, serve.serve, sandbox.sandbox, audit.audit:
    app.command()(command)
jobs.app.command()(estimate.estimate)
app.add_typer(jobs.app, name="jobs")
app.add_typer(tenants.app, name="tenants")
for noun in scopes.apps:
    app.add_typer(noun)
app.add_typer(usage.app, name="usage")
app.add_typer(events.app, name="events")


def main() -> None:
    try:
        app(prog_name="modelgate")
    except SystemExit as stop:
        # Typer ends a mistyped command with 2, but the statuses that scripts are promised are 0, 1 and 3.
        raise SystemExit(1 if stop.code == 2 else stop.code) from None
