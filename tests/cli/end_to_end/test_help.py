from typing import get_args

import pytest
import typer.main
from typer.testing import CliRunner

from modelgate.cli import app
from modelgate.cli.job_views import END_STATES, WAITING_WORDS
from modelgate.cli.options import EndpointName
from modelgate.jobs.manifest import JOB_ENDPOINTS
from modelgate.jobs.states import ENDED, Waiting


def command_paths(command, path=()):
    yield path
    for name, below in getattr(command, "commands", {}).items():
        yield from command_paths(below, (*path, name))


def imported_by(shell, *arguments):
    shell.env["PYTHONPROFILEIMPORTTIME"] = "1"
    return {line.rpartition("|")[2].strip() for line in shell.run(*arguments).stderr.splitlines()}


@pytest.mark.parametrize("path", list(command_paths(typer.main.get_command(app))), ids=" ".join)
def test_every_help_has_an_example(path):
    assert " ".join(("Example: modelgate", *path)) in CliRunner().invoke(app, [*path, "--help"]).output


def test_help_imports_nothing_heavy(bare):
    imported = imported_by(bare, "--help")
    assert "typer" in imported
    assert not imported & {"rich", "asyncio", "aiohttp", "pydantic", "msgspec"}


def test_a_client_of_a_remote_gateway_does_not_import_the_server(remote):
    imported = imported_by(remote, "run", remote.manifest({"a": "One?"}), "--yes")
    assert "aiohttp" in imported
    assert not imported & {"modelgate.server", "fastapi", "sqlalchemy", "uvicorn"}


def test_the_client_knows_the_gateways_words():
    assert get_args(EndpointName) == JOB_ENDPOINTS
    assert set(END_STATES) == set(ENDED)
    assert set(WAITING_WORDS) == set(Waiting)
