"""One piece of table work, in a process that limits its own CPU, memory and files before it reads anything.

The task comes on standard input, and the report goes to standard output.
"""

import errno
import os
import resource
import sys
from contextlib import ExitStack, closing

import msgspec
from msgspec import Struct

from modelgate.sheets.plan import BadTable, Format, Plan

OVER_LIMIT = 75
OUT_OF_ROOM = 76


class Task(Struct):
    """Writes a manifest, or with `results` the answered table. The files are inherited descriptors."""

    plan: Plan
    endpoint: str
    table: int
    out: int
    results: int | None
    form: Format | None
    has_ended: bool
    cpu_seconds: int
    memory_bytes: int
    file_bytes: int


class Report(Struct):
    notes: list[str] = []
    refusal: tuple[str, str] | None = None  # its message and field


def carry_out(task: Task) -> Report:
    from modelgate.sheets.answers import Answers
    from modelgate.sheets.questions import Questions

    with ExitStack() as stack:
        table, out = stack.enter_context(os.fdopen(task.table, "rb")), stack.enter_context(os.fdopen(task.out, "wb"))
        questions = stack.enter_context(closing(Questions(table, task.plan)))
        answers = Answers(questions, task.endpoint)
        if task.results is None or task.form is None:
            return Report(questions.table.notes + answers.notes + questions.write_manifest(out, task.endpoint))
        answers.write(stack.enter_context(os.fdopen(task.results, "rb")), out, task.form, task.has_ended)
        return Report()


def main() -> None:
    task = msgspec.json.decode(sys.stdin.buffer.read(), type=Task)
    os.nice(10)
    limits = {
        resource.RLIMIT_CPU: task.cpu_seconds,
        resource.RLIMIT_DATA: task.memory_bytes,
        resource.RLIMIT_FSIZE: task.file_bytes,
        resource.RLIMIT_CORE: 0,  # a core dump would hold content
    }
    for kind, limit in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling),) * 2)
    try:
        report = carry_out(task)
    except BadTable as refusal:
        report = Report(refusal=(refusal.message[:20_000], refusal.field or "file"))
    except MemoryError:
        sys.exit(OVER_LIMIT)
    except OSError as error:
        sys.exit(OVER_LIMIT if error.errno in (errno.ENOMEM, errno.EFBIG) else OUT_OF_ROOM)
    sys.stdout.buffer.write(msgspec.json.encode(report))


if __name__ == "__main__":
    main()
