"""`modelgate keys`, `groups`, `projects` and `customers`: one set of commands serves all four."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from modelgate.cli.connect import with_gateway
from modelgate.cli.managing import Models, Suspended, given, path_of, show_all, show_reply
from modelgate.cli.options import AsJson, ConfigFile, Data

if TYPE_CHECKING:
    from modelgate.cli.client import Client

COLUMNS = ("name", "spend_limit", "spend_period", "spent", "held", "suspended")

ScopeId = Annotated[str, typer.Argument(metavar="ID")]


def _commands(kind: str, more_columns: tuple[str, ...] = ()) -> typer.Typer:
    command, base = f"modelgate {kind}s", f"/v1/{kind}s"
    app = typer.Typer(
        name=f"{kind}s",
        help=f"Manage {kind}s and their limits, with an owner key.\n\nExample: {command} list",
        no_args_is_help=True,
    )

    def only(owner: str, **option: Any) -> Any:
        """An option that other kinds do not show. The gateway refuses it for them, by name."""
        return typer.Option(hidden=kind != owner, **option)

    @app.command("list", help=f"List {kind}s with their spend.\n\nExample: {command} list --json")
    def list_all(as_json: AsJson = False, data: Data = None, config: ConfigFile = None) -> None:
        async def action(api: "Client") -> None:
            columns = (f"{kind}_id", *COLUMNS, *more_columns)
            show_all(
                await api.list(base, {}), columns, as_json, f"There are none. Make one with: {command} create NAME"
            )

        with_gateway(action, data, config)

    @app.command(help=f"Show a {kind}'s limits and spend.\n\nExample: {command} show ID")
    def show(scope_id: ScopeId, as_json: AsJson = False, data: Data = None, config: ConfigFile = None) -> None:
        show_reply("GET", path_of(base, scope_id), None, as_json, data, config)

    @app.command("create", help=f"Make a {kind} with this name.\n\nExample: {command} create nightly --spend-limit 5")
    @app.command("update", help=f"Change the {kind} with this id.\n\nExample: {command} update ID --spend-limit none")
    def create_or_update(
        context: typer.Context,
        subject: Annotated[str, typer.Argument(metavar="NAME|ID")],
        name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="A new name.")] = None,
        spend_limit: Annotated[str | None, typer.Option(metavar="USD", help="For each period, or 'none'.")] = None,
        spend_period: Annotated[Literal["total", "day", "week", "month"] | None, typer.Option(help="In UTC.")] = None,
        threshold_percent: Annotated[str | None, typer.Option(metavar="PERCENT", help="When to warn.")] = None,
        models: Models = None,
        suspended: Suspended = None,
        markup_percent: str | None = only("customer", default=None, metavar="PERCENT", help="Added to your price."),
        group_id: str | None = only("key", default=None, metavar="ID", help="The group that it counts in."),
        project_id: str | None = only("key", default=None, metavar="ID", help="The project that it works in."),
        customer_id: str | None = only("key", default=None, metavar="ID", help="The customer that it belongs to."),
        requests_per_minute: str | None = only("key", default=None, metavar="N", help="For live and async calls."),
        as_json: AsJson = False,
        data: Data = None,
        config: ConfigFile = None,
    ) -> None:
        body = given(
            name=name,
            spend_limit=spend_limit,
            spend_period=spend_period,
            threshold_percent=threshold_percent,
            models=models,
            suspended=suspended,
            markup_percent=markup_percent,
            group_id=group_id,
            project_id=project_id,
            customer_id=customer_id,
            requests_per_minute=requests_per_minute,
        )
        if context.info_name == "create":
            show_reply("POST", base, {"name": subject, **body}, as_json, data, config)
        else:
            show_reply("PATCH", path_of(base, subject), body, as_json, data, config)

    return app


keys = _commands("key", ("revoked_at",))
apps = (keys, _commands("group"), _commands("project"), _commands("customer", ("markup_percent",)))


@keys.command("rotate", help="Give a key a new secret, shown once.\n\nExample: modelgate keys rotate ID")
@keys.command("revoke", help="Stop a key for good.\n\nExample: modelgate keys revoke ID")
def rotate_or_revoke(
    context: typer.Context, key_id: ScopeId, as_json: AsJson = False, data: Data = None, config: ConfigFile = None
) -> None:
    show_reply("POST", path_of("/v1/keys", key_id, context.info_name or ""), None, as_json, data, config)
