"""Which work a report is about, and in whose price it is told."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, FromClause, Subquery, case, select

from modelgate.accounts.access import Caller
from modelgate.inference.tables import requests

_renamed = {"model": "asked_model", "route": "model", "provider": "account"}


def named_requests(source: FromClause) -> Subquery:
    """The requests in `source`, with their columns named as the totals' are."""
    columns = (column.label(_renamed.get(column.name, column.name)) for column in requests.c)
    kind = case((requests.c.is_async, "async"), else_="live").label("kind")
    return select(*columns, kind).select_from(source).subquery("named_requests")


REQUESTS = named_requests(requests)


@dataclass(frozen=True)
class Selection:
    caller: Caller | None  # None is the operator
    first_day: int | None = None
    last_day: int | None = None
    equal: Mapping[str, str] = field(default_factory=dict)  # by column name

    @property
    def is_customer(self) -> bool:
        return self.caller is not None and self.caller.customer_id is not None

    @property
    def is_of_one_tenant(self) -> bool:
        return self.caller is not None or "tenant_id" in self.equal

    @property
    def has_requests(self) -> bool:
        return "job_id" not in self.equal and self.equal.get("kind") != "batch"

    def price(self, amount: str) -> str:
        """The name of the column that has this amount in the caller's own price."""
        return f"customer_{amount}" if self.is_customer else amount

    def rows_of(self, source: FromClause, day: str = "day") -> list[ColumnElement[bool]]:
        conditions = [source.c[name] == value for name, value in self.equal.items()]
        if self.caller:
            conditions.append(self.caller.sees(source))
        if self.first_day is not None:
            conditions.append(source.c[day] >= self.first_day)
        if self.last_day is not None:
            conditions.append(source.c[day] <= self.last_day)
        return conditions
