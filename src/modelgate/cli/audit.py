"""`modelgate audit`"""

from typing import TYPE_CHECKING

from modelgate.cli.connect import with_gateway
from modelgate.cli.failures import Json
from modelgate.cli.options import AsJson, ConfigFile, Data
from modelgate.cli.process import FAILED
from modelgate.cli.terminal import count_of, show, show_json

if TYPE_CHECKING:
    from modelgate.cli.client import Client


def audit(as_json: AsJson = False, data: Data = None, config: ConfigFile = None) -> None:
    """Check balances, holds and counts against the ledger.

    Uses MODELGATE_ADMIN_TOKEN. Exits with 1 if anything does not add up.

    Example: modelgate audit --json
    """

    async def action(api: "Client") -> int:
        report = await api.get("/v1/admin/audit")
        (show_json if as_json else show_audit)(report)
        return 0 if report["ok"] else FAILED

    with_gateway(action, data, config, credential="MODELGATE_ADMIN_TOKEN")


def show_audit(report: Json) -> None:
    if report["ok"]:
        show("Audit ok: balances, holds and counts agree with the ledger and the items.")
    else:
        problems = report["problems"]
        show(f"The audit found {count_of(len(problems), 'problem')}:", *(f"  {problem}" for problem in problems))
