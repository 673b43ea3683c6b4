"""Whom a piece of work belongs to, who may see it, and what it may use."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, FromClause, Select, Subquery, Table, and_, select

from modelgate.accounts.scopes import check_memberships
from modelgate.accounts.tables import scopes, tenants
from modelgate.errors import Forbidden
from modelgate.store.rows import OverRows
from modelgate.store.sql import Record


def _by_id(table: Table, given: Subquery) -> Select[*tuple[Any, ...]]:
    return select(table).where(table.c.id.in_(select(given.c.id)))


_TENANTS = OverRows([tenants.c.id], lambda given, _: _by_id(tenants, given))
_LOCK_TENANTS = OverRows(
    [tenants.c.id], lambda given, _: _by_id(tenants, given).order_by(tenants.c.id).with_for_update(key_share=True)
)
_SCOPES = OverRows([scopes.c.id], lambda given, _: _by_id(scopes, given))


@dataclass(frozen=True)
class Owner:
    """The tenant and scopes that a piece of work is charged to."""

    tenant_id: str
    key_id: str
    group_id: str | None
    project_id: str | None
    customer_id: str | None

    @staticmethod
    def of(row: Record) -> "Owner":
        return Owner(row.tenant_id, row.key_id, row.group_id, row.project_id, row.customer_id)

    @property
    def scope_ids(self) -> list[str]:
        return [scope_id for scope_id in (self.key_id, self.group_id, self.project_id, self.customer_id) if scope_id]

    @property
    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Owner.__dataclass_fields__}


@dataclass(frozen=True)
class Caller(Owner):
    """An authenticated key."""

    is_owner_key: bool

    @property
    def sight(self) -> dict[str, str]:
        """The ids that work must have for this key to read it."""
        in_tenant = {"tenant_id": self.tenant_id}
        if self.is_owner_key:
            return in_tenant
        if self.customer_id:
            return {**in_tenant, "customer_id": self.customer_id}
        if self.project_id:
            return {**in_tenant, "project_id": self.project_id}
        return {**in_tenant, "key_id": self.key_id}

    def sees(self, work: FromClause) -> ColumnElement[bool]:
        """The rows of a table of work, or of the ledger, that this key may read."""
        return and_(*(work.c[name] == value for name, value in self.sight.items()))

    def may_read(self, work: Record) -> bool:
        return all(getattr(work, name) == value for name, value in self.sight.items())

    def owner_of_new_work(self, conn: Connection, project_id: str | None, customer_id: str | None) -> Owner:
        """Only an owner key chooses a project or a customer; other keys carry their own."""
        chosen = {"project_id": project_id, "customer_id": customer_id}
        for field, value in chosen.items():
            if value is not None and value != getattr(self, field) and not self.is_owner_key:
                raise Forbidden("owner_key_required", f"Only an owner key may choose {field}.", field)
        check_memberships(conn, self.tenant_id, chosen)
        return Owner(
            self.tenant_id, self.key_id, self.group_id, project_id or self.project_id, customer_id or self.customer_id
        )

    def taking_over(self, owner: Owner) -> Owner:
        """Work belongs to the key that submits it, in the project and for the customer that it was drafted for."""
        return replace(
            owner, key_id=self.key_id, group_id=self.group_id, project_id=owner.project_id or self.project_id
        )


@dataclass(frozen=True)
class Policy:
    """The rules of a tenant, and of the scopes that a piece of work runs under."""

    tenant: Record
    scopes: list[Record]

    @classmethod
    def load(cls, conn: Connection, owner: Owner, lock: bool = False) -> Self:
        return cls.load_each(conn, [owner], lock)[owner]

    @classmethod
    def load_each(cls, conn: Connection, owners: Collection[Owner], lock: bool = False) -> dict[Owner, Self]:
        """In two statements. Tenants are locked in order of id, so that two such transactions cannot deadlock."""
        tenant_ids = [(tenant_id,) for tenant_id in {owner.tenant_id for owner in owners}]
        tenant = {row.id: row for row in (_LOCK_TENANTS if lock else _TENANTS)(conn, tenant_ids)}
        scope_ids = {owner: sorted(owner.scope_ids) for owner in owners}
        scope = {row.id: row for row in _SCOPES(conn, [(each,) for ids in scope_ids.values() for each in ids])}
        return {owner: cls(tenant[owner.tenant_id], [scope[each] for each in ids]) for owner, ids in scope_ids.items()}

    def allows_model(self, name: str) -> bool:
        return all(rules.models is None or name in rules.models for rules in (self.tenant, *self.scopes))

    def allows_region(self, region: str | None) -> bool:
        return self.tenant.regions is None or region in self.tenant.regions

    @property
    def customer_markup_percent(self) -> str:
        return next((scope.markup_percent for scope in self.scopes if scope.kind == "customer"), "0")

    @property
    def suspended(self) -> str | None:
        """What is suspended, if anything."""
        return "account" if self.tenant.suspended else next((s.kind for s in self.scopes if s.suspended), None)

    def require_active(self) -> None:
        if self.suspended:
            raise Forbidden("suspended", f"This {self.suspended} is suspended, and cannot start new work.")
