"""Finding and listing files. Whether one can be read follows from its jobs, so erasure closes it in the same commit."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, case, func, or_, select, update

from modelgate.accounts.access import Caller
from modelgate.errors import NotFound
from modelgate.files.tables import Holds, files
from modelgate.jobs.results import HAS_ENDED
from modelgate.jobs.states import ENDED
from modelgate.jobs.tables import jobs, outcomes
from modelgate.store.lookups import Lookup, any_row
from modelgate.store.sql import Record

# An answer that was blocked for safety is a failed item to the gateway, and an answer like any other to an SDK.
IS_ANSWERED = outcomes.c.response_hash.is_not(None)
IS_UPLOAD = files.c.holds == Holds.UPLOAD
OUTCOMES_IN: dict[str, tuple[ColumnElement[bool], ...]] = {
    Holds.ANSWERS: (IS_ANSWERED,),
    Holds.ERRORS: (~IS_ANSWERED,),
    Holds.RESULTS: (),
}

_asked_end = jobs.c.completed_at + files.c.life_seconds
_ENDS_AT = case((IS_UPLOAD, files.c.expires_at), (_asked_end < jobs.c.delete_at, _asked_end), else_=jobs.c.delete_at)


def readable_files(now: float) -> Select[*tuple[Any, ...]]:
    """With when each came to be, when it goes, and how many items its job has."""
    user = jobs.alias("made_from_it")
    lost_its_prompts = user.c.is_erased | ((user.c.storage == "metadata") & user.c.status.in_(ENDED))
    upload = and_(IS_UPLOAD, files.c.is_whole, ~any_row(user.c.input_file_id == files.c.id, lost_its_prompts))
    has_lines = or_(
        files.c.holds == Holds.RESULTS,
        and_(files.c.holds == Holds.ANSWERS, _has_outcome(IS_ANSWERED)),
        and_(files.c.holds == Holds.ERRORS, jobs.c.completed < jobs.c.submitted, _has_outcome(~IS_ANSWERED)),
    )
    results = and_(jobs.c.status.in_(ENDED), ~jobs.c.is_erased, has_lines)
    made_at = func.coalesce(jobs.c.completed_at, files.c.created_at)
    return (
        select(files, made_at.label("made_at"), _ENDS_AT.label("ends_at"), jobs.c.submitted)
        .select_from(Lookup(files, jobs, jobs.c.id == files.c.job_id, isouter=True))
        .where(or_(upload, results), or_(_ENDS_AT.is_(None), now < _ENDS_AT))
    )


def named(caller: Caller, face: str, file_id: str) -> ColumnElement[bool]:
    return and_(caller.sees(files), files.c.face == face, files.c.id == file_id)


def find_file(conn: Connection, caller: Caller, face: str, file_id: str, now: float) -> Record:
    file = conn.execute(readable_files(now).where(named(caller, face, file_id))).first()
    if file is None:
        raise NotFound("file")
    return file


def list_files(
    conn: Connection,
    caller: Caller,
    face: str,
    now: float,
    after: str | None,
    limit: int,
    *only: ColumnElement[bool],
    oldest_first: bool = False,
) -> Sequence[Record]:
    query = readable_files(now).where(caller.sees(files), files.c.face == face, *only)
    if after:
        query = query.where(files.c.id > after if oldest_first else files.c.id < after)
    return conn.execute(query.order_by(files.c.id if oldest_first else files.c.id.desc()).limit(limit)).all()


def change_file(conn: Connection, file_id: str, /, **changes: Any) -> None:
    conn.execute(update(files).where(files.c.id == file_id).values(changes))


def _has_outcome(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    return any_row(outcomes.c.job == jobs.c.no, HAS_ENDED, condition)
