"""`modelgate run`"""

from pathlib import Path
from typing import Annotated

import typer

from modelgate.cli import table_options
from modelgate.cli.connect import connect
from modelgate.cli.deadlines import FinishBy
from modelgate.cli.failures import Failure
from modelgate.cli.options import AsJson, ConfigFile, Data, Endpoint, MaxCost, Model
from modelgate.cli.process import execute


def run(
    file: Annotated[Path, typer.Argument(metavar="FILE", readable=False, help="A manifest, or with --prompt a table.")],
    model: Model = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", readable=False, help="Default: NAME.results.EXT beside FILE."),
    ] = None,
    max_cost: MaxCost = None,
    finish_by: FinishBy = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accept the quote without being asked.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start, and pay for, another job on the same input.")] = False,
    reuse: Annotated[bool, typer.Option("--reuse", help="Take answers that you have had before, free.")] = False,
    endpoint: Endpoint = None,
    prompt: table_options.Prompt = None,
    system: table_options.System = None,
    schema: table_options.SchemaFile = None,
    id_column: table_options.IdColumn = None,
    limit: table_options.Limit = None,
    max_tokens: table_options.MaxTokens = None,
    sheet: table_options.Sheet = None,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Quote a manifest or a table, run it and write its results.

    The same command on the same input rejoins its job and pays nothing twice. Exits with 0 if every item completed,
    3 if some did not, else 1.

    Example: modelgate run requests.jsonl --model gpt-4o-mini --max-cost 5

    Example: modelgate run reviews.csv --model gpt-4o-mini --prompt 'Classify: {{ text }}'
    """

    async def command() -> int:
        from modelgate.cli.manifest_file import ManifestFile
        from modelgate.cli.manifest_run import ManifestRun
        from modelgate.cli.output import Output
        from modelgate.cli.rejoin import Order
        from modelgate.cli.table_run import TableFile, TableRun, read_plan

        def output_or(suffix: str) -> Output:
            out = Output(output or file.with_name(f"{file.stem}.results{suffix}"))
            if out.path.exists() and out.path.samefile(file):
                raise Failure(f"The results would overwrite the input, {file}. Name another file with --output.")
            if out.is_standard and as_json:
                raise Failure("--json and --output - cannot share standard output.")
            return out

        plan = read_plan(file, prompt, system, schema, id_column, limit, max_tokens, sheet)
        if plan:
            if not model:
                raise Failure("A table needs --model, such as: --model gpt-4o-mini")
            async with TableFile(file, plan).opened() as table, connect(data, config, workers=True) as api:
                await table.settle(api, model, endpoint, output)
                order = Order(await table.digest(), table.endpoint, model, max_cost, reuse, finish_by)
                out = output_or(f".{table.answers_as}")
                return await TableRun(api, table, order, out, yes, fresh, as_json).carry_out()
        manifest = ManifestFile(file)
        out = output_or(".jsonl")
        order = Order(await manifest.digest(), endpoint or manifest.endpoint, model, max_cost, reuse, finish_by)
        async with connect(data, config, workers=True) as api:
            return await ManifestRun(api, manifest, order, out, yes, fresh, as_json).carry_out()

    execute(command)
