"""Runs GSM8K problems as a job on a model of your own, kills the gateway half way, and checks the bill.

    python examples/self_hosted/gsm8k.py test.jsonl --transformers /path/to/venv/bin/transformers

A relay between the gateway and `transformers serve` notes the usage that the server reports for each answer.
"""

import argparse
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from urllib.request import Request, urlopen

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HOST = "127.0.0.1"
START_SECONDS = 600
SETTINGS = """
[providers.own]
kind = "openai-compatible"
base_url = "http://{host}:{port}/v1"

[models.smol]
provider = "own"
model = "{model}"
price = {{ input = "0.10", output = "0.40" }}

[workers]
lease_seconds = 10
"""


class Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        upstream = HTTPConnection(HOST, self.server.model_port)
        upstream.request("POST", self.path, body, {"Content-Type": "application/json"})
        reply = upstream.getresponse()
        content = reply.read()
        if reply.status == 200:
            answer = json.loads(content)
            self.server.reported[answer["id"]] = answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"]
        with suppress(ConnectionError):  # the gateway has been killed
            self.send_response_only(reply.status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def process(command, ready_url, log, **variables):
    """Runs until the block ends, and is then killed with no warning."""
    with log.open("ab") as file:
        child = subprocess.Popen(list(map(str, command)), env=os.environ | variables, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + START_SECONDS
        while child.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), urlopen(ready_url):
                break
            time.sleep(0.5)
        else:
            sys.exit(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
        yield
    finally:
        child.kill()
        child.wait()


def read_items(options):
    with options.problems.open(encoding="utf-8") as file:
        questions = [json.loads(line)["question"] for line in islice(file, options.count)]
    requests = [{"messages": [{"role": "user", "content": text}], "max_tokens": options.tokens} for text in questions]
    return [{"custom_id": f"problem-{number}", "request": request} for number, request in enumerate(requests, 1)]


def run_job(folder, items):
    """Returns the ended job, its results and the audit."""
    port, token = free_port(), secrets.token_hex(16)
    url = f"http://{HOST}:{port}"
    serve = [sys.executable, "-m", "modelgate", "serve", "--port", port, "--data", folder / "data"]
    serve += ["--config", folder / "gateway.toml"]

    def gateway():
        return process(serve, f"{url}/healthz", folder / "gateway.log", MODELGATE_ADMIN_TOKEN=token)

    def call(secret, path, body=None):
        headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json"}
        with urlopen(Request(url + path, body and json.dumps(body).encode(), headers)) as reply:
            return [json.loads(line) for line in reply]

    def follow(path, until):
        while not until(job := call(key, path)[0]):
            print(f"\r{job['counts']['completed']} of {len(items)} answered", end="", file=sys.stderr)
            time.sleep(0.5)
        print(file=sys.stderr)
        return job

    with gateway():
        key = call(token, "/v1/admin/tenants", {"id": "school", "credit_limit": None})[0]["api_key"]
        new = {"endpoint": "chat.completions", "model": "smol", "items": items, "submit": True}
        path = f"/v1/jobs/{call(key, '/v1/jobs', new)[0]['job_id']}"
        job = follow(path, lambda job: job["counts"]["pending"] <= len(items) // 2)
    print(f"Killed the gateway with {job['counts']['pending']} items pending.")
    with gateway():
        job = follow(path, lambda job: job["completed_at"])
        return job, call(key, f"{path}/results"), call(token, "/v1/admin/audit")[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", type=Path, help="JSON Lines, each with a question")
    parser.add_argument("--transformers", default="transformers", help="the command, from transformers[serving]")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--tokens", type=int, default=8, help="the output cap")
    options = parser.parse_args()
    items = read_items(options)
    with tempfile.TemporaryDirectory() as name, ThreadingHTTPServer((HOST, 0), Relay) as relay:
        folder, relay.model_port, relay.reported = Path(name), free_port(), {}
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        (folder / "gateway.toml").write_text(SETTINGS.format(host=HOST, port=relay.server_port, model=MODEL))
        serve = [options.transformers, "serve", MODEL, "--host", HOST, "--port", relay.model_port, "--dtype", "float32"]
        with process(serve, f"http://{HOST}:{relay.model_port}/health", folder / "model.log", OMP_NUM_THREADS="1"):
            job, results, audit = run_job(folder, items)

    delivered = [result for result in results if result["response"]]
    billed = [
        (result["usage"]["input"] + result["usage"]["cache_read"], result["usage"]["output"]) for result in delivered
    ]
    reported = [relay.reported[result["response"]["id"]] for result in delivered]
    print(f"The job is {job['status']}: {len(delivered)} answers for {job['cost']['settled']} USD.")
    for who, tokens in ("Billed", billed), ("Reported by the server", reported):
        print(f"{who}: {sum(pair[0] for pair in tokens):,} tokens in, {sum(pair[1] for pair in tokens):,} out.")
    print(f"Answers lost in the kill, and not billed: {len(relay.reported) - len(delivered)}.")
    if billed != reported or len(delivered) != len(items) or not audit["ok"]:
        sys.exit(f"The check failed. Errors: {job['error_counts']}. Audit: {audit['problems']}.")
    print("Every item was billed once, by the server's own count, and the audit is clean.")


if __name__ == "__main__":
    main()
