"""`modelgate usage`"""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from modelgate.cli.connect import with_gateway
from modelgate.cli.failures import Json
from modelgate.cli.jobs import OutputFile
from modelgate.cli.managing import path_of
from modelgate.cli.options import AsJson, ConfigFile, Data
from modelgate.cli.terminal import say, show_json, show_table

if TYPE_CHECKING:
    from modelgate.cli.client import Client, Query

app = typer.Typer(
    help="Report and export what was used and charged.\n\nExample: modelgate usage show --by model",
    no_args_is_help=True,
)

FILTERS = {name: f"{name}_id" for name in ("project", "group", "key", "customer", "job", "tenant")}
FILTERS |= {"model": "model", "kind": "kind"}
# Each column of the usage table, and where a row has it.
FIGURES = {
    "ITEMS": ("counts", "submitted"),
    "COMPLETED": ("counts", "completed"),
    "FAILED": ("counts", "failed"),
    "TOKENS IN": ("tokens", "input"),
    "TOKENS OUT": ("tokens", "output"),
    "HELD USD": ("cost", "held"),
    "SETTLED USD": ("cost", "settled"),
    "SAVED USD": ("cost", "saved"),
}
BALANCE_LINES = ("opening_balance", "credits", "refunds", "adjustments", "charges", "closing_balance")


def _filters(given: list[str] | None) -> list[str] | None:
    for text in given or ():
        name, _, value = text.partition("=")
        if name not in FILTERS or not value:
            raise typer.BadParameter(f"give NAME=VALUE, where NAME is one of: {', '.join(FILTERS)}")
    return given


First = Annotated[str | None, typer.Option("--from", metavar="DAY", help="The first UTC day, such as 2027-01-01.")]
Last = Annotated[str | None, typer.Option("--to", metavar="DAY", help="The last UTC day, included.")]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", callback=_filters, help=f"Only this {', '.join(FILTERS)}. May be repeated."),
]
Admin = Annotated[bool, typer.Option("--admin", help="Every tenant's work, with MODELGATE_ADMIN_TOKEN.")]
Limit = Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="How many rows to show.")]


@app.command()
def show(
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Group by project, group, key, customer, provider, model, day, job or kind; with --admin also tenant "
            "or account. May be repeated.",
        ),
    ] = None,
    first: First = None,
    last: Last = None,
    only: Only = None,
    dearest: Annotated[bool, typer.Option("--dearest", help="Put the dearest first.")] = False,
    limit: Limit = 1000,
    admin: Admin = False,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Show items, tokens and cost, by the day of the submit. --json also has retries, times and estimates.

    Example: modelgate usage show --by model --from 2027-01-01 --only kind=batch
    """
    query = {"group_by": ",".join(by or ()), "order": "cost" if dearest else "group", "limit": limit}
    _report("", {**query, **_chosen(first, last, only, admin)}, _show_usage, admin, as_json, data, config)


@app.command()
def errors(
    first: First = None,
    last: Last = None,
    only: Only = None,
    limit: Limit = 20,
    admin: Admin = False,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Show the commonest validation errors, refused submissions included.

    Example: modelgate usage errors --only model=small
    """

    def table(report: Json) -> None:
        _show_rows(report["data"], ("code", "field", "endpoint", "model", "stage"), ("count",))

    _report("/errors", {"limit": limit, **_chosen(first, last, only, admin)}, table, admin, as_json, data, config)


@app.command()
def providers(
    first: First = None,
    last: Last = None,
    only: Only = None,
    limit: Limit = 1000,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Show the providers' cost by account and day, with margin and losses. Uses MODELGATE_ADMIN_TOKEN.

    Example: modelgate usage providers --from 2027-01-01 --to 2027-01-31
    """

    def table(report: Json) -> None:
        rows = [*report["data"], {**report["total"], "account": "Total"}]
        _show_rows(rows, ("account", "day"), ("provider_cost", "settled", "margin", "losses"))

    _report("/providers", {"limit": limit, **_chosen(first, last, only, True)}, table, True, as_json, data, config)


@app.command()
def export(
    by: Annotated[Literal["job", "item"], typer.Option(help="What each row is about.")] = "job",
    file_format: Annotated[
        Literal["csv", "jsonl", "focus"], typer.Option("--format", help="The rows' format.")
    ] = "csv",
    output: OutputFile = Path("-"),
    first: First = None,
    last: Last = None,
    only: Only = None,
    admin: Admin = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Write a row for each job or item. Their costs add up to the ledger.

    Example: modelgate usage export --by item --format focus --output january.csv
    """
    query = {"by": by, "format": file_format, **_chosen(first, last, only, admin)}
    _run(lambda api: _save(api, f"{_root(admin)}/export", query, output), admin, data, config)


@app.command()
def statement(
    month: Annotated[str, typer.Argument(metavar="MONTH", help="Such as 2027-01.")],
    customer: Annotated[str | None, typer.Option(metavar="ID", help="This customer's, in its own price.")] = None,
    tenant: Annotated[str | None, typer.Option(metavar="ID", help="This tenant's, with MODELGATE_ADMIN_TOKEN.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Show a month's balances, credits and charges, by the day of the charge.

    Example: modelgate usage statement 2027-01 --csv > january.csv
    """
    root = path_of("/v1/admin/tenants", tenant) if tenant else "/v1"
    path, query = path_of(f"{root}/statements", month), {"customer_id": customer}

    async def action(api: "Client") -> None:
        if as_csv:
            await _save(api, path, {**query, "format": "csv"}, Path("-"))
        else:
            (show_json if as_json else _show_statement)(await api.get(path, query))

    _run(action, bool(tenant), data, config)


def _chosen(first: str | None, last: str | None, only: list[str] | None, admin: bool) -> "Query":
    equal = {FILTERS[name]: value for name, _, value in (text.partition("=") for text in only or ())}
    if "tenant_id" in equal and not admin:
        raise typer.BadParameter("only --admin can choose a tenant", param_hint="--only")
    return {"from": first, "to": last, **equal}


def _root(admin: bool) -> str:
    return "/v1/admin/usage" if admin else "/v1/usage"


def _run(action: Callable[["Client"], Awaitable[None]], admin: bool, data: Path | None, config: Path | None) -> None:
    with_gateway(action, data, config, credential="MODELGATE_ADMIN_TOKEN" if admin else "MODELGATE_API_KEY")


def _report(
    path: str,
    query: "Query",
    table: Callable[[Json], None],
    admin: bool,
    as_json: bool,
    data: Path | None,
    config: Path | None,
) -> None:
    async def action(api: "Client") -> None:
        report = await api.get(_root(admin) + path, query)
        if as_json:
            show_json(report)
        elif report["data"]:
            table(report)
        else:
            say("There is nothing to report for this period.")
        if report["next"]:
            say("There are more rows. Raise --limit, or choose less work.")

    _run(action, admin, data, config)


async def _save(api: "Client", path: str, query: "Query", output: Path) -> None:
    from modelgate.cli.download import download_lines
    from modelgate.cli.output import Output

    with Output(output).writing() as file:
        await download_lines(api, path, query, file)


def _show_usage(report: Json) -> None:
    groups, names = list(report["data"][0]["group"]), report["names"]
    figures = FIGURES | ({"MARGIN USD": ("operator", "margin")} if "operator" in report["total"] else {})

    def line(labels: Sequence[str | None], row: Json) -> list[object]:
        return [*labels, *(row[part][name] for part, name in figures.values())]

    def label(value: str | None) -> str | None:
        return f"{names[value]} ({value})" if value in names else value

    rows = [line(list(map(label, row["group"].values())), row) for row in report["data"]]
    if groups:
        rows.append(line(["Total", *[""] * (len(groups) - 1)], report["total"]))
    show_table(rows, [*map(str.upper, groups), *figures], figures)


def _show_statement(month: Json) -> None:
    show_table(
        [(name.replace("_", " ").capitalize(), month[name]) for name in BALANCE_LINES], (month["month"], "USD"), ["USD"]
    )
    if month["charges_by_model"]:
        print()
        _show_rows(month["charges_by_model"], ("model", "kind"), ("items", "amount"))
    if not month["is_final"]:
        say("This month is not over, so its figures can still change.")


def _show_rows(rows: Sequence[Json], texts: Sequence[str], numbers: Sequence[str]) -> None:
    header = [name.replace("_", " ").upper() for name in (*texts, *numbers)]
    show_table(([row[name] for name in (*texts, *numbers)] for row in rows), header, header[len(texts) :])
