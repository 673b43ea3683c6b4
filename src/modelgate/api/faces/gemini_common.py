"""What Gemini's files and batches share."""

from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import Depends, Query, Request
from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from modelgate.api.context import Paging
from modelgate.api.faces.common import Json
from modelgate.api.fields import Input
from modelgate.errors import Invalid

FACE = "gemini"
DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100

Version = Literal["v1", "v1beta"]


class GeminiInput(Input):
    """Fields come in camel case or in snake case."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


async def _paging(
    request: Request,
    page_token: Annotated[str | None, Query(alias="pageToken", max_length=200)] = None,
    page_size: Annotated[int, Query(alias="pageSize", ge=0)] = 0,
) -> Paging:
    if request.query_params.get("filter"):
        raise Invalid("invalid_request", "This list has no filter.", "filter")
    return Paging(page_token, min(page_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE))


GeminiPaged = Annotated[Paging, Depends(_paging)]


def token_page(noun: str, shown: Sequence[Json], has_more: bool) -> Json:
    return without_zeros({noun: shown, "nextPageToken": shown[-1]["name"].partition("/")[2] if has_more else None})


def without_zeros(fields: Json) -> Json:
    """Gemini leaves out whatever is zero or empty."""
    return {name: value for name, value in fields.items() if value}
