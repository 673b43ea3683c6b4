"""A proxy stands between the command and the gateway, and fails as proxies and networks do."""

import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from modelgate.sandbox import answer_to
from tests.cli.end_to_end.support import answers

PROMPTS = {"a": "One?", "b": "Two?", "c": "Three?"}


class Proxy(BaseHTTPRequestHandler):
    """It ends each reply by closing the connection, so a cut looks like the end."""

    def relay(self):
        route = self.path.partition("?")[0].rpartition("/")[2].partition("_")[0]
        faults = self.server.faults.get(route)
        fault = faults.pop(0) if faults else None
        if fault == "503":
            return self.send_error(503)
        body = self.read_body()
        headers = {name: value for name, value in self.headers.items() if name.lower() != "transfer-encoding"}
        request = urllib.request.Request(self.server.target + self.path, body or None, headers, method=self.command)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            content = reply.read()
        if fault == "lose_reply":
            return None
        self.send_response(200)
        self.end_headers()
        cuts = {"cut_in_line": len(content) - 5, "cut_at_line": content.find(b"\n") + 1}
        return self.wfile.write(content[: cuts.get(fault)])

    def read_body(self):
        if "Content-Length" in self.headers or self.command == "GET":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    do_GET = do_POST = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def faults(remote, served):
    """By the last part of a call's path: what happens to each such call in turn."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.target, proxy.faults = served, {}
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        remote.env["MODELGATE_URL"] = f"http://127.0.0.1:{proxy.server_port}"
        yield proxy.faults
        proxy.shutdown()


def test_a_run_rides_out_lost_replies_outages_and_cut_downloads(remote, faults):
    faults |= {
        "jobs": [None, "lose_reply"],
        "items": ["lose_reply"],
        "submit": ["lose_reply"],
        "job": [None, "503", "lose_reply"],
        "results": ["503", "cut_in_line", "cut_at_line"],
        "usage": ["cut_at_line"],
    }
    job = remote.json("run", remote.manifest(PROMPTS), "--yes")
    usage = remote.run("jobs", "usage", job["job_id"]).stdout

    assert not any(faults.values())
    assert list(answers(remote.results()).items()) == [(key, answer_to(text)) for key, text in PROMPTS.items()]
    assert len(remote.results()) == len(usage.splitlines()[1:]) == 3
    assert len(remote.jobs()) == 1


def test_a_gateway_that_never_answers_is_a_plain_error(remote, faults):
    faults["jobs"] = ["lose_reply"] * 100
    assert "Cannot reach the gateway" in remote.run("jobs", "list", status=1).stderr
