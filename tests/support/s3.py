"""An S3 server of the tests' own, on loopback: moto's."""

import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from uuid import uuid4

from tests.support.postgres import free_port

START_SECONDS = 60


def s3_variables(port):
    """With static credentials, no client looks for any elsewhere."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test-key-id",
        "AWS_SECRET_ACCESS_KEY": "test-secret-key",
    }


class S3:
    def __init__(self):
        self.port = free_port()

    def new_bucket(self):
        """Its URL, for MODELGATE_BLOB_URL."""
        name = f"test-{uuid4().hex}"
        self._call("PUT", name)
        return f"s3://{name}"

    def is_ready(self):
        with suppress(OSError):
            return bool(self._call("GET", ""))
        return False

    def _call(self, method, path):
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}/{path}", method=method)
        with urllib.request.urlopen(request, timeout=START_SECONDS) as reply:
            return reply.read()


@contextmanager
def running_s3():
    server = S3()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(server.port)]
    variables = {**s3_variables(server.port), "AWS_EC2_METADATA_DISABLED": "true"}
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not server.is_ready():
                assert process.poll() is None and time.monotonic() < deadline, "moto's server did not start"
                time.sleep(0.05)
            yield server
        finally:
            process.kill()
