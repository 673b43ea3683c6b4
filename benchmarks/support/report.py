"""Figures, their targets, and the Markdown table that shows them."""

import os
import platform
import re
import sqlite3
import subprocess
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from tests.support.postgres import programs

HEADING = "| Row | Work | Model Gate | Beside | Ratio | Target | Result |\n|---|---|---|---|---|---|---|"


@dataclass
class Figure:
    """With something `beside` it, the target bounds the ratio. Without, it bounds our own figure."""

    work: str
    ours: float | None = None  # None: the row failed
    unit: str = ""
    beside: str = ""
    theirs: float | None = None
    at_most: float | None = None
    at_least: float | None = None
    details: dict = field(default_factory=dict)

    @property
    def ratio(self):
        return self.ours / self.theirs if self.theirs else None

    @property
    def target(self):
        unit = "times" if self.beside else self.unit
        if self.at_most is not None:
            return f"≤ {_amount(self.at_most, unit)}"
        return "" if self.at_least is None else f"≥ {_amount(self.at_least, unit)}"

    @property
    def result(self):
        if self.ours is None:
            return "failed"
        if not self.target:
            return ""
        judged = self.ratio if self.beside else self.ours
        if judged is None:
            return "not compared"
        is_met = judged >= self.at_least if self.at_most is None else judged <= self.at_most
        return "met" if is_met else "missed"

    def as_markdown(self, row):
        beside = self.beside if self.theirs is None else f"{self.beside}: {_amount(self.theirs, self.unit)}"
        cells = [f"`{row}`", self.work, _amount(self.ours, self.unit), beside, _amount(self.ratio), self.target]
        return "| " + " | ".join(re.sub(r"[|\s]+", " ", cell) for cell in [*cells, self.result]) + " |"

    def as_json(self, row):
        return {"row": row, **asdict(self), "ratio": self.ratio, "result": self.result}


def _amount(number, unit=""):
    if number is None:
        return ""
    return f"{number:{',.0f' if number >= 100 else '.3g'}} {unit}".strip()


def describe_machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    postgres = programs() and subprocess.check_output([programs() / "postgres", "--version"], text=True).split()[2]
    return {
        "Processor": f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores",
        "Memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "Load at the start": f"{os.getloadavg()[0]:.1f}",
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
        "PostgreSQL": postgres or "not installed",
    }
