"""Another tenant, who reads a job's status and makes billed live calls while the gateway is busy."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from benchmarks.support.bills import fresh_tenant
from benchmarks.support.processes import OWN_MODEL, call
from benchmarks.support.traffic import chat, percentile

IDLE_CALLS = 200


class Errand:
    """One call, made again and again on a connection of its own."""

    def __init__(self, gateway, key, pause, *request):
        self._host, self._pause, self._request = gateway.url.removeprefix("http://"), pause, request
        self._headers = {"Authorization": f"Bearer {key}"}
        # A call costs least on an idle gateway, so taking this off a job's CPU never flatters the job.
        with closing(HTTPConnection(self._host)) as connection:
            self._call(connection)
            before = gateway.cpu_seconds()
            for _ in range(IDLE_CALLS):
                self._call(connection)
        self.cpu_seconds_each = (gateway.cpu_seconds() - before) / IDLE_CALLS
        self.waits = []

    def repeat_until(self, stop):
        with closing(HTTPConnection(self._host)) as connection:
            while not self.waits or not stop.wait(self._pause):
                self.waits.append(self._call(connection))

    def _call(self, connection):
        started = time.perf_counter()
        connection.request(*self._request, headers=self._headers)
        reply = connection.getresponse()
        assert (content := reply.read()) and reply.status == 200, content
        return time.perf_counter() - started


class Bystander:
    def __init__(self, gateway):
        key = fresh_tenant(gateway)
        draft = call(f"{gateway.url}/v1/jobs", key, "POST", {"endpoint": "chat.completions"})
        question = json.dumps(chat(model=OWN_MODEL)).encode()
        self._errands = {
            "read": Errand(gateway, key, 0.05, "GET", f"/v1/jobs/{draft['job_id']}"),
            "live": Errand(gateway, key, 0.05, "POST", "/v1/chat/completions", question),
        }

    @contextmanager
    def calling(self):
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            callers = [pool.submit(errand.repeat_until, stop) for errand in self._errands.values()]
            try:
                yield
            finally:
                stop.set()
            for caller in callers:
                caller.result()

    def figures(self):
        errands = self._errands.values()
        figures = {"bystander_cpu_seconds": sum(len(each.waits) * each.cpu_seconds_each for each in errands)}
        for name, errand in self._errands.items():
            waits = sorted(errand.waits)
            figures |= {f"{name}_p{percent}_ms": percentile(waits, percent) * 1e3 for percent in (50, 99)}
            figures |= {f"{name}_slowest_ms": waits[-1] * 1e3, f"{name}_calls": len(waits)}
        return figures
