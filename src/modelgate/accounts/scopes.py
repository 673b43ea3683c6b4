"""Keys, groups, projects and customers: the things inside a tenant that limits are set on."""

from collections.abc import Mapping
from typing import Any, Literal

from sqlalchemy import Connection, insert, select, update

from modelgate.accounts.tables import scopes
from modelgate.errors import NotFound
from modelgate.ids import new_id
from modelgate.store.sql import Record

ScopeKind = Literal["key", "group", "project", "customer"]

ID_PREFIXES: dict[ScopeKind, str] = {"key": "key", "group": "grp", "project": "prj", "customer": "cus"}
# What a key, or a piece of work, can be placed in.
MEMBERSHIPS: dict[str, ScopeKind] = {"group_id": "group", "project_id": "project", "customer_id": "customer"}


def create_scope(conn: Connection, tenant_id: str, kind: ScopeKind, settings: Mapping[str, Any], now: float) -> Record:
    check_memberships(conn, tenant_id, settings)
    values = {**settings, "id": new_id(ID_PREFIXES[kind]), "tenant_id": tenant_id, "kind": kind, "created_at": now}
    return conn.execute(insert(scopes).values(values).returning(scopes)).one()


def get_scope(conn: Connection, tenant_id: str, kind: ScopeKind, scope_id: str) -> Record:
    query = select(scopes).where(scopes.c.id == scope_id, scopes.c.tenant_id == tenant_id, scopes.c.kind == kind)
    scope = conn.execute(query).first()
    if scope is None:
        raise NotFound(kind)
    return scope


def change_scope(
    conn: Connection, tenant_id: str, kind: ScopeKind, scope_id: str, changes: Mapping[str, Any]
) -> Record:
    scope = get_scope(conn, tenant_id, kind, scope_id)
    if not changes:
        return scope
    check_memberships(conn, tenant_id, changes)
    return conn.execute(update(scopes).where(scopes.c.id == scope_id).values(dict(changes)).returning(scopes)).one()


def list_scopes(conn: Connection, tenant_id: str, kind: ScopeKind, after: str | None, limit: int) -> list[Record]:
    query = select(scopes).where(scopes.c.tenant_id == tenant_id, scopes.c.kind == kind, scopes.c.id > (after or ""))
    return list(conn.execute(query.order_by(scopes.c.id).limit(limit)))


def check_memberships(conn: Connection, tenant_id: str, values: Mapping[str, Any]) -> None:
    for field, kind in MEMBERSHIPS.items():
        if values.get(field) is not None:
            get_scope(conn, tenant_id, kind, values[field])
