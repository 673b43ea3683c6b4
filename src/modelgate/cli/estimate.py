"""`modelgate jobs estimate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

import typer

from modelgate.cli import table_options
from modelgate.cli.connect import with_gateway
from modelgate.cli.cost_table import can_run, show_costs
from modelgate.cli.failures import Failure, Json
from modelgate.cli.job_views import job_path
from modelgate.cli.options import AsJson, ConfigFile, Data, Endpoint
from modelgate.cli.terminal import show_json

if TYPE_CHECKING:
    from modelgate.cli.client import Client


def estimate(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", readable=False, help="A manifest, a draft's id, or with --prompt a table.")
    ],
    models: Annotated[
        list[str] | None, typer.Option("--model", metavar="MODEL", help="Only this model. May be repeated.")
    ] = None,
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
    """Compare what an input would cost on each model, in batches and live. Holds and sends nothing.

    Example: modelgate jobs estimate requests.jsonl --model gpt-4o-mini --model claude-haiku-4-5

    Example: modelgate jobs estimate reviews.csv --prompt 'Classify: {{ text }}' --max-tokens 50
    """

    chosen = [("model", name) for name in models or ()]

    async def compare(api: "Client") -> Json:
        from modelgate.cli.manifest_file import ManifestFile
        from modelgate.cli.table_run import TableFile, read_plan

        async def upload(lines: ManifestFile) -> Json:
            query = urlencode([("endpoint", endpoint or lines.endpoint), *chosen])
            return await api.upload(f"/v1/jobs/compare?{query}", lines.pieces)

        if plan := read_plan(file, prompt, system, schema, id_column, limit, max_tokens, sheet):
            async with TableFile(file, plan).opened() as table:
                await table.choose_endpoint(api, models[0] if models else None, endpoint)
                await table.make_requests()
                return await upload(table)
        if str(file).startswith("job_") and not file.suffix and not file.exists():
            return await api.post(f"{job_path(str(file), 'compare')}?{urlencode(chosen)}")
        return await upload(ManifestFile(file))

    async def action(api: "Client") -> None:
        costs = await compare(api)
        if as_json:
            show_json(costs)
        else:
            show_costs(costs, names_all=bool(models))
        if not any(map(can_run, costs["models"])):
            raise Failure("No model can run this input." if costs["models"] else "This key has no model to use.")

    with_gateway(action, data, config)
