"""The types that request and reply bodies are made of."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Annotated, Any, Generic, TypeVar

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    WithJsonSchema,
)

from modelgate.api.context import Paging
from modelgate.api.description import BYTES
from modelgate.errors import Invalid
from modelgate.money import Money, parse_money
from modelgate.store.sql import Record
from modelgate.views import Output as Output
from modelgate.views import ShownAmount as ShownAmount
from modelgate.views import ShownTime as ShownTime

T = TypeVar("T")

DECIMAL_TEXT = {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]{1,10})?$"}
UNSIGNED_TEXT = {"type": "string", "pattern": r"^[0-9]+(\.[0-9]{1,10})?$"}
_decimal = TypeAdapter(Annotated[Decimal, Field(max_digits=30, decimal_places=10)]).validate_python
_percent = TypeAdapter(Annotated[Decimal, Field(ge=0, le=10_000, decimal_places=6)]).validate_python
_time = TypeAdapter(AwareDatetime).validate_python

# In request bodies. Each arrives as text, and is validated into the form that is stored.
SignedAmount = Annotated[Money, BeforeValidator(lambda text: parse_money(_decimal(text))), WithJsonSchema(DECIMAL_TEXT)]
Amount = Annotated[SignedAmount, Field(ge=0), WithJsonSchema(UNSIGNED_TEXT)]
Percent = Annotated[str, BeforeValidator(lambda text: f"{abs(_percent(text)):f}"), WithJsonSchema(UNSIGNED_TEXT)]
Time = Annotated[
    float,
    BeforeValidator(lambda text: _time(text).timestamp()),
    Field(lt=2**34),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
FilePart = Annotated[str, WithJsonSchema(BYTES)]  # of a form: its bytes are streamed, and this is its name
Label = Annotated[str, Field(min_length=1, max_length=200)]
Labels = Annotated[list[Label], Field(max_length=1000), AfterValidator(lambda names: list(dict.fromkeys(names)))]


class Input(BaseModel):
    """A request body. A field that is not known is refused, so that a misspelt limit is never ignored."""

    model_config = ConfigDict(extra="forbid")

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


class Page(Output, Generic[T]):
    data: list[T]
    next: str | None


class Deleted(Output):
    id: str
    deleted: bool = True


def page_of(
    rows: Sequence[Record],
    paging: Paging,
    view: Callable[[Record], T],
    cursor: Callable[[Record], object] = lambda row: row.id,
) -> Page[T]:
    shown = rows[: paging.limit]
    return Page(data=[view(row) for row in shown], next=str(cursor(shown[-1])) if len(rows) > len(shown) else None)


def number_after(paging: Paging) -> int:
    """The cursor of a list that counts its rows."""
    after = paging.after or "0"
    if not (after.isascii() and after.isdigit() and len(after) < 19):
        raise Invalid("invalid_cursor", "after must be the `next` of an earlier page.", "after")
    return int(after)
