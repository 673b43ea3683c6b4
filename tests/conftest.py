import os

import pytest
import structlog

from modelgate.settings import USUAL_BASE_URLS, USUAL_KEY_VARIABLES
from tests.support import postgres as postgres_support
from tests.support.world import KINDS, open_world

# No test may reach a real provider, or a developer's own gateway.
for name in list(os.environ):
    usual = {*USUAL_KEY_VARIABLES.values(), *(variable for variable, _ in USUAL_BASE_URLS.values())}
    if name in usual or name.startswith("MODELGATE_"):
        del os.environ[name]


@pytest.fixture(scope="session")
def postgres():
    if postgres_support.programs() is None:
        assert not os.environ.get("CI"), "CI requires PostgreSQL"
        pytest.skip("PostgreSQL is not installed")
    with postgres_support.running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """An empty database; None stands for the default, SQLite in the data folder."""
    if request.param == "sqlite":
        yield None
    else:
        with request.getfixturevalue("postgres").database() as url:
            yield url


@pytest.fixture
def logs():
    """What the gateway logs during the test. An exception that nothing expected fails the test."""

    def keep_exception(_, __, event):
        if event.get("exc_info"):
            return structlog.processors.format_exc_info(_, __, event)
        return event

    with structlog.testing.capture_logs([structlog.contextvars.merge_contextvars, keep_exception]) as entries:
        yield entries
    unexpected = [entry["exception"] for entry in entries if "exception" in entry]
    assert not unexpected, unexpected[0]


@pytest.fixture
async def world(tmp_path, database_url, logs):
    """Whatever a test does, the audit must be clean after it."""
    async with open_world(tmp_path, database_url) as opened:
        yield opened
        await opened.assert_audit_is_clean()


@pytest.fixture
async def acme(world):
    """The owner key of a prepaid tenant with 100 USD."""
    return await world.tenant()


@pytest.fixture(params=KINDS)
def provider(request, world):
    """Each sandbox provider in turn. Its `kind` is also the alias of a model on it."""
    return world.sandbox.providers[request.param]
