"""Who can have a callback, and which events each can get."""

from typing import NamedTuple

from modelgate.store.sql import Record

BALANCE_LOW = "account.balance_low"
AVAILABLE_LOW = "account.available_low"
REQUEST_COMPLETED = "request.completed"
BATCH_COMPLETED = "batch.completed"
PROVIDER_FAULT = "provider.fault"
AUDIT_FAILED = "audit.failed"
TEST = "callback.test"


def threshold_reached(scope_kind: str) -> str:
    return f"{scope_kind}.spend_limit_threshold_reached"


OPERATOR_EVENTS = (PROVIDER_FAULT, AUDIT_FAILED)
TENANT_EVENTS = (
    BALANCE_LOW,
    AVAILABLE_LOW,
    *map(threshold_reached, ("key", "group", "project", "customer")),
    REQUEST_COMPLETED,
    BATCH_COMPLETED,
)


class Recipient(NamedTuple):
    """A tenant, one of its customers, or with neither the operator."""

    tenant_id: str | None = None
    customer_id: str | None = None

    @property
    def id(self) -> str:
        """A customer's starts with its tenant's."""
        return f"{self.tenant_id}/{self.customer_id or ''}" if self.tenant_id else "operator"

    @property
    def event_kinds(self) -> tuple[str, ...]:
        return TENANT_EVENTS if self.tenant_id else OPERATOR_EVENTS


OPERATOR = Recipient()


def recipients_of(tenant_id: str, customer_id: str | None) -> list[Recipient]:
    """A tenant hears of all its work, and a customer of its own."""
    return [Recipient(tenant_id), Recipient(tenant_id, customer_id)] if customer_id else [Recipient(tenant_id)]


def wants(callback: Record, kind: str) -> bool:
    return callback.events is None or kind in callback.events
