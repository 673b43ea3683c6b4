"""What is counted, and what it is counted by. The tables' columns are made from these."""

from typing import Literal

from msgspec import Struct

from modelgate.accounts.access import Owner
from modelgate.clock import DAY
from modelgate.money import Money

Kind = Literal["batch", "live", "async"]


class Place(Struct, frozen=True, gc=False):
    tenant_id: str
    day: int  # of the submit
    key_id: str
    group_id: str
    project_id: str
    customer_id: str
    kind: str
    model: str
    account: str  # the operator's name for the provider, which no tenant may see
    provider: str  # its kind
    charge_day: int  # of the transaction that counted this, and so of its ledger entries

    @staticmethod
    def of(owner: Owner, day: int, kind: Kind, model: str, account: str, provider: str, now: float) -> "Place":
        return Place(owner.tenant_id, day, *scopes_of(owner), kind, model, account, provider, int(now // DAY))


class Tally(Struct, gc=False):
    """Every field can be summed. Each `customer_` amount is the one before it, in the customer's price."""

    submitted: int = 0
    completed: int = 0
    failed: int = 0
    expired: int = 0
    cancelled: int = 0
    billed: int = 0
    estimated: Money = 0
    customer_estimated: Money = 0
    held: Money = 0
    customer_held: Money = 0
    settled: Money = 0
    customer_settled: Money = 0
    saved: Money = 0
    customer_saved: Money = 0
    open_shares: Money = 0  # the open items' part of their job's hold at submit
    provider_cost: Money = 0
    losses: Money = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    retries: int = 0
    retries_succeeded: int = 0
    timed: float = 0  # the jobs and requests that the seconds are of; a job is shared evenly by its models
    queued_seconds: float = 0
    running_seconds: float = 0
    finalizing_seconds: float = 0

    def add_ended(self, status: str, count: int = 1) -> None:
        setattr(self, status, getattr(self, status) + count)

    def add_times(self, submitted: float, started: float | None, finalizing: float, ended: float, share: float) -> None:
        """Work that never started was queued all along."""
        started = finalizing if started is None else started
        self.timed += share
        self.queued_seconds += share * (started - submitted)
        self.running_seconds += share * (finalizing - started)
        self.finalizing_seconds += share * (ended - finalizing)


def scopes_of(owner: Owner) -> tuple[str, str, str, str]:
    return owner.key_id, owner.group_id or "", owner.project_id or "", owner.customer_id or ""
