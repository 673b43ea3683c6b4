"""Tenants: the accounts that money belongs to."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, select, update

from modelgate.accounts.tables import tenants
from modelgate.errors import Conflict, NotFound
from modelgate.store.sql import Record, upsert


def create_tenant(conn: Connection, tenant_id: str, settings: Mapping[str, Any], now: float) -> Record:
    values = {"credit_limit": 0, **settings, "id": tenant_id, "created_at": now}
    tenant = conn.execute(upsert(conn, tenants).values(values).on_conflict_do_nothing().returning(tenants)).first()
    if tenant is None:
        raise Conflict("tenant_exists", f"A tenant named {tenant_id} exists already.", "id")
    return tenant


def get_tenant(conn: Connection, tenant_id: str, lock: bool = False) -> Record:
    """With `lock`, no other transaction moves this tenant's money, or that of its scopes, until this one ends."""
    query = select(tenants).where(tenants.c.id == tenant_id)
    tenant = conn.execute(query.with_for_update(key_share=True) if lock else query).first()
    if tenant is None:
        raise NotFound("tenant")
    return tenant


def change_tenant(conn: Connection, tenant_id: str, changes: Mapping[str, Any]) -> Record:
    if changes:
        conn.execute(update(tenants).where(tenants.c.id == tenant_id).values(dict(changes)))
    return get_tenant(conn, tenant_id)


def list_tenants(conn: Connection, after: str | None, limit: int) -> list[Record]:
    return list(conn.execute(select(tenants).where(tenants.c.id > (after or "")).order_by(tenants.c.id).limit(limit)))
