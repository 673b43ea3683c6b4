"""API keys. Only a hash of the secret is stored."""

import hashlib
import secrets
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, select

from modelgate.accounts.access import Caller
from modelgate.accounts.scopes import change_scope, create_scope, get_scope
from modelgate.accounts.tables import scopes
from modelgate.errors import Conflict, Invalid, Unauthorized
from modelgate.store.prepared import Prepared
from modelgate.store.sql import Record

_KEY_BY_HASH = Prepared(select(scopes).where(scopes.c.secret_hash == bindparam("hash")))


def issue_key(conn: Connection, tenant_id: str, settings: Mapping[str, Any], now: float) -> tuple[Record, str]:
    """A new key, and its secret."""
    if settings.get("owner") and settings.get("customer_id"):
        raise Invalid("invalid_request", "A customer's key cannot be an owner key.", "owner")
    secret, stored = _new_secret()
    return create_scope(conn, tenant_id, "key", {**settings, **stored}, now), secret


def rotate_key(conn: Connection, tenant_id: str, key_id: str) -> tuple[Record, str]:
    """A new secret under the same id, so that the key's work and spend stay its own."""
    if get_scope(conn, tenant_id, "key", key_id).revoked_at is not None:
        raise Conflict("key_revoked", "A revoked key cannot be rotated. Make a new one.")
    secret, stored = _new_secret()
    return change_scope(conn, tenant_id, "key", key_id, stored), secret


def revoke_key(conn: Connection, tenant_id: str, key_id: str, now: float) -> Record:
    key = get_scope(conn, tenant_id, "key", key_id)
    return change_scope(conn, tenant_id, "key", key_id, {"revoked_at": key.revoked_at or now})


def authenticate(conn: Connection, secret: str) -> Caller:
    key = _KEY_BY_HASH.first(conn, hash=_hash(secret))
    if key is None or key.revoked_at is not None:
        raise Unauthorized("invalid_api_key", "This API key is unknown or has been revoked.")
    return Caller(key.tenant_id, key.id, key.group_id, key.project_id, key.customer_id, key.owner)


def _new_secret() -> tuple[str, dict[str, str]]:
    secret = f"mg-{secrets.token_urlsafe(32)}"
    return secret, {"secret_hash": _hash(secret), "secret_hint": f"mg-…{secret[-4:]}"}


def _hash(secret: str) -> str:
    # The secret is 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
