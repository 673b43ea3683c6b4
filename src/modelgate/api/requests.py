"""Reading, cancelling and erasing requests: async ones, and the records of live calls."""

from typing import Annotated, Any, Literal

import msgspec
from fastapi import Query, Response
from pydantic import Field
from sqlalchemy import Connection

from modelgate.accounts.access import Caller
from modelgate.api.calls import new_router
from modelgate.api.context import AnyKey, Gate, Paged
from modelgate.api.fields import Output, Page, ShownAmount, ShownTime
from modelgate.gateway import Gateway
from modelgate.inference.background import body_of
from modelgate.inference.failures import error_of
from modelgate.inference.records import Part, Request, Status, find_request, load_requests, read_content
from modelgate.inference.tables import requests
from modelgate.inference.upkeep import cancel_request, erase_request

router = new_router("/v1/requests", "Requests")


class RequestError(Output):
    error_class: str = Field(alias="class")
    code: str
    message: str


class RequestUsage(Output):
    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int


class RequestSummary(Output):
    request_id: str
    status: Status
    mode: Literal["live", "async"]
    endpoint: str
    model: str
    served_by: str = Field(description="The model that answered, or was tried last: `model` or an alternative.")
    key_id: str
    project_id: str | None
    customer_id: str | None
    attempts: int
    response_status: int | None = Field(description="Null if no provider answered.")
    error: RequestError | None
    usage: RequestUsage
    usage_estimated: bool
    cost: ShownAmount
    held: ShownAmount
    created_at: ShownTime
    started_at: ShownTime | None
    cancel_requested_at: ShownTime | None
    completed_at: ShownTime | None
    expires_at: ShownTime | None
    delete_at: ShownTime | None = Field(description="When the content goes; null if none is stored or it is open.")


class WholeRequest(RequestSummary):
    request: Any = Field(None, description="The body of an async request, while it is stored.")
    response: Any = Field(None, description="The answer in the caller's dialect, while it is stored.")


@router.get("")
async def list_requests(
    gate: Gate,
    caller: AnyKey,
    paging: Paged,
    status: Status | None = None,
    mode: Literal["live", "async"] | None = None,
    key_id: Annotated[str | None, Query(max_length=200)] = None,
) -> Page[RequestSummary]:
    """Newest first, without content."""
    filters = {"status": status, "is_async": mode and mode == "async", "key_id": key_id}
    chosen = [requests.c[name] == value for name, value in filters.items() if value is not None]
    if paging.after:
        chosen.append(requests.c.id < paging.after)
    found = await gate.db.read(load_requests, caller.sees(requests), *chosen, limit=paging.probe)
    shown = found[: paging.limit]
    return Page(data=[summary(each, caller) for each in shown], next=shown[-1].id if found != shown else None)


@router.get("/{request_id}", response_model=WholeRequest)
async def get_request(gate: Gate, caller: AnyKey, request_id: str) -> Response:
    return await gate.db.read(lambda conn: _whole(conn, gate, caller, find_request(conn, caller, request_id)))


@router.post("/{request_id}/cancel", name="cancel_request")
async def cancel(gate: Gate, caller: AnyKey, request_id: str) -> RequestSummary:
    """A queued request ends at once. A running one is not tried again, but an answer on its way is billed."""
    return summary(await gate.db.write(cancel_request, gate, caller, request_id), caller)


@router.delete("/{request_id}/content", name="erase_request_content")
async def erase_content(gate: Gate, caller: AnyKey, request_id: str) -> RequestSummary:
    """Erases the prompt and the answer. Usage and the ledger stay."""
    return summary(await gate.db.write(erase_request, caller, request_id), caller)


def summary(request: Request, caller: Caller, reason: bytes = b"") -> RequestSummary:
    fields = msgspec.structs.asdict(request)
    cost, held = request.cost, request.reserved
    if caller.customer_id:
        cost, held = request.customer_cost, request.customer_reserved
    error = error_of(request, reason)
    return RequestSummary(
        **{**fields, "cost": cost},
        request_id=request.id,
        mode="async" if request.is_async else "live",
        served_by=request.route,
        error=RequestError.model_validate(error) if error else None,
        usage=RequestUsage(**fields),
        usage_estimated=request.estimated,
        held=0 if request.ended_at else held,
        completed_at=request.ended_at,
        expires_at=request.expires_at if request.is_async else None,
    )


def _whole(conn: Connection, gate: Gateway, caller: Caller, request: Request) -> Response:
    content = read_content(conn, gate.vault, request, gate.clock())
    shown = summary(request, caller, content.get(Part.REASON, b"")).model_dump(mode="json", by_alias=True)
    # Content goes out as it was stored, without being parsed.
    shown["request"] = body_of(content[Part.PROMPT]) if Part.PROMPT in content else None
    shown["response"] = msgspec.Raw(content.get(Part.ANSWER, b"null"))
    return Response(msgspec.json.encode(shown), media_type="application/json")
