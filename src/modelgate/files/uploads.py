"""Stores an upload in parts as it arrives, and reads it back. Its chunks may reach different nodes."""

import hashlib
import secrets
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, insert, select

from modelgate.accounts.access import Caller, Policy
from modelgate.accounts.tenants import get_tenant
from modelgate.clock import DAY, HOUR
from modelgate.errors import Conflict, NotFound
from modelgate.files.records import change_file
from modelgate.files.tables import Holds, file_parts, files
from modelgate.gateway import Gateway
from modelgate.jobs.editing import DRAFT_SECONDS
from modelgate.jobs.manifest import CHUNK_BYTES
from modelgate.jobs.records import upload_folder
from modelgate.store.rows import insert_many
from modelgate.store.sql import Record
from modelgate.store.tasks import schedule

FILE_TASK = "file"
# How long an upload may take.
UPLOAD_SECONDS = DAY


class Part(NamedTuple):
    start: int
    length: int
    blob: str


def begin_upload(
    conn: Connection, /, caller: Caller, face: str, file_id: str, now: float, secret: str | None = None, **facts: Any
) -> Record:
    """The row comes before any bytes, so that whatever a crash leaves has a task to remove it."""
    Policy.load(conn, caller).require_active()
    new = insert(files).values(
        **caller.columns,
        **facts,
        id=file_id,
        face=face,
        holds=Holds.UPLOAD,
        size=0,
        secret_hash=secret and _hash(secret),
        created_at=now,
        expires_at=now + UPLOAD_SECONDS,
    )
    file = conn.execute(new.returning(files)).one()
    schedule(conn, FILE_TASK, [file_id], file.expires_at)
    return file


def find_by_secret(conn: Connection, file_id: str, secret: str, now: float) -> Record:
    is_open = (files.c.created_at > now - UPLOAD_SECONDS, files.c.expires_at.is_(None) | (files.c.expires_at > now))
    query = select(files, files.c.created_at.label("made_at"), files.c.expires_at.label("ends_at"))
    file = conn.execute(query.where(files.c.id == file_id, files.c.secret_hash == _hash(secret), *is_open)).first()
    if file is None:
        raise NotFound("upload, or its URL has expired")
    return file


async def store_parts(gate: Gateway, file: Record, pieces: AsyncIterable[bytes | memoryview]) -> list[Part]:
    """The bytes that follow what the file has. They count once `add_parts` has committed."""
    # Two tries at one chunk may run side by side, so each has blobs of its own.
    attempt, start = secrets.token_hex(6), file.size
    parts: list[Part] = []
    async for block in _blocks(pieces):
        parts.append(Part(start, len(block), f"{attempt}-{start}"))
        await gate.blobs.put(f"{upload_folder(file.id)}/{parts[-1].blob}", block)
        start += len(block)
    return parts


def add_parts(conn: Connection, file: Record, parts: list[Part], now: float) -> None:
    current = conn.execute(select(files).where(files.c.id == file.id).with_for_update()).first()
    if current is None or (current.size, current.is_whole) != (file.size, False) or current.expires_at <= now:
        raise Conflict("upload_changed", "This upload has expired, or another call has added to it meanwhile.")
    insert_many(conn, file_parts, {"file_id": file.id}, Part._fields, list(parts))
    change_file(conn, file.id, size=file.size + sum(part.length for part in parts))


def finish_upload(conn: Connection, file: Record, now: float, life_seconds: int | None = None, **facts: Any) -> None:
    """Until a job is made from it, it lapses like a draft, or sooner if the tenant keeps content for less."""
    tenant = get_tenant(conn, file.tenant_id)
    unused = min(DAY if tenant.storage == "metadata" else DRAFT_SECONDS, max(tenant.retention_days * DAY, HOUR))
    expires_at = now + min(unused, life_seconds or unused)
    change_file(conn, file.id, **facts, is_whole=True, life_seconds=life_seconds, created_at=now, expires_at=expires_at)
    schedule(conn, FILE_TASK, [file.id], expires_at)


async def read_upload(gate: Gateway, file: Record) -> AsyncGenerator[bytes]:
    def part_at(conn: Connection, start: int) -> Record | None:
        return conn.execute(select(file_parts).filter_by(file_id=file.id, start=start)).first()

    start = 0
    while start < file.size:
        part = await gate.db.read(part_at, start)
        if part is None:
            raise NotFound("file")
        yield (await gate.blobs.read(upload_folder(file.id), [(part.blob, 0, part.length)]))[0]
        start += part.length


async def _blocks(pieces: AsyncIterable[bytes | memoryview]) -> AsyncGenerator[bytes]:
    gathered: list[bytes | memoryview] = []
    size = 0
    async for piece in pieces:
        gathered.append(piece)
        size += len(piece)
        if size >= CHUNK_BYTES:
            yield b"".join(gathered)
            gathered, size = [], 0
    if size:
        yield b"".join(gathered)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
