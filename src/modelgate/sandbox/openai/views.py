"""OpenAI's file, batch, result line and error objects."""

from modelgate.sandbox.batches import Batch
from modelgate.sandbox.files import File
from modelgate.sandbox.wire import ApiError, Json

_USUAL_CODES = {429: "rate_limit_exceeded", 503: "server_is_overloaded"}


def error(refusal: ApiError) -> Json:
    code = refusal.code or _USUAL_CODES.get(refusal.status)
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    if refusal.status == 429:
        kind = "requests" if code in ("rate_limit_exceeded", "slow_down") else "insufficient_quota"
    return {"error": {"message": refusal.message, "type": kind, "param": refusal.param, "code": code}}


def line(line_id: str, custom_id: str, status: int, body: Json) -> Json:
    response = {"status_code": status, "request_id": line_id, "body": body}
    return {"id": f"batch_req_{line_id}", "custom_id": custom_id, "response": response, "error": None}


def file(stored: File) -> Json:
    return {
        "id": stored.id,
        "object": "file",
        "bytes": stored.bytes,
        "created_at": int(stored.created_at),
        "expires_at": int(stored.expires_at),
        "filename": stored.name,
        "purpose": stored.purpose,
        "status": "processed",
        "status_details": None,
    }


def status_of(shown: Batch) -> str:
    if shown.cancel_requested_at is None or shown.ending in ("failed", "expired"):
        return shown.ending or "in_progress"
    return "cancelled" if shown.ending else "cancelling"


def validating_batch(shown: Batch) -> Json:
    create, tokens = shown.details["create"], shown.tokens
    return {
        "id": shown.id,
        "object": "batch",
        "endpoint": create.endpoint,
        "model": None,
        "errors": None,
        "input_file_id": create.input_file_id,
        "completion_window": create.completion_window,
        "status": "validating",
        "output_file_id": shown.details.get("output_file_id"),
        "error_file_id": shown.details.get("error_file_id"),
        "created_at": int(shown.created_at),
        "in_progress_at": None,
        "expires_at": int(shown.expires_at),
        "finalizing_at": None,
        "completed_at": None,
        "failed_at": None,
        "expired_at": None,
        "cancelling_at": None if shown.cancel_requested_at is None else int(shown.cancel_requested_at),
        "cancelled_at": None,
        "request_counts": {"total": 0, "completed": 0, "failed": 0},
        "usage": {
            "input_tokens": tokens["input"],
            "output_tokens": tokens["output"],
            "total_tokens": tokens["input"] + tokens["output"],
            "input_tokens_details": {"cached_tokens": tokens["cached"]},
            "output_tokens_details": {"reasoning_tokens": tokens["reasoning"]},
        },
        "metadata": create.metadata,
    }


def batch(shown: Batch) -> Json:
    status = status_of(shown)
    view = validating_batch(shown) | {"status": status}
    if shown.ended_at is not None:
        view[f"{status}_at"] = int(shown.ended_at)
    if status == "failed":
        data = [failure._asdict() | {"code": str(failure.code)} for failure in shown.failures]
        return view | {"errors": {"object": "list", "data": data}}
    return view | {
        "model": shown.model,
        "in_progress_at": view["created_at"],
        "finalizing_at": view["completed_at"] or view["expired_at"],
        # As in real batches, items that never ran are counted in neither, though the error file lists them.
        "request_counts": {"total": shown.size, "completed": shown.succeeded, "failed": shown.errored},
    }
