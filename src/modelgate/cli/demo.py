"""`modelgate demo`"""

from typing import Annotated

import typer

from modelgate.cli.process import execute


def demo(keep: Annotated[bool, typer.Option("--keep", help="Leave the gateway up until Ctrl-C.")] = False) -> None:
    """Run a whole job against simulated providers.

    It needs no key, costs nothing and works in a temporary folder.

    Example: modelgate demo --keep
    """

    async def command() -> None:
        from modelgate.cli.demo_run import run_demo

        await run_demo(keep)

    execute(command)
