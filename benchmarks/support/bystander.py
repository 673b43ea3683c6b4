"""Another tenant, who reads a job's status 50 times a second while the gateway is busy."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from benchmarks.support.bills import fresh_tenant
from benchmarks.support.processes import call
from benchmarks.support.traffic import percentile

IDLE_READS = 200


class Bystander:
    def __init__(self, gateway):
        self._host, key = gateway.url.removeprefix("http://"), fresh_tenant(gateway)
        self._headers = {"Authorization": f"Bearer {key}"}
        self._path = (
            "/v1/jobs/" + call(f"{gateway.url}/v1/jobs", key, "POST", {"endpoint": "chat.completions"})["job_id"]
        )
        # A read costs least on an idle gateway, so taking this off a job's CPU never flatters the job.
        with closing(HTTPConnection(self._host)) as connection:
            self._read(connection)
            before = gateway.cpu_seconds()
            for _ in range(IDLE_READS):
                self._read(connection)
        self._cpu_of_a_read = (gateway.cpu_seconds() - before) / IDLE_READS
        self._waits = []

    @contextmanager
    def reading(self):
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            reader = pool.submit(self._read_until, stop)
            try:
                yield
            finally:
                stop.set()
            reader.result()

    def figures(self):
        waits = sorted(self._waits)
        return {
            "reads": len(waits),
            "reads_cpu_seconds": len(waits) * self._cpu_of_a_read,
            "median_ms": percentile(waits, 50) * 1e3,
            "p99_ms": percentile(waits, 99) * 1e3,
            "slowest_ms": waits[-1] * 1e3,
        }

    def _read_until(self, stop):
        with closing(HTTPConnection(self._host)) as connection:
            while not stop.wait(0.02):
                self._waits.append(self._read(connection))

    def _read(self, connection):
        started = time.perf_counter()
        connection.request("GET", self._path, headers=self._headers)
        assert json.load(connection.getresponse())["status"] == "draft"
        return time.perf_counter() - started
