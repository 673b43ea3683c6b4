"""Adds to the totals: one statement for each table, however many items or calls a transaction has."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Literal

from msgspec.structs import astuple
from sqlalchemy import Connection

from modelgate.accounts.access import Owner
from modelgate.store.rows import adding
from modelgate.totals.tables import MEASURES, daily_totals, error_totals, job_totals
from modelgate.totals.tally import Kind, Place, Tally, scopes_of

Stage = Literal["refused", "failed"]

# Callers write models and fields. Only what looks like a name is kept, since these rows are never erased.
NAME = re.compile(r"[\w.:/@*\[\]-]{1,128}", re.ASCII)
INDEX = re.compile(r"\[\d+\]")


_add_daily = adding(daily_totals, MEASURES)
_add_to_job = adding(job_totals, MEASURES)
_add_errors = adding(error_totals, ["times"])


def count(conn: Connection, tallies: Mapping[Place, Tally], job_id: str | None = None) -> None:
    """The places' tenants must be locked."""
    if rows := [astuple(place) + astuple(tally) for place, tally in tallies.items()]:
        _add_daily(conn, rows)
        if job_id:
            _add_to_job(conn, [(*row, job_id) for row in rows])


class ErrorCounts:
    """Validation errors on their way into one transaction."""

    def __init__(self) -> None:
        self._times: Counter[tuple[str | int, ...]] = Counter()

    def add(
        self,
        owner: Owner,
        day: int,
        kind: Kind,
        endpoint: str,
        stage: Stage,
        model: str | None,
        code: str | None,
        field: str | None = None,
        times: int = 1,
    ) -> None:
        texts = (model or "", code or "", INDEX.sub("[*]", field or ""))
        names = (text if NAME.fullmatch(text) else "" for text in texts)
        self._times[owner.tenant_id, day, *scopes_of(owner), kind, endpoint, stage, *names] += times

    def save(self, conn: Connection) -> None:
        if self._times:
            # In one order, as a refusal holds no lock on its tenant.
            _add_errors(conn, sorted((*error, times) for error, times in self._times.items()))
