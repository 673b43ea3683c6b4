"""`modelgate serve`"""

import sys
from typing import Annotated, Literal

import typer

from modelgate.cli.options import ConfigFile, Data, Host, Port, config_file, data_folder
from modelgate.cli.process import execute, on_stop
from modelgate.cli.terminal import say


def serve(
    config: ConfigFile = None,
    data: Data = None,
    host: Host = "127.0.0.1",
    port: Port = 8080,
    role: Annotated[Literal["all", "api", "worker"], typer.Option(help="What this process does.")] = "all",
) -> None:
    """Run the gateway: its API and its workers.

    A provider is on when its key is set: OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY.

    Example: modelgate serve --data ./data --port 8080
    """

    async def command() -> None:
        import asyncio

        stop = asyncio.Event()
        on_stop(stop.set)

        import structlog

        from modelgate.cli.embedded import NO_PROVIDER, settings_failures
        from modelgate.logs import configure_logs
        from modelgate.server import serving, tune_interpreter
        from modelgate.settings import CREDENTIALS_FILE, Environment, load_config
        from modelgate.startup import open_gateway

        configure_logs()
        log = structlog.get_logger()
        folder = data_folder(data)

        def announce(made: dict[str, str]) -> None:
            path = folder / CREDENTIALS_FILE
            if made and sys.stderr.isatty():
                say(f"Made these credentials, and saved them in {path}:", *(f"  {k}={v}" for k, v in made.items()))
            elif made:
                log.info("credentials_written", path=str(path))

        with settings_failures():
            settings = load_config(config_file(config))
            if not settings.providers:
                log.warning("no_provider", advice=NO_PROVIDER)
            tune_interpreter()
            async with (
                open_gateway(settings, Environment(), folder, on_credentials=announce) as gate,
                serving(gate, role, host, port) as url,
            ):
                log.info("listening", url=url, role=role, providers=list(settings.providers))
                await stop.wait()
                log.info("stopping")

    execute(command)
