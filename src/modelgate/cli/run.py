"""`modelgate run`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from modelgate.cli.connect import connect
from modelgate.cli.failures import Failure
from modelgate.cli.options import AsJson, ConfigFile, Data, MaxCost, Model
from modelgate.cli.process import execute

# As in `jobs.manifest`, which is too heavy to import for `--help`.
Endpoint = Literal[
    "chat.completions", "responses", "embeddings", "moderations", "messages", "generate_content", "embed_content"
]


def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", readable=False, help="A manifest, in JSON Lines.")],
    model: Model = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", readable=False, help="Default: NAME.results.jsonl beside FILE."),
    ] = None,
    max_cost: MaxCost = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accept the quote without being asked.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start, and pay for, another job on the same input.")] = False,
    endpoint: Annotated[Endpoint | None, typer.Option(help="The dialect of FILE. Default: by its first line.")] = None,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Quote a manifest, run it and write its results.

    The same command on the same input rejoins its job and pays nothing twice. Exits with 0 if every item completed,
    3 if some did not, else 1.

    Example: modelgate run requests.jsonl --model gpt-4o-mini --max-cost 5
    """

    async def command() -> int:
        from modelgate.cli.manifest_file import ManifestFile
        from modelgate.cli.manifest_run import ManifestRun
        from modelgate.cli.output import Output
        from modelgate.cli.rejoin import Order

        manifest = ManifestFile(file)
        out = Output(output or file.with_name(f"{file.stem}.results.jsonl"))
        if out.path.exists() and out.path.samefile(file):
            raise Failure(f"The results would overwrite the input, {file}. Name another file with --output.")
        if out.is_standard and as_json:
            raise Failure("--json and --output - cannot share standard output.")
        order = Order(await manifest.digest(), endpoint or manifest.endpoint, model, max_cost)
        async with connect(data, config, workers=True) as api:
            return await ManifestRun(api, manifest, order, out, yes, fresh, as_json).carry_out()

    execute(command)
