"""The reports' replies."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from modelgate.analytics.selection import Selection
from modelgate.api.fields import Output, Page, ShownAmount
from modelgate.clock import iso_day
from modelgate.jobs.states import pending
from modelgate.jobs.views import Counts
from modelgate.store.sql import Record
from modelgate.totals.counting import Stage


class UsageCost(Output):
    estimated: ShownAmount
    held: ShownAmount
    settled: ShownAmount
    saved: ShownAmount = Field(description="What the billed batch items would have cost more as live calls.")
    customer_settled: ShownAmount | None = Field(description="What customers owe for it. Null for a customer's key.")
    currency: Literal["USD"] = "USD"


class Tokens(Output):
    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int


class Retries(Output):
    count: int
    succeeded: int
    success_rate: float | None


class MeanSeconds(Output):
    queued: float | None
    running: float | None
    finalizing: float | None


class Usage(Output):
    group: dict[str, str | None] = Field(description="A value for each name in `group_by`.")
    counts: Counts
    cost: UsageCost
    tokens: Tokens
    retries: Retries
    mean_seconds: MeanSeconds


class Earnings(Output):
    provider_cost: ShownAmount
    margin: ShownAmount
    losses: ShownAmount


class OperatorUsage(Usage):
    operator: Earnings


class UsageReport(Page[Usage]):
    total: Usage
    names: dict[str, str] = Field(description="Of the page's keys, groups, projects and customers, for an owner key.")


class OperatorUsageReport(Page[OperatorUsage]):
    total: OperatorUsage
    names: dict[str, str]


class ProviderCost(Earnings):
    account: str | None
    day: str | None
    settled: ShownAmount
    tokens: Tokens


class ProviderCosts(Page[ProviderCost]):
    total: ProviderCost


class ValidationErrors(Output):
    endpoint: str
    model: str | None
    stage: Stage
    code: str | None
    field: str | None
    count: int


def usage_view(row: Record, chosen: Selection, groups: Mapping[str, str]) -> Usage:
    """`groups` has the column of each name that the report is grouped by."""
    sums = dict(row._mapping)
    group = {name: iso_day(row.day) if name == "day" else sums[column] or None for name, column in groups.items()}
    rate = round(row.retries_succeeded / row.retries, 4) if row.retries else None
    means = {
        name: round(sums[f"{name}_seconds"] / row.timed, 3) if row.timed else None for name in MeanSeconds.model_fields
    }
    usage = Usage(
        group=group,
        counts=Counts(**sums, pending=pending(row)),
        cost=UsageCost(**sums, customer_settled=None if chosen.is_customer else row.resold),
        tokens=Tokens(**sums),
        retries=Retries(count=row.retries, succeeded=row.retries_succeeded, success_rate=rate),
        mean_seconds=MeanSeconds(**means),
    )
    return usage if chosen.caller else OperatorUsage(**dict(usage), operator=_earnings(row))


def provider_cost_view(row: Record) -> ProviderCost:
    sums = dict(row._mapping)
    day = iso_day(row.charge_day) if "charge_day" in sums else None
    return ProviderCost(
        **dict(_earnings(row)), account=sums.get("account"), day=day, settled=row.settled, tokens=Tokens(**sums)
    )


def errors_view(row: Record) -> ValidationErrors:
    return ValidationErrors(**{name: value or None for name, value in row._mapping.items()}, count=row.times)


def _earnings(row: Record) -> Earnings:
    return Earnings(provider_cost=row.provider_cost, margin=row.settled - row.provider_cost, losses=row.losses)
