"""Runs a gateway's HTTP server and workers."""

import asyncio
import ctypes
import gc
import platform
import resource
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Literal

import uvicorn

from modelgate.api.app import make_app
from modelgate.api.live.front import LiveFront
from modelgate.audit import AUDIT_TASK, audit_daily
from modelgate.callbacks.courier import delivering
from modelgate.callbacks.retention import SWEEP_TASK, sweep_events
from modelgate.callbacks.thresholds import THRESHOLD_TASK, check_thresholds
from modelgate.console.routes import add_console
from modelgate.files.retention import lapse
from modelgate.files.uploads import FILE_TASK
from modelgate.gateway import Gateway
from modelgate.inference.background import Runner
from modelgate.inference.desk import Desk
from modelgate.inference.upkeep import request_steps
from modelgate.jobs.steps import job_steps
from modelgate.settings import SettingsError
from modelgate.store import receipts
from modelgate.store.worker import Step, Worker
from modelgate.telemetry import tracing_steps

Role = Literal["all", "api", "worker"]

# Most steps wait on a provider. Those that use memory are bounded apart, by `Gateway.bulk_turn`.
WORKER_SLOTS = 32
# For glibc's `mallopt`.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def make_worker(gate: Gateway) -> Worker:
    steps: dict[str, Step] = {
        **job_steps(gate),
        **request_steps(gate),
        FILE_TASK: partial(lapse, gate),
        receipts.SWEEP: receipts.sweep,
        AUDIT_TASK: partial(audit_daily, gate),
        THRESHOLD_TASK: partial(check_thresholds, gate),
        SWEEP_TASK: sweep_events,
    }
    watched = {kind: gate.metrics.counting_steps(tracing_steps(gate.tracer, step)) for kind, step in steps.items()}
    return Worker(gate.queue, watched, WORKER_SLOTS, gate.throttles.senders.total)


@asynccontextmanager
async def serving(gate: Gateway, role: Role = "all", host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Serve until the block ends, then let running calls and steps finish. Yields the URL."""
    worker, shutdown_seconds = make_worker(gate), gate.config.workers.shutdown_seconds
    desk = Desk(gate)
    app = make_app(gate, worker, serves_api=role != "worker")
    if role != "worker":
        add_console(app)
    options = uvicorn.Config(
        app if role == "worker" else LiveFront(app, desk),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=shutdown_seconds,  # type: ignore[arg-type]  # it takes fractions too
    )
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise SettingsError(f"Cannot listen on {host}:{port}: {error.strerror}") from error
    server = _Server(options)
    async with AsyncExitStack() as stack:
        stack.enter_context(listener)
        await stack.enter_async_context(desk.running())
        working, posting = [await stack.enter_async_context(AsyncExitStack()) for _ in range(2)]
        if role != "api":
            await working.enter_async_context(worker.running(shutdown_seconds))
            await working.enter_async_context(Runner(desk).running(shutdown_seconds))
            await posting.enter_async_context(delivering(gate))
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = gate.throttles.is_closing = True
            await asyncio.gather(running, working.aclose(), posting.aclose())
            # Uvicorn cancels the calls that took too long, and does not wait for them to tidy up.
            await asyncio.gather(*server.server_state.tasks, return_exceptions=True)


def tune_interpreter() -> None:
    """For a process that is a gateway and nothing else. Call it after the imports, and before any thread starts."""
    # A call needs the interpreter's lock many times, and waits this long for it whenever a bulk step has it.
    sys.setswitchinterval(0.0005)
    # Bulk steps make many short-lived objects and no cycles; the default would search them all the time.
    gc.freeze()
    gc.set_threshold(50_000)
    # Receivers that hang can hold more sockets than the usual soft limit of 1,024 files.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Else each thread has a heap of its own, and each keeps the megabytes that bulk steps pass through it.
        mallopt(M_ARENA_MAX, 1)
        # A page's buffers are used again, and not cleared by the kernel each time. A large body's go back at once.
        mallopt(M_MMAP_THRESHOLD, 3 << 20)
        mallopt(M_TRIM_THRESHOLD, 12 << 20)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to whoever runs the gateway, which has workers to stop too."""
        yield
