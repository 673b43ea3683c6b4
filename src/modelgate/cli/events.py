"""`modelgate events`"""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple
from urllib.parse import quote

import typer

from modelgate.callbacks import InvalidSignature, verify
from modelgate.cli.connect import Credential, with_gateway
from modelgate.cli.failures import Failure, Json
from modelgate.cli.options import AsJson, ConfigFile, Data, Host, Port
from modelgate.cli.process import FAILED, execute, on_stop
from modelgate.cli.terminal import say, show, show_json, show_table

if TYPE_CHECKING:
    from modelgate.cli.client import Client

app = typer.Typer(help="Watch, list and send callback events.\n\nExample: modelgate events list", no_args_is_help=True)

SECRET_VARIABLE = "MODELGATE_CALLBACK_SECRET"
MAX_EVENT_BYTES = 100_000_000
# An attempt that is under way, and then our own.
ATTEMPT_PATIENCE_SECONDS = 35
POLL_SECONDS = 0.2

AsOperator = Annotated[bool, typer.Option("--operator", help="The operator's events, with MODELGATE_ADMIN_TOKEN.")]


class Audience(NamedTuple):
    root: str
    credential: Credential

    @classmethod
    def of(cls, operator: bool) -> "Audience":
        return cls("/v1/admin", "MODELGATE_ADMIN_TOKEN") if operator else cls("/v1", "MODELGATE_API_KEY")


@app.command()
def listen(host: Host = "127.0.0.1", port: Port = 9000, as_json: AsJson = False) -> None:
    """Receive events, verify them and print them.

    Reads the callback's secret from MODELGATE_CALLBACK_SECRET. An event that does not verify is answered with 400.

    Example: modelgate events listen --port 9000
    """

    async def command() -> None:
        import asyncio

        from aiohttp import web

        secret = os.environ.get(SECRET_VARIABLE, "").strip()
        if not secret:
            raise Failure(f"Set {SECRET_VARIABLE} to the secret that PUT /v1/callback gave you.")

        async def receive(request: web.Request) -> web.Response:
            try:
                event = verify(await request.read(), request.headers, secret)
            except InvalidSignature as error:
                say(f"Refused a call: {error}")
                return web.Response(status=400, text=str(error))
            heading = f"{event['occurred_at']}  {event['event_id']}  {event['event']}"
            show(json.dumps(event) if as_json else f"{heading}  {json.dumps(event['data'], ensure_ascii=False)}")
            return web.Response(status=204)

        receiver = web.Application(client_max_size=MAX_EVENT_BYTES)
        receiver.router.add_post("/{path:.*}", receive)
        runner = web.AppRunner(receiver)
        await runner.setup()
        site = web.TCPSite(runner, host, port)
        try:
            await site.start()
        except OSError as error:
            raise Failure(f"Cannot listen on {host}:{port}: {error.strerror}") from None
        stopped = asyncio.Event()
        on_stop(stopped.set)
        say(f"Listening on {site.name}. The gateway needs this host in callbacks.allow_hosts.")
        await stopped.wait()
        await runner.cleanup()

    execute(command)


@app.command("list")
def list_events(
    event: Annotated[str | None, typer.Option(metavar="NAME", help="Only events of this kind.")] = None,
    status: Annotated[
        str | None, typer.Option("--status", metavar="STATUS", help="pending, delivered or failed.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many to list.")] = 20,
    operator: AsOperator = False,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """List events, newest first.

    Example: modelgate events list --status failed
    """
    audience = Audience.of(operator)

    async def action(api: "Client") -> None:
        page = await api.list(f"{audience.root}/events", {"event": event, "status": status}, limit)
        if as_json:
            show_json(page)
        elif page["data"]:
            _show_events(page["data"])
        else:
            say("There are no such events." if event or status else "There are no events yet.")
        if page["next"]:
            say("There are more. Raise --limit to list them.")

    with_gateway(action, data, config, credential=audience.credential)


@app.command()
def replay(
    event_id: Annotated[str, typer.Argument(metavar="EVENT", help="The event's id.")],
    operator: AsOperator = False,
    as_json: AsJson = False,
    data: Data = None,
    config: ConfigFile = None,
) -> None:
    """Send an event again, with the same id and body.

    Waits for the attempt, and exits with 1 unless the receiver accepts.

    Example: modelgate events replay 01J...
    """
    _send(f"events/{quote(event_id, safe='')}/replay", Audience.of(operator), as_json, data, config)


@app.command("test")
def send_test(
    operator: AsOperator = False, as_json: AsJson = False, data: Data = None, config: ConfigFile = None
) -> None:
    """Send a test event to the callback.

    Waits for the attempt, and exits with 1 unless the receiver accepts.

    Example: modelgate events test
    """
    _send("callback/test", Audience.of(operator), as_json, data, config)


def _send(path: str, audience: Audience, as_json: bool, data: Path | None, config: Path | None) -> None:
    async def action(api: "Client") -> int:
        import asyncio

        event = queued = await api.post(f"{audience.root}/{path}")
        for _ in range(int(ATTEMPT_PATIENCE_SECONDS / POLL_SECONDS)):
            await asyncio.sleep(POLL_SECONDS)
            event = await api.get(f"{audience.root}/events/{queued['event_id']}")
            if len(event["attempts"]) > len(queued["attempts"]):
                break
        else:
            say("No attempt has ended yet. The event stays queued. Is a worker running?")
        if as_json:
            show_json(event)
        else:
            _show_events([event])
        return 0 if event["status"] == "delivered" else FAILED

    with_gateway(action, data, config, credential=audience.credential, workers=True)


def _show_events(events: list[Json]) -> None:
    def row(event: Json) -> tuple[object, ...]:
        error = event["attempts"][-1]["error"] if event["attempts"] else None
        return event["event_id"], event["event"], event["occurred_at"], event["status"], len(event["attempts"]), error

    show_table(map(row, events), ("Id", "Event", "Occurred", "Status", "Attempts", "Error"), numbers=("Attempts",))
