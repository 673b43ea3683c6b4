"""Public ids: a prefix that says what the thing is, and a ULID, so that they sort by age."""

from ulid import ULID


def new_id(prefix: str) -> str:
    return f"{prefix}_{ULID()}"
