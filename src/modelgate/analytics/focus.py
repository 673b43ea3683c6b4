"""Export rows in the FinOps Open Cost and Usage Specification, 1.2: https://focus.finops.org/"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from operator import itemgetter

from modelgate.analytics.records import Row
from modelgate.clock import DAY, month_days, rfc3339

COLUMNS = (
    *("BilledCost", "ContractedCost", "EffectiveCost", "ListCost", "BillingCurrency"),
    *("BillingAccountId", "BillingAccountName", "SubAccountId", "SubAccountName"),
    *("BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd"),
    *("ChargeCategory", "ChargeClass", "ChargeDescription"),
    *("ConsumedQuantity", "ConsumedUnit", "PricingQuantity", "PricingUnit"),
    *("InvoiceIssuerName", "ProviderName", "PublisherName", "ResourceId", "ResourceName"),
    *("ServiceCategory", "ServiceSubcategory", "ServiceName"),
)
# Those of the export's own columns that still hold for one day's charges. `customer_cost` is a partner's only.
OWN = (
    *("model", "kind", "day", "key_id", "group_id", "project_id", "item_id", "custom_id", "reused"),
    *("input", "cache_read", "cache_write", "output", "reasoning", "customer_cost", "retrieval_deadline"),
)
PRODUCT = "Model Gate"
SERVICE = ("AI and Machine Learning", "Generative AI")


class Focus:
    def __init__(self, columns: Sequence[str], for_customer: bool) -> None:
        """`columns` are those of the rows to come."""
        own = [name for name in OWN if name in columns]
        self.columns = (*COLUMNS, *(f"x_{name.title().replace('_', '')}" for name in own))
        self._own = itemgetter(*map(columns.index, own))
        self._for_customer = for_customer
        # An item is charged in a moment, and a job's row is for a day.
        self._seconds = 1 if "item_id" in columns else DAY
        needed = ("cost", "currency", "tenant_id", "customer_id", "charged_at", "model", "kind", "job_id")
        self._needed = itemgetter(*map(columns.index, (*needed, "item_id" if "item_id" in columns else "job_id")))
        self._tokens = itemgetter(*map(columns.index, ("input", "cache_read", "cache_write", "output")))

    def rows(self, page: Sequence[Row]) -> Iterator[Row]:
        for row in page:
            cost, currency, tenant, customer, charged_at, model, kind, job, item = self._needed(row)
            # A customer is billed by its partner.
            account, issuer, resold_to = (customer, tenant, None) if self._for_customer else (tenant, PRODUCT, customer)
            tokens = f"{sum(self._tokens(row))}.0"
            yield (
                *(cost, cost, cost, cost, currency, account, account, resold_to, resold_to),
                *_periods(charged_at, self._seconds),
                *("Usage", None, f"{kind} use of {model}", tokens, "Tokens", tokens, "Tokens"),
                *(issuer, issuer, issuer, job or item, None, *SERVICE, model, *self._own(row)),
            )


@lru_cache(maxsize=64)
def _periods(charged_at: str, seconds: int) -> tuple[str, ...]:
    """The billing period and the charge period. Each end is the first moment after it."""
    start = datetime.fromisoformat(charged_at)
    month = month_days(start.year, start.month)
    return rfc3339(month.start * DAY), rfc3339(month.stop * DAY), charged_at, rfc3339(start.timestamp() + seconds)
