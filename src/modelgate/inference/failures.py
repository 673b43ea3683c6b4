"""The ways that the gateway itself ends a request, and a request's error as its owner is told it."""

from modelgate.inference.exchange import Fault
from modelgate.inference.records import Request

INTERRUPTED = Fault("lost", "interrupted", "The gateway stopped before this request had an answer.", 503)
CUT = Fault("provider", "stream_cut", "The provider's stream ended early.")
HUNG_UP = Fault("cancelled", "caller_hung_up", "The caller left before the stream ended.")
NODE_LOST = "node_lost"

OWN_MESSAGES = {
    "request_cancelled": "The request was cancelled before it had an answer.",
    "request_expired": "The request had no answer after 24 hours.",
    "request_not_sendable": "The request no longer fits this model's limits.",
    **{fault.code: fault.message for fault in (CUT, HUNG_UP, INTERRUPTED)},
    NODE_LOST: "The node that was running this request stopped.",
}


def error_of(request: Request, reason: bytes) -> dict[str, str] | None:
    """`reason` is the provider's, where that is stored."""
    if not (request.ended_at and request.error_class and (code := request.error_code)):
        return None
    message = reason.decode() or OWN_MESSAGES.get(code, f"The provider reported {code}.")
    return {"class": request.error_class, "code": code, "message": message}
