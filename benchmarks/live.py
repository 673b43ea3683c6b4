"""Live chat through the gateway, held and settled durably, beside Portkey with no keys and no billing.

    python -m benchmarks.live [--postgres] [--seconds 5] [--only NAME ...] [--portkey FOLDER | --no-portkey]

The gateway gets one core. The load and a trivial upstream share the others.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support.processes import (
    ADMIN_TOKEN,
    OTHER_CORES,
    OWN_CORE,
    Server,
    call,
    database_variables,
    gateway_server,
    new_tenant,
)
from benchmarks.support.traffic import load
from tests.support.postgres import free_port

PORTKEY = "@portkey-ai/gateway"
PORTKEY_VERSION = "1.15"
WARM_UP_SECONDS = 2


def chat(words=15, **fields):
    return {
        "model": "gpt-4o-mini",
        "messages": [{"role": "user", "content": "word " * words}],
        "max_tokens": 50,
        **fields,
    }


# Each has its connections and its body.
CASES = {
    "chat": (64, chat()),
    "lone": (1, chat()),
    "large": (64, chat(20_000)),
    "streams": (1000, chat(stream=True)),
    "async": (64, chat()),
}


def upstream_server(folder):
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.support.traffic", port]
    return Server(command, port, "/", OTHER_CORES, folder / "upstream.log")


def measure(server, headers, case, seconds, until_done=lambda: None):
    connections, body = CASES[case]
    started, cpu = time.perf_counter(), server.cpu_seconds()
    taken = load(server.url, headers, body, connections, seconds)
    until_done()
    return {
        "rate": len(taken) / (time.perf_counter() - started),
        "cpu": (server.cpu_seconds() - cpu) / len(taken) * 1e6,
        "median": taken[len(taken) // 2] * 1e3,
        "p99": taken[len(taken) * 99 // 100] * 1e3,
        "peak": server.peak_mib(),
    }


def measure_gateway(folder, options):
    with upstream_server(folder) as upstream, database_variables(folder, options.postgres) as database:
        variables = {"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": f"{upstream.url}/v1", **database}
        with gateway_server(folder, variables) as gateway:
            key = new_tenant(gateway)
            headers = {"Authorization": f"Bearer {key}"}

            def until_settled():
                while float(call(f"{gateway.url}/v1/account", key)["held"]):
                    time.sleep(0.05)

            measure(gateway, headers, "chat", WARM_UP_SECONDS)
            figures = {}
            for case in options.only:
                prefer = {"Prefer": "respond-async"} if case == "async" else {}
                figures[case] = measure(gateway, headers | prefer, case, options.seconds, until_settled)
            problems = call(f"{gateway.url}/v1/admin/audit", ADMIN_TOKEN)["problems"]
            assert not problems, problems[:5]
            assert not call(f"{gateway.url}/v1/requests?status=failed&limit=1", key)["data"]
            return figures


def measure_portkey(folder, options):
    """Portkey listens on every interface, so it runs in a network namespace that has only its own loopback."""
    if not all(map(shutil.which, ("node", "npm", "ip", "unshare"))) or subprocess.call(["unshare", "-rn", "true"]):
        return print("Portkey is skipped: it needs node, npm, ip and `unshare -rn`.")
    home = options.portkey or folder / "portkey"
    if not (home / "node_modules" / PORTKEY).exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", home, f"{PORTKEY}@{PORTKEY_VERSION}"]
        if subprocess.call(install):
            return print("Portkey is skipped: npm could not install it.")
    inner = [sys.executable, "-m", "benchmarks.live", "--in-namespace", "--portkey", home]
    inner += ["--seconds", str(options.seconds), "--only", *options.only]
    return json.loads(subprocess.check_output(["unshare", "-rn", *inner]))


def measure_portkey_here(folder, options):
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
    port, figures = free_port(), {}
    command = [
        "node",
        options.portkey / "node_modules" / PORTKEY / "build/start-server.js",
        f"--port={port}",
        "--headless",
    ]
    with upstream_server(folder) as upstream, Server(command, port, "/", OWN_CORE, folder / "portkey.log") as portkey:
        aim = {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream.url}/v1"}
        headers = {"Authorization": "Bearer unused", **aim}
        measure(portkey, headers, "chat", 2 * WARM_UP_SECONDS)
        for case in options.only:
            if case != "async":
                try:
                    figures[case] = measure(portkey, headers, case, options.seconds)
                except RuntimeError as error:
                    print(f"Portkey has no figure for {case}. {error}", file=sys.stderr)
    return figures


def report(name, figures, peer=None):
    for case, row in figures.items():
        ratio = f"  {row['rate'] / peer[case]['rate']:.2f} x Portkey's rate" if peer and case in peer else ""
        print(
            f"{name:<11}{case:<8}{row['rate']:7.0f}/s {row['cpu']:6.0f} µs CPU a call  "
            f"median {row['median']:7.2f} ms  p99 {row['p99']:7.2f} ms  peak {row['peak']:4.0f} MiB{ratio}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--portkey", type=Path, help="a folder to keep Portkey's installation in")
    parser.add_argument("--no-portkey", action="store_true")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.in_namespace:
            os.sched_setaffinity(0, OTHER_CORES)
            return print(json.dumps(measure_portkey_here(folder, options)))
        peer = None if options.no_portkey else measure_portkey(folder, options)
        os.sched_setaffinity(0, OTHER_CORES)
        report("Portkey", peer or {})
        return report("Model Gate", measure_gateway(folder, options), peer)


if __name__ == "__main__":
    main()
