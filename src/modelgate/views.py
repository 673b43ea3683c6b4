"""What replies and events are made of."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, PlainSerializer

from modelgate.clock import rfc3339
from modelgate.money import Money, format_money

ShownAmount = Annotated[Money, PlainSerializer(format_money, return_type=str)]
ShownTime = Annotated[float, PlainSerializer(rfc3339, return_type=str)]


class Output(BaseModel):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)
