"""All that commands print. Ids, answers and messages stay text: never markup, never control characters."""

import json
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TextIO

# Controls, line separators, the marks that reorder text, and the surrogates that stand for a file name's odd bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNBOUNDED_WIDTH = 100_000


def plain(value: object) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def say(*lines: object) -> None:
    """Progress and messages, on standard error."""
    print(*map(plain, lines), sep="\n", file=sys.stderr, flush=True)


def show(*lines: object) -> None:
    """What the command was asked for, on standard output."""
    print(*map(plain, lines), sep="\n", flush=True)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def show_table(
    rows: Iterable[Sequence[object]],
    header: Sequence[str] = (),
    numbers: Collection[str] = (),
    file: TextIO | None = None,
) -> None:
    """Without a header, the first column names the rows. The columns named in `numbers` are aligned right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(name, justify="right" if name in numbers else "left", overflow="fold") for name in header]
    columns = columns or [Column(style="bold"), Column(overflow="fold")]
    # The first column holds what people copy, so the others give way on a narrow screen.
    columns[0].no_wrap = True
    table = Table(*columns, box=None, pad_edge=False, show_header=bool(header))
    for row in rows:
        table.add_row(*(Text("-" if cell is None else plain(cell)) for cell in row))
    file = file or sys.stdout
    console = Console(file=file, width=None if file.isatty() else _UNBOUNDED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n", file=file, flush=True)


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


async def confirm(question: str) -> bool:
    import asyncio
    import select

    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    # A blocking read would stall an embedded gateway, and outlast Ctrl-C.
    while not select.select([sys.stdin], [], [], 0)[0]:
        await asyncio.sleep(0.05)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
