"""How soon a new gateway gives its first answer, and how soon the command line gives its help."""

import compileall
import os
import statistics
import subprocess
import sys
import time

import typer

import modelgate
from benchmarks.live import CALL_PRICE
from benchmarks.support.bills import check_audit, check_bill, fresh_tenant
from benchmarks.support.peers import LiteLLM, measure_peer
from benchmarks.support.processes import OWN_CORE, call, upstream_server, upstream_variables
from benchmarks.support.report import Figure
from benchmarks.support.stores import scratch_folder
from benchmarks.support.traffic import USAGE, chat

STARTS = {"first": "the first start", "later": "a later start"}
HELP_TRIES = 15
EMPTY_PROGRAM = "import typer\napp = typer.Typer({})\napp.command('nothing')(lambda: None)\napp()\n"
# Typer's default help loads Rich. Ours does not, so a program without it is the harder one to match.
EMPTY_PROGRAMS = {"an empty Typer program": "", "the same without Rich": "rich_markup_mode=None"}


def _compile(*folders):
    """As an installer does."""
    for folder in (*folders, *modelgate.__path__, *typer.__path__):
        assert compileall.compile_dir(folder, quiet=1)


def _ask(server, key):
    answer = call(f"{server.url}/v1/chat/completions", key, "POST", chat())
    assert answer["usage"]["total_tokens"] == USAGE["total_tokens"], answer


def measure_ours(run):
    """The first start also makes the tables, a tenant and its credit."""
    figures, key = {}, None
    with scratch_folder() as folder, upstream_server(folder) as upstream, run.open_store(run.empty) as store:
        for calls, start in enumerate(STARTS, 1):
            started = time.perf_counter()
            with store.gateway(upstream_variables(upstream)) as gateway:
                key = key or fresh_tenant(gateway)
                _ask(gateway, key)
                figures[start] = time.perf_counter() - started
                check_bill(gateway, key, calls, calls * CALL_PRICE)
                check_audit(gateway)
    return figures


def measure_litellm(peer, _):
    figures = {}
    with scratch_folder() as folder, upstream_server(folder) as upstream:
        for start in STARTS:
            started = time.perf_counter()
            with peer.server(folder, upstream_variables(upstream)) as server:
                _ask(server, peer.key)
                figures[start] = time.perf_counter() - started
    return figures


def first_answer(run):
    _compile()
    ours, theirs = measure_ours(run), measure_peer(run, LiteLLM, measure_litellm)
    for start, words in STARTS.items():
        yield theirs.beside(ours, start, f"Start to first answer: {words}", "s", at_most=1 / 3)


def _help_ms(module, folder=None):
    started = time.perf_counter()
    command = [sys.executable, "-m", module, "--help"]
    shown = subprocess.check_output(command, cwd=folder, preexec_fn=lambda: os.sched_setaffinity(0, OWN_CORE))
    assert b"Usage" in shown, shown
    return (time.perf_counter() - started) * 1e3


def help_text(run):
    tries = max(run.sizes.count(HELP_TRIES), 3)
    for name, options in EMPTY_PROGRAMS.items():
        with scratch_folder() as folder:
            (folder / "empty.py").write_text(EMPTY_PROGRAM.format(options))
            _compile(folder)
            turns = [(_help_ms("modelgate"), _help_ms("empty", folder)) for _ in range(tries)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        yield Figure("`modelgate --help`: median", ours, "ms", name, theirs, at_most=1.5)


ROWS = {"start": first_answer, "help": help_text}
