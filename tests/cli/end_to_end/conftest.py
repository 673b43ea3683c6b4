import shutil
import threading
import uuid

import pytest

from tests.cli.end_to_end.support import Shell, http, listening_url, read_until, variables_in

QUICK = "[jobs]\npoll_min_seconds = 0.05\nretry_backoff_seconds = 0\n[workers]\nlease_seconds = 2\n"


@pytest.fixture(scope="session")
def provider_variables(tmp_path_factory):
    """What `modelgate sandbox` prints."""
    with Shell(tmp_path_factory.mktemp("sandbox")) as shell:
        yield variables_in(read_until(shell.start("sandbox").stdout, "GOOGLE_GEMINI_BASE_URL"))


@pytest.fixture(scope="session")
def quick_config(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "quick.toml"
    path.write_text(QUICK)
    return str(path)


@pytest.fixture(scope="session")
def served(tmp_path_factory, provider_variables, quick_config):
    """The URL of a `modelgate serve`."""
    folder = tmp_path_factory.mktemp("served")
    with (
        Shell(folder, **provider_variables, MODELGATE_ADMIN_TOKEN="operator") as shell,
        (folder / "log").open("w") as log,
    ):
        server = shell.start("serve", "--port", 0, "--config", quick_config)
        url = listening_url(server)
        # Its log must not fill the pipe.
        threading.Thread(target=shutil.copyfileobj, args=(server.stderr, log), daemon=True).start()
        yield url
        server.terminate()
        server.wait()


@pytest.fixture
def bare(tmp_path):
    """No key and no gateway."""
    with Shell(tmp_path) as shell:
        yield shell


@pytest.fixture
def local(bare, provider_variables, quick_config):
    """Providers' keys, for an embedded gateway."""
    bare.env |= {**provider_variables, "MODELGATE_CONFIG": quick_config}
    return bare


@pytest.fixture
def remote(bare, served):
    """A new tenant, with 100 USD, of a running gateway."""
    tenants = f"{served}/v1/admin/tenants"
    tenant = http("POST", tenants, {"id": uuid.uuid4().hex}, "operator")
    http("POST", f"{tenants}/{tenant['id']}/credits", {"amount": "100"}, "operator")
    bare.env |= {"MODELGATE_URL": served, "MODELGATE_API_KEY": tenant["api_key"], "MODELGATE_ADMIN_TOKEN": "operator"}
    return bare


class Provider:
    """The sandbox's OpenAI, from the start of a test."""

    def __init__(self, base_url):
        self._url = "/".join(base_url.split("/")[:3]) + "/sandbox/openai"
        self._earlier = len(self.state()["batches"])

    def state(self):
        return http("GET", self._url)

    def batches(self):
        return self.state()["batches"][self._earlier :]

    def set(self, **settings):
        http("PATCH", self._url, settings)

    def end(self, batch, how="finish"):
        http("POST", f"{self._url}/batches/{batch['id']}/{how}")


@pytest.fixture
def openai(provider_variables):
    provider = Provider(provider_variables["OPENAI_BASE_URL"])
    yield provider
    provider.set(batch_seconds=0, cancel_seconds=0)
