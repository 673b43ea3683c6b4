"""`modelgate tenants`"""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from modelgate.cli.connect import with_gateway
from modelgate.cli.managing import Markup, Models, Suspended, given, path_of, show_all, show_reply
from modelgate.cli.options import AsJson, ConfigFile, Data

if TYPE_CHECKING:
    from modelgate.cli.client import Client

app = typer.Typer(
    help="Manage tenants and their money, with MODELGATE_ADMIN_TOKEN.\n\nExample: modelgate tenants create acme",
    no_args_is_help=True,
)

TENANTS = "/v1/admin/tenants"
COLUMNS = ("id", "balance", "held", "available", "credit_limit", "markup_percent", "storage", "suspended")

_call = partial(show_reply, credential="MODELGATE_ADMIN_TOKEN")

TenantId = Annotated[str, typer.Argument(metavar="TENANT", help="The tenant's id.")]


@app.command("list")
def list_tenants(as_json: AsJson = False, data: Data = None, config: ConfigFile = None) -> None:
    """List tenants with their balances.

    Example: modelgate tenants list --json
    """

    async def action(api: "Client") -> None:
        show_all(await api.list(TENANTS, {}), COLUMNS, as_json, "There are no tenants.")

    with_gateway(action, data, config, credential="MODELGATE_ADMIN_TOKEN")


@app.command()
def show(tenant: TenantId, as_json: AsJson = False, data: Data = None, config: ConfigFile = None) -> None:
    """Show a tenant's money and settings.

    Example: modelgate tenants show acme
    """
    _call("GET", path_of(TENANTS, tenant), None, as_json, data, config)


@app.command(
    "create", help="Make a prepaid tenant, and show its owner key once.\n\nExample: modelgate tenants create acme"
)
@app.command("update", help="Change a tenant's settings.\n\nExample: modelgate tenants update acme --credit-limit 50")
def create_or_update(
    context: typer.Context,
    tenant: TenantId,
    credit_limit: Annotated[str | None, typer.Option(metavar="USD", help="How far it may owe, or 'none'.")] = None,
    markup_percent: Markup = None,
    overage_policy: Annotated[Literal["charge", "absorb"] | None, typer.Option(help="Who pays past a hold.")] = None,
    storage: Annotated[Literal["full", "metadata"] | None, typer.Option(help="Whether content is kept.")] = None,
    retention_days: Annotated[float | None, typer.Option(metavar="DAYS", help="How long content is kept.")] = None,
    models: Models = None,
    regions: Annotated[str | None, typer.Option(metavar="A,B", help="The regions allowed, or 'none'.")] = None,
    suspended: Suspended = None,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    body = given(
        credit_limit=credit_limit,
        markup_percent=markup_percent,
        overage_policy=overage_policy,
        storage=storage,
        retention_days=retention_days,
        models=models,
        regions=regions,
        suspended=suspended,
    )
    if context.info_name == "create":
        _call("POST", TENANTS, {**body, "id": tenant}, as_json, data, config)
    else:
        _call("PATCH", path_of(TENANTS, tenant), body, as_json, data, config)


@app.command("credit", help="Add money.\n\nExample: modelgate tenants credit acme 100 --reference 'invoice 17'")
@app.command("refund", help="Give back money that was charged.\n\nExample: modelgate tenants refund acme 1.25")
@app.command("adjust", help="Correct the balance, up or down.\n\nExample: modelgate tenants adjust acme -- -0.5")
def change_balance(
    context: typer.Context,
    tenant: TenantId,
    amount: Annotated[str, typer.Argument(metavar="USD")],
    reference: Annotated[str | None, typer.Option(metavar="TEXT", help="Kept with the ledger entry.")] = None,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    route = {"credit": "credits", "refund": "refunds", "adjust": "adjustments"}[context.info_name or ""]
    _call("POST", path_of(TENANTS, tenant, route), {"amount": amount, "reference": reference}, as_json, data, config)


@app.command("issue-key")
def issue_key(tenant: TenantId, as_json: AsJson = False, data: Data = None, config: ConfigFile = None) -> None:
    """Issue another owner key, and show it once.

    Example: modelgate tenants issue-key acme
    """
    _call("POST", path_of(TENANTS, tenant, "keys"), None, as_json, data, config)
