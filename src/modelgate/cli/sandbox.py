"""`modelgate sandbox`"""

from typing import Annotated

import typer

from modelgate.cli.options import Host, Port
from modelgate.cli.process import FAILED
from modelgate.cli.terminal import say, show


def sandbox(
    host: Host = "127.0.0.1",
    port: Port = 0,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides ids and the order of results.")] = 0,
    batch_seconds: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How long a batch takes.")] = 0,
    record_work: Annotated[bool, typer.Option(help="Keep a record of each item, in memory.")] = True,
) -> None:
    """Run simulated OpenAI, Anthropic and Gemini providers.

    Prints the variables that point a gateway, or an official SDK, at them.

    Example: modelgate sandbox --port 9090 --batch-seconds 5
    """
    from modelgate.sandbox import Sandbox, serve
    from modelgate.settings import USUAL_BASE_URLS, USUAL_KEY_VARIABLES

    def announce(box: Sandbox) -> None:
        say(f"Simulated providers are listening on {box.url}. Paste these lines into another shell:")
        for kind, key_variable in USUAL_KEY_VARIABLES.items():
            provider = box.providers[kind]
            show(f"export {key_variable}={provider.api_key}", f"export {USUAL_BASE_URLS[kind][0]}={provider.base_url}")

    try:
        serve(host, port, seed, batch_seconds, record_work, announce)
    except OSError as error:
        say(f"Error: Cannot listen on {host}:{port}: {error.strerror}")
        raise typer.Exit(FAILED) from None
