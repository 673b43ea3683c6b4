"""What `tenants`, `keys` and their kin share: options that set things, and showing the replies."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from modelgate.cli.connect import Credential, with_gateway
from modelgate.cli.failures import Json
from modelgate.cli.terminal import say, show_json, show_table

if TYPE_CHECKING:
    from modelgate.cli.client import Client

# As an option's value, it removes the limit.
NONE = "none"
LISTS = ("models", "regions")
AMOUNTS = ("balance", "held", "available", "credit_limit", "spend_limit", "spent")

Models = Annotated[str | None, typer.Option(metavar="A,B", help=f"The models allowed, or '{NONE}' for no limit.")]
Markup = Annotated[str | None, typer.Option(metavar="PERCENT", help="Added to the price.")]
Suspended = Annotated[bool | None, typer.Option("--suspend/--resume", help="Stop or allow new and unsent work.")]


def given(**options: Any) -> Json:
    """The body that sets the options which were given."""

    def value(name: str, option: Any) -> Any:
        if option == NONE and name != "name":
            return None
        return [part.strip() for part in option.split(",")] if name in LISTS else option

    return {name: value(name, option) for name, option in options.items() if option is not None}


def path_of(base: str, identifier: str, *rest: str) -> str:
    return "/".join((base, quote(identifier, safe=""), *rest))


def show_reply(
    method: str,
    path: str,
    body: Json | None,
    as_json: bool,
    data: Path | None,
    config: Path | None,
    credential: Credential = "MODELGATE_API_KEY",
) -> None:
    """The whole of a command that makes one call."""

    async def action(api: "Client") -> None:
        record = await api.send(method, path, body)
        if as_json:
            show_json(record)
            return
        show_table([(name, _cell(value)) for name, value in record.items()])
        if "api_key" in record:
            say("Keep the api_key now: it is not shown again.")

    with_gateway(action, data, config, credential=credential)


def show_all(page: Json, columns: Sequence[str], as_json: bool, if_empty: str) -> None:
    records: list[Mapping[str, Any]] = page["data"]
    if as_json:
        show_json(page)
    elif records:
        show_table([[_cell(record[name]) for name in columns] for record in records], columns, AMOUNTS)
    else:
        say(if_empty)


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, list) else value
