"""Measures Model Gate beside LiteLLM and Portkey, and prints a Markdown table of figures and targets.

A gateway, ours or a peer's, gets the first core. The load, the providers and PostgreSQL share the others.
Every row checks its counts, its bill and the audit. The status is 1 if one failed, and 0 if targets were only missed.
"""

import argparse
import json
import os
import resource
import sys
import time
import traceback
from contextlib import nullcontext
from pathlib import Path

from benchmarks import batch, batch_live, capacity, filled, live, small_jobs, start
from benchmarks.support.peers import VERSIONS
from benchmarks.support.processes import OTHER_CORES
from benchmarks.support.report import HEADING, Figure, describe_machine
from benchmarks.support.run import Run, Sizes
from benchmarks.support.stores import SqliteStore, new_store

# A row takes the run and yields its figures.
ROWS = batch.ROWS | live.ROWS | batch_live.ROWS | start.ROWS | filled.ROWS | capacity.ROWS | small_jobs.ROWS
PEERS_FOLDER = Path.home() / ".cache/modelgate-peers"


def read_options():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=ROWS, default=list(ROWS), metavar="NAME", help=f"rows: {', '.join(ROWS)}")
    add("--scale", type=float, default=1, help="multiplies counts and durations; the targets are meant for 1")
    add("--peers", type=Path, default=PEERS_FOLDER, metavar="FOLDER", help="where to install them: %(default)s")
    add("--no-peers", action="store_true", help="measure only Model Gate")
    add("--json", type=Path, metavar="FILE", help="also write every figure here, with its details")
    add("--line-bytes", type=int, default=1000, metavar="N", help="the mean size of a plain manifest line")
    add("--random-ids", action="store_true", help="UUIDs in place of numbered ids")
    add("--seed", type=int, default=0, metavar="N", help="decides the manifests' text")
    database = parser.add_mutually_exclusive_group().add_argument
    database("--postgres", action="store_true", help="in place of SQLite")
    database("--keep", type=Path, metavar="FOLDER", help="keep the large jobs' data here, for later filled-* rows")
    return parser.parse_args()


def figures_of(name, run):
    try:
        yield from ROWS[name](run)
    except Exception as error:  # the other rows are still worth having
        traceback.print_exc()
        yield Figure(f"{type(error).__name__}: {str(error)[:200]}")


def large_store(options):
    if not options.keep:
        return new_store(options.postgres)
    options.keep.mkdir(parents=True, exist_ok=True)
    return nullcontext(SqliteStore(options.keep.resolve(), {}))


def main():
    options = read_options()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, OTHER_CORES)
    command = " ".join(["python -m benchmarks", *sys.argv[1:]])
    report = {"command": command, "machine": describe_machine(), "peers": VERSIONS, "seconds": {}, "figures": []}
    sizes = Sizes(options.scale, options.line_bytes, options.random_ids, options.seed)
    print(HEADING, flush=True)
    with large_store(options) as store:
        run = Run(sizes, None if options.no_peers else options.peers.resolve(), options.postgres, store)
        for name in options.only:
            started = time.perf_counter()
            for figure in figures_of(name, run):
                print(figure.as_markdown(name), flush=True)
                report["figures"].append(figure.as_json(name))
            report["seconds"][name] = time.perf_counter() - started
            if options.json:
                options.json.write_text(json.dumps(report, indent=2))
    print(f"\n- Command: `{command}`, in {sum(report['seconds'].values()):.0f} s")
    for name, value in (report["machine"] | VERSIONS).items():
        print(f"- {name}: {value}")
    return any(figure["result"] == "failed" for figure in report["figures"])


if __name__ == "__main__":
    sys.exit(main())
