"""Reading and translating requests and replies. Pure functions: no I/O, and nothing of tenants or money."""

from modelgate.dialects.demand import inspect_request
from modelgate.dialects.fit import check_fit, wire_endpoint
from modelgate.dialects.replies import read_reply
from modelgate.dialects.translate import render_request, translate_reply
from modelgate.dialects.types import (
    BadRequest,
    Body,
    Demand,
    Endpoint,
    ModelProfile,
    Reply,
    UnreadableReply,
    Usage,
)

__all__ = [
    "BadRequest",
    "Body",
    "Demand",
    "Endpoint",
    "ModelProfile",
    "Reply",
    "UnreadableReply",
    "Usage",
    "check_fit",
    "inspect_request",
    "read_reply",
    "render_request",
    "translate_reply",
    "wire_endpoint",
]
