"""A gateway inside a command's own process, on a free loopback port."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from modelgate.cli.failures import Failure
from modelgate.cli.options import config_file, data_folder
from modelgate.cli.terminal import say
from modelgate.logs import configure_logs
from modelgate.settings import CREDENTIALS_FILE, USUAL_KEY_VARIABLES, Environment, SettingsError, load_config

# Unless the settings say otherwise. Someone is waiting for this gateway, also after a killed one left leases behind.
POLL_MIN_SECONDS = 1
LEASE_SECONDS = 10

NO_PROVIDER = f"No provider is set up. Set one of {', '.join(USUAL_KEY_VARIABLES.values())}."


@asynccontextmanager
async def embedded_gateway(data: Path | None, config_path: Path | None, workers: bool) -> AsyncIterator[str]:
    """Yields its URL."""
    folder = data_folder(data)

    def announce(made: dict[str, str]) -> None:
        if "MODELGATE_API_KEY" in made:
            say(f"Set up a new gateway in {folder}.")

    with settings_failures():
        config = load_config(config_file(config_path))
        if workers and not config.providers:
            raise Failure(
                NO_PROVIDER,
                "To use a running gateway instead, set MODELGATE_URL and MODELGATE_API_KEY.",
                "To try Model Gate with no key, run: modelgate demo",
            )
        if "poll_min_seconds" not in config.jobs.model_fields_set:
            config.jobs.poll_min_seconds = POLL_MIN_SECONDS
        if "lease_seconds" not in config.workers.model_fields_set:
            config.workers.lease_seconds = LEASE_SECONDS

        from modelgate.server import serving, tune_interpreter
        from modelgate.startup import open_gateway

        configure_logs(logging.ERROR)
        tune_interpreter()
        async with (
            open_gateway(config, Environment(), folder, on_credentials=announce) as gate,
            serving(gate, "all" if workers else "api") as url,
        ):
            yield url


def stored_credential(data: Path | None, name: str) -> str:
    path = data_folder(data) / CREDENTIALS_FILE
    lines = path.read_text().splitlines() if path.exists() else []
    if secret := dict(line.partition("=")[::2] for line in lines).get(name):
        return secret
    raise Failure(f"Set {name}: it is not in {path}.")


@contextmanager
def settings_failures() -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise Failure(*str(error).splitlines()) from None
