"""One step in the life of a provider batch: the batch, its job, and the moves that several states share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from sqlalchemy import Connection

from modelgate.catalog import Route
from modelgate.gateway import Gateway
from modelgate.jobs import failures
from modelgate.jobs.batches import add_batch, change_batch
from modelgate.jobs.lanes import block_lane
from modelgate.jobs.pricing import ItemPricing, route_of, terms_of
from modelgate.jobs.records import lock_job
from modelgate.jobs.states import BatchState, Waiting
from modelgate.providers.base import BatchAdapter, Failure, Order, ProviderError
from modelgate.providers.redact import clean_message
from modelgate.routing import Target
from modelgate.store.sql import Record
from modelgate.store.tasks import Lease

# As a due time: go on to the batch's next state under the same lease.
AT_ONCE = 0.0


@dataclass
class BatchStep:
    gate: Gateway
    lease: Lease
    job: Record
    batch: Record

    @cached_property
    def route(self) -> Route:
        return route_of(self.job, self.batch.route)

    @cached_property
    def target(self) -> Target:
        return Target.of(self.route, self.job.endpoint)

    @cached_property
    def pricing(self) -> ItemPricing:
        return ItemPricing(self.route, terms_of(self.job), self.batch.live, self.job.finish_by is not None)

    @property
    def adapter(self) -> BatchAdapter:
        return self.gate.adapter(self.batch.provider)

    @property
    def order(self) -> Order:
        return Order(self.batch.tag, self.target.wire, self.batch.model, self.batch.size)

    async def change(self, **changes: Any) -> None:
        self.batch = await self.lease.write(change_batch, self.batch, **changes)

    def reason(self, error: ProviderError | Failure) -> str:
        """The provider's words, fit to store. They may quote a prompt, so `metadata` storage keeps none."""
        return self.clean(error.message) if self.job.storage == "full" else ""

    def clean(self, message: str) -> str:
        return cleaned(self.gate, self.batch, message)

    def describe(self, error: ProviderError | Failure) -> str:
        return f"{error.code}: {self.reason(error)}".removesuffix(": ")

    async def end_with(self, verdict: Failure) -> float:
        """End the open items with no results."""
        await self.change(**ending(Failure(verdict.error_class, verdict.code, self.reason(verdict))))
        return AT_ONCE

    async def send_again(self, why: Waiting | None, error: ProviderError | Failure) -> float:
        """The provider ran nothing. A new batch takes the items over, at no attempt's cost.

        `why` is the provider's part in it, if it had one. Its lane then closes for a while.
        """

        def hand_over(conn: Connection) -> None:
            now, batch = self.gate.clock(), self.batch
            job = lock_job(conn, batch.job)
            if why:
                retry_after = error.retry_after if isinstance(error, ProviderError) else None
                block_lane(conn, self.gate, batch, why, self.describe(error), retry_after)
            change_batch(conn, batch, **done(now), error=self.describe(error))
            add_batch(
                conn, job, batch.route, batch.attempt, batch.first_position, batch.last_position, batch.size, now, why
            )

        await self.lease.write(hand_over)
        return AT_ONCE


def cleaned(gate: Gateway, batch: Record, message: str) -> str:
    """A provider's words, without its key or ids."""
    provider = gate.config.providers.get(batch.provider)
    files = batch.progress["files"] if batch.progress else []
    secrets = (provider and provider.api_key, batch.file_id, batch.native_id, *files)
    return clean_message(message, [secret for secret in secrets if secret])


def ending(verdict: Failure) -> dict[str, Any]:
    return {"state": BatchState.ENDING, "verdict": msgspec.to_builtins(verdict), "waiting_reason": None}


def done(now: float) -> dict[str, Any]:
    """The changes for a batch that has no items left."""
    return {"state": BatchState.CLEANING, "waiting_reason": None, "exposure": 0, "ended_at": now}


def stop_reason(job: Record, now: float) -> Failure | None:
    """Why nothing more may be sent for the job, if that is so."""
    if job.cancel_requested_at is not None:
        return failures.CANCELLED
    return failures.JOB_EXPIRED if now >= job.expires_at else None
