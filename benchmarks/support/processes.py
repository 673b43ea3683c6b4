"""Real gateway and sandbox processes on loopback, and what each has used."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.postgres import free_port, running_postgres

ADMIN_TOKEN = "the-admin-token"
MODELS = {"openai": "gpt-4o-mini", "anthropic": "claude-haiku-4-5", "gemini": "gemini-2.5-flash"}
QUICK_POLLS = "[jobs]\npoll_min_seconds = 0.2\npoll_max_seconds = 0.5\n"
OWN_MODEL = "own"
START_SECONDS = 120
CREDIT = "1000000"

# The process under test gets the first core. The load and the providers get the others.
CORES = sorted(os.sched_getaffinity(0))
OWN_CORE, OTHER_CORES = CORES[:1], CORES[1:] or CORES


def wait_for(look, what, seconds=1800, pause=0.25):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}")
        time.sleep(pause)
    return found


class Server:
    def __init__(self, command, port, ready_path, cores, log, environment=None):
        self.url = f"http://127.0.0.1:{port}"
        self._command = [str(part) for part in command]
        self._ready_path = ready_path
        self._cores = cores
        self._log = log
        inherited = {
            name: value for name, value in os.environ.items() if not re.search("API_KEY|BASE_URL|^MODELGATE_", name)
        }
        self._environment = {**inherited, **(environment or {})}

    def start(self, wait=True):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: os.sched_setaffinity(0, self._cores),
            )
        deadline = time.monotonic() + START_SECONDS
        while wait and not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self._command} did not start:\n{self._log.read_text()[-2000:]}")
            time.sleep(0.01)

    def is_ready(self):
        with suppress(OSError), urllib.request.urlopen(self.url + self._ready_path, timeout=5):
            return True
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.kill()

    def cpu_seconds(self):
        times = psutil.Process(self.process.pid).cpu_times()
        return times.user + times.system

    def wait_until_idle(self):
        """So that work which was put off until after the answer is counted too."""

        def is_idle():
            before = self.cpu_seconds()
            time.sleep(0.3)
            return self.cpu_seconds() - before < 0.025

        wait_for(is_idle, "the server to rest", pause=0)

    def peak_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def sandbox_server(folder, record_work=False, batch_seconds=0):
    port = free_port()
    command = [sys.executable, "-m", "modelgate", "sandbox", "--port", port, "--batch-seconds", batch_seconds]
    command += [] if record_work else ["--no-record-work"]
    return Server(command, port, "/sandbox", OTHER_CORES, folder / "sandbox.log", {"TMPDIR": str(folder)})


def upstream_server(folder):
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.support.traffic", port]
    return Server(command, port, "/", OTHER_CORES, folder / "upstream.log")


def upstream_variables(upstream):
    return {"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": f"{upstream.url}/v1"}


def own_model_settings(upstream):
    """With these, a gateway offers the upstream as a model that has no batch API."""
    return f"""{QUICK_POLLS}
[providers.own]
kind = "openai-compatible"
base_url = "{upstream.url}/v1"

[models.{OWN_MODEL}]
provider = "own"
model = "mine"
price = {{ input = "1", output = "4" }}
"""


def provider_variables(sandbox):
    """With these, a gateway offers each sandbox provider's models under their own names."""
    return {
        **{f"{kind.upper()}_API_KEY": f"sandbox-{kind}-key" for kind in MODELS},
        "OPENAI_BASE_URL": f"{sandbox.url}/openai/v1",
        "ANTHROPIC_BASE_URL": f"{sandbox.url}/anthropic",
        "GOOGLE_GEMINI_BASE_URL": f"{sandbox.url}/gemini",
    }


def gateway_server(folder, environment, settings=QUICK_POLLS, role="all", cores=OWN_CORE):
    port = free_port()
    config = folder / f"gateway-{port}.toml"
    config.write_text(settings)
    command = [sys.executable, "-m", "modelgate", "serve", "--port", port, "--role", role]
    command += ["--data", folder / "data", "--config", config]
    environment = {"MODELGATE_ADMIN_TOKEN": ADMIN_TOKEN, **environment}
    return Server(command, port, "/healthz", cores, folder / f"gateway-{port}.log", environment)


@contextmanager
def database_variables(folder, on_postgres):
    """Nothing for SQLite; else those of a durable PostgreSQL server that lasts as long as the block."""
    if not on_postgres:
        yield {}
        return
    with running_postgres(durable=True) as server, server.database() as url:
        blobs = (folder / "blobs").as_uri()
        yield {
            "MODELGATE_DATABASE_URL": url,
            "MODELGATE_BLOB_URL": blobs,
            "MODELGATE_SECRET_KEY": "a long random string",
        }


def call(url, secret, method="GET", body=None):
    """One JSON call."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method), timeout=600) as reply:
        return json.load(reply)


def new_tenant(gateway, name="bench", credit=CREDIT):
    """The owner key of a prepaid tenant."""
    made = call(f"{gateway.url}/v1/admin/tenants", ADMIN_TOKEN, "POST", {"id": name})
    call(f"{gateway.url}/v1/admin/tenants/{name}/credits", ADMIN_TOKEN, "POST", {"amount": credit})
    return made["api_key"]
