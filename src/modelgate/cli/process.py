"""Runs a command's coroutine: its event loop, its signals and its exit status."""

import os
import signal
import sys
from collections.abc import Awaitable, Callable

import typer

from modelgate.cli.failures import Failure
from modelgate.cli.terminal import say
from modelgate.errors import Refusal

FAILED = 1
INCOMPLETE = 3


def execute(command: Callable[[], Awaitable[int | None]]) -> None:
    """Exits with the status that the command returns. Ctrl-C and SIGTERM cancel it."""
    import asyncio

    import uvloop

    async def until_stopped() -> int | None:
        task = asyncio.ensure_future(command())
        on_stop(task.cancel)
        return await task

    status: int | None = FAILED
    try:
        status = uvloop.run(until_stopped())
    except (asyncio.CancelledError, KeyboardInterrupt) as stop:
        say("", "Stopped.", *getattr(stop, "__notes__", ()))
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain of it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        first, *rest = error.args if isinstance(error, Failure | Refusal) else (f"{type(error).__name__}: {error}",)
        say(f"Error: {first}", *rest, *getattr(error, "__notes__", ()))
    raise typer.Exit(status or 0)


def on_stop(action: Callable[[], object]) -> None:
    """What Ctrl-C and SIGTERM do from now on."""
    import asyncio

    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, action)
