"""The command as users run it: real processes, on loopback."""

import json
import os
import pty
import re
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from decimal import Decimal

MODELS = {"openai": "gpt-4o-mini", "anthropic": "claude-haiku-4-5", "gemini": "gemini-2.5-flash"}
PATIENCE_SECONDS = 60


class Shell:
    """A folder and an environment in which to run `modelgate`."""

    def __init__(self, folder, **variables):
        self.folder = folder
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONUTF8": "1", **variables}
        self._started = []

    def start(self, *arguments, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        command = [sys.executable, "-m", "modelgate", *map(str, arguments)]
        self._started.append(subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **streams))
        return self._started[-1]

    def run(self, *arguments, status=0):
        return finish(self.start(*arguments), status)

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    @contextmanager
    def terminal(self):
        """The user's end of a terminal, and the command's."""
        ours, theirs = pty.openpty()
        with os.fdopen(ours, "r+b", buffering=0) as user, os.fdopen(theirs) as device:
            yield user, device

    def answer(self, reply, *arguments, status=0):
        with self.terminal() as (user, stdin):
            user.write(f"{reply}\n".encode())
            return finish(self.start(*arguments, stdin=stdin), status)

    def manifest(self, prompts, model=MODELS["openai"], name="in.jsonl"):
        """`prompts` is by custom_id."""
        with (self.folder / name).open("w") as file:
            for custom_id, prompt in prompts.items():
                body = {"model": model, "max_tokens": 100, "messages": [{"role": "user", "content": prompt}]}
                line = {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}
                print(json.dumps(line), file=file)
        return name

    def results(self, name="in.results.jsonl"):
        return [json.loads(line) for line in (self.folder / name).read_bytes().splitlines()]

    def api(self, method, path, body=None):
        return http(method, self.env["MODELGATE_URL"] + path, body, self.env["MODELGATE_API_KEY"])

    def jobs(self):
        return self.api("GET", "/v1/jobs")["data"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with process:
                process.terminate()


def finish(process, status=0):
    stdout, stderr = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == status, stderr
    assert "Traceback" not in (stderr or "")
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def read_until(stream, text):
    """All that comes up to the end of the line that holds `text`."""
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, f"{text!r} never came: {seen}"
        seen += line
    return seen


def listening_url(server):
    return json.loads(read_until(server.stderr, '"listening"').splitlines()[-1])["url"]


def variables_in(text):
    return dict(re.findall(r"^(?:export )?([A-Z_]+)=(\S+)$", text, re.MULTILINE))


def http(method, url, body=None, key=""):
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, data, headers, method=method)) as reply:
        return json.load(reply)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def answers(results):
    return {result["custom_id"]: result["response"]["choices"][0]["message"]["content"] for result in results}


def cost_of(records):
    return sum(Decimal(record["cost"]) for record in records)
