"""What happens to requests from outside: a cancel, an erasure, the end of retention, and the death of their node."""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection, delete, select, update

from modelgate.accounts.access import Caller
from modelgate.callbacks.retention import erase_content
from modelgate.errors import Conflict
from modelgate.gateway import Gateway
from modelgate.inference import references
from modelgate.inference.background import MAX_FAULTS
from modelgate.inference.changes import End, SharedCommit
from modelgate.inference.failures import NODE_LOST
from modelgate.inference.node import NODE_TASK
from modelgate.inference.records import Loss, Request, Status, find_request, load_requests
from modelgate.inference.tables import contents, provider_objects, requests
from modelgate.store.tasks import Lease, schedule
from modelgate.store.worker import Step

SWEEP = "sweep_requests"
SWEEP_SECONDS = 600
ROWS_PER_STEP = 1000


def request_steps(gate: Gateway) -> dict[str, Step]:
    return {NODE_TASK: partial(_clear_up_after_node, gate), SWEEP: _sweep}


def start_sweeping_requests(conn: Connection, now: float) -> None:
    schedule(conn, SWEEP, [""], now + SWEEP_SECONDS)


def cancel_request(conn: Connection, gate: Gateway, caller: Caller, request_id: str) -> Request:
    """A queued request ends at once. One at its provider is not tried again, and an answer to it is still billed."""
    shared = SharedCommit(conn, gate, [find_request(conn, caller, request_id).owner])
    # Locked, as claiming a request does not take its tenant's lock.
    request = Request(*conn.execute(select(requests).where(requests.c.id == request_id).with_for_update()).one())
    if not request.is_async:
        raise Conflict("request_not_async", "Only an async request can be cancelled. To stop a stream, close it.")
    if request.ended_at is not None and request.status != Status.CANCELLED:
        raise Conflict("request_ended", f"This request is already {request.status}.")
    if request.cancel_requested_at is None:
        shared.ask_to_cancel(request)
        shared.close()
    return request


def erase_request(conn: Connection, caller: Caller, request_id: str) -> Request:
    request = find_request(conn, caller, request_id)
    if request.ended_at is None:
        raise Conflict("request_not_ended", "Content is erased once a request has ended. Cancel it first.")
    _erase(conn, [request.id])
    request.delete_at = None
    return request


def _erase(conn: Connection, ids: Sequence[str]) -> None:
    conn.execute(update(requests).where(requests.c.id.in_(ids)).values(delete_at=None))
    conn.execute(delete(contents).where(contents.c.request_id.in_(ids)))
    erase_content(conn, ids)


async def _sweep(lease: Lease) -> float:
    now = lease.queue.clock()

    def erase_some(conn: Connection) -> bool:
        ids = conn.scalars(select(requests.c.id).where(requests.c.delete_at <= now).limit(ROWS_PER_STEP)).all()
        _erase(conn, ids)
        conn.execute(delete(provider_objects).where(provider_objects.c.created_at <= now - references.KEPT_SECONDS))
        return len(ids) == ROWS_PER_STEP

    return now if await lease.write(erase_some) else now + SWEEP_SECONDS


async def _clear_up_after_node(gate: Gateway, lease: Lease) -> None:
    while await lease.write(_take_back, gate, lease.ref):
        pass


def _take_back(conn: Connection, gate: Gateway, node: str) -> bool:
    """End some of the node's live calls unbilled, and queue its async requests again. False if it has none left."""
    on_node = requests.c.node == node
    found = load_requests(conn, on_node, limit=ROWS_PER_STEP)
    if not found:
        return False
    shared = SharedCommit(conn, gate, {request.owner for request in found})
    # Read again under the tenants' locks, as the node may only have been slow.
    for request in load_requests(conn, on_node, requests.c.id.in_([request.id for request in found])):
        request.faults += 1
        request.error_class, request.error_code = "lost", NODE_LOST
        goes_on = request.is_async and request.faults < MAX_FAULTS
        request.status, request.due_at = (Status.QUEUED, shared.now) if goes_on else (Status.FAILED, None)
        # The provider may well have charged for it. The operator bears that, at the estimate.
        presumed = request.estimated_provider_cost
        request.provider_cost += presumed
        losses = [Loss(presumed, NODE_LOST, request.route, request.provider)] if presumed else []
        shared.end(request, End(request.owner, request, losses=losses))
    shared.close()
    return True
