"""A provider's limits, and the records that it keeps for tests to read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from modelgate.sandbox.answers import Usage


@dataclass(slots=True)
class Limits:
    """None means no limit."""

    max_items: int | None = None
    max_bytes: int | None = None
    max_queued_items: int | None = None
    max_files: int | None = None
    max_open_batches: int | None = None
    max_embedding_inputs: int | None = None
    max_inline_bytes: int | None = None


def exceeds(amount: int, limit: int | None) -> bool:
    return limit is not None and amount > limit


class Call(NamedTuple):
    """One HTTP call. Only a live call's body is kept."""

    operation: str
    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes


class Work(msgspec.Struct, gc=False):
    """One request that ran, with the tokens that the provider would charge for."""

    batch_id: str | None
    custom_id: str | None
    model: str
    prompt: str
    usage: Usage
    available: bool = False
