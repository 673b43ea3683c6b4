"""LiteLLM and Portkey: installed on demand in a folder of their own, and run where they can reach nothing.

Both listen on every interface by default, and Portkey has no setting for that. So a peer, its upstream and its load
run in a network namespace that has only its own loopback. Run as a program, this module is the inside of it.
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.support.processes import CORES, MODELS, OTHER_CORES, OWN_CORE, Server
from benchmarks.support.report import Figure
from tests.support.postgres import free_port

VERSIONS = {}  # of the peers that this run has used


@dataclass(frozen=True)
class LiteLLM:
    home: Path
    key = "sk-7c1f0b6e52a94d38b0e6f3a1c9d47e25"

    def version(self):
        found = next(self.home.glob("lib/*/site-packages/litellm-*.dist-info"), None)
        return found and found.stem.removeprefix("litellm-")

    def install(self):
        _run([sys.executable, "-m", "venv", self.home])
        _run([self.home / "bin/pip", "install", "--quiet", "litellm[proxy]==1.108.*"])

    def server(self, folder, variables, note_costs=False):
        provider = {"api_base": variables["OPENAI_BASE_URL"], "api_key": variables["OPENAI_API_KEY"]}
        model = {"model_name": MODELS["openai"], "litellm_params": {"model": f"openai/{MODELS['openai']}", **provider}}
        settings = {"model_list": [model], "files_settings": [{"custom_llm_provider": "openai", **provider}]}
        if note_costs:
            shutil.copy(Path(__file__).with_name("litellm_costs.py"), folder)
            settings["litellm_settings"] = {"callbacks": "litellm_costs.note"}
        port, config = free_port(), folder / "litellm.yaml"
        config.write_text(json.dumps(settings))
        environment = {
            **variables,
            "LITELLM_MASTER_KEY": self.key,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            "LITELLM_TELEMETRY_DISABLED": "True",
            "LITELLM_MODE": "PRODUCTION",  # reads no .env file
            "LITELLM_LOG": "ERROR",
            "LOGGING_WORKER_MAX_TIME_PER_COROUTINE": "600",  # else it gives up pricing a batch after 20 s
        }
        command = [self.home / "bin/litellm", "--host", "127.0.0.1", "--port", port, "--config", config]
        return Server(command, port, "/health/liveliness", OWN_CORE, folder / "litellm.log", environment)

    def headers(self, _):
        return {"Authorization": f"Bearer {self.key}"}


@dataclass(frozen=True)
class Portkey:
    home: Path
    package = "@portkey-ai/gateway"

    def version(self):
        about = self.home / "node_modules" / self.package / "package.json"
        return about.exists() and json.loads(about.read_text())["version"]

    def install(self):
        # With the version of its HTTP server that npm would choose, every stream ends in a 500.
        packages = f"{self.package}@1.15", "@hono/node-server@1.13.8"
        _run(["npm", "install", "--ignore-scripts", "--prefix", self.home, *packages])

    def server(self, folder, _):
        port, program = free_port(), self.home / "node_modules" / self.package / "build/start-server.js"
        return Server(["node", program, f"--port={port}", "--headless"], port, "/", OWN_CORE, folder / "portkey.log")

    def headers(self, variables):
        aim = {"x-portkey-provider": "openai", "x-portkey-custom-host": variables["OPENAI_BASE_URL"]}
        return {"Authorization": f"Bearer {variables['OPENAI_API_KEY']}", **aim}


@dataclass
class PeerResult:
    name: str  # with the reason, if there are no figures
    figures: dict

    def beside(self, ours, measure, work, unit, **target):
        details = {"ours": ours, "theirs": self.figures}
        return Figure(work, ours[measure], unit, self.name, self.figures.get(measure), **target, details=details)


@cache
def measure_peer(run, kind, measure, *arguments):
    """Calls `measure(peer, sizes, *arguments)` in the namespace. A peer's failure costs only its own figures."""
    name = kind.__name__
    if not run.peers:
        return PeerResult(f"{name} was left out", {})
    peer = kind(run.peers / name.lower())
    try:
        if not peer.version():
            print(f"Installing {name} in {peer.home}", file=sys.stderr)
            peer.install()
        VERSIONS[name] = peer.version()
        inside = ["unshare", "--map-root-user", "--net", sys.executable, "-m", __name__]
        return PeerResult(name, pickle.loads(_run(inside, pickle.dumps((measure, peer, run.sizes, *arguments)))))
    except (OSError, RuntimeError) as error:
        print(f"{name} failed:\n{error}", file=sys.stderr)
        return PeerResult(f"{name} failed ({str(error).splitlines()[-1][:120]})", {})


def _run(command, given=b""):
    # With every core, so that the child shares them out as this process does.
    done = subprocess.run(command, input=given, capture_output=True, preexec_fn=lambda: os.sched_setaffinity(0, CORES))
    if done.returncode:
        raise RuntimeError(done.stderr.decode().strip()[-4000:] or f"{command[0]} ended with {done.returncode}")
    return done.stdout


def _measure_inside():
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
    os.sched_setaffinity(0, OTHER_CORES)
    measure, *arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(measure(*arguments), sys.stdout.buffer)


if __name__ == "__main__":
    _measure_inside()
