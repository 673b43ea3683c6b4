"""Says what kind of fault a provider's error is. One reader serves all three, for whole calls and for single items."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec

from modelgate.clock import DAY, HOUR
from modelgate.providers.base import (
    AccountFault,
    Failure,
    OutcomeUnknown,
    ProviderError,
    Rejected,
    Throttled,
    Unknown,
)

NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

CANCELLED = Failure("cancelled", "batch_cancelled", "The batch was cancelled before this item ran.")
EXPIRED = Failure("expired", "batch_expired", "The provider's batch expired before this item ran.")
BATCH_FAILED = Failure("provider", "batch_failed", "The provider failed the batch that held this item.")
UNREADABLE = Failure("provider", "unreadable_result", "The provider's result for this item could not be read.")
EMPTY = Failure("provider", "empty_result", "The provider reported success for this item, but gave no answer.")

# Gemini's item errors carry gRPC numbers.
GRPC_CODES = {
    1: "cancelled",
    3: "invalid_argument",
    4: "deadline_exceeded",
    5: "not_found",
    7: "permission_denied",
    8: "resource_exhausted",
    9: "failed_precondition",
    11: "out_of_range",
    12: "unimplemented",
    13: "internal",
    14: "unavailable",
    16: "unauthenticated",
}
# Words only, so that a code cannot carry an id or a piece of a prompt.
PLAIN_CODE = re.compile(r"[a-z][a-z_]{0,47}")

ACCOUNT_CODES = re.compile(
    r"insufficient_quota|billing|credit_balance|spend_limit|usage_limit|invalid_api_key|api_key_invalid"
    r"|account_deactivated|authentication_error|unauthenticated"
)
# Some account faults come as a bad request or a rate limit, and only the message tells. Each pattern starts at the
# start, because a real bad request may quote the tenant's text, which must not be able to pause the account.
ACCOUNT_MESSAGES = re.compile(
    r"(you have|you've) reached your (specified )?(\w+ )?api usage limit|(your )?credit balance is too low"
    r"|your prepayment credits|your (project|billing account) has exceeded its (\w+ )?spending cap"
    r"|billing hard limit|api key (not valid|expired)|user location is not supported|gemini api free tier is not",
    re.IGNORECASE,
)
FORBIDDEN_CODES = re.compile(r"permission_(error|denied)")
SAFETY_CODES = re.compile(r"invalid_prompt|_policy|content_filter|moderation_blocked|safety")
SAFETY_MESSAGE = "Output blocked by content filtering"
LIMIT_CODES = re.compile(r"rate_limit|slow_down|token_limit_exceeded|resource_exhausted|(storage|file)_(limit|quota)")
SERVER_CODES = re.compile(r"server_error|internal|timeout|overloaded")
BAD_REQUEST_CODES = re.compile(
    r"invalid|unsupported|unknown_parameter|missing|mismatched|duplicate|not_found|too_(large|long|many)|empty_file"
    r"|context_length|failed_precondition|out_of_range|unimplemented"
)
# OpenAI answers 429 to a request with more tokens than the account may use in a whole minute. Waiting does not help.
TOO_LARGE_MESSAGE = "Request too large for "
# Gemini answers 403 for a file that is gone.
MISSING_FILE_MESSAGE = "may not exist"


def read_failure(error: Any, status: int | None = None) -> Failure:
    """Classify an error object, bare or in its `{"error": ...}` wrappers. What is not known is the provider's fault."""
    error = _unwrap(error)
    message = str(error.get("message") or "The provider gave no reason.")
    number = error.get("code")
    if isinstance(number, int) and number >= 100:
        status = status or number
    names = [detail.get(key) for detail in _details(error) for key in ("error_code", "reason")]
    names += [GRPC_CODES.get(number) if isinstance(number, int) else number, error.get("status"), error.get("type")]
    codes = [name.lower() for name in names if isinstance(name, str) and PLAIN_CODE.fullmatch(name.lower())]
    code = codes[0] if codes else f"http_{status}" if status else "provider_error"
    words = " ".join(codes)

    if status in (401, 402) or ACCOUNT_CODES.search(words):
        return Failure("provider_account", code, message)
    if ACCOUNT_MESSAGES.match(message):
        return Failure("provider_account", "account_unavailable", message)
    if SAFETY_CODES.search(words) or message.startswith(SAFETY_MESSAGE):
        return Failure("safety", code, message)
    if status == 403 or FORBIDDEN_CODES.search(words):
        about_the_request = code == "model_not_found" or MISSING_FILE_MESSAGE in message
        return Failure("validation" if about_the_request else "provider_account", code, message)
    if status == 429 and message.startswith(TOO_LARGE_MESSAGE):
        return Failure("validation", "request_too_large", message)
    if status == 429 or LIMIT_CODES.search(words):
        return Failure("rate_limit", code, message)
    if code in ("batch_cancelled", "cancelled"):
        return Failure("cancelled", code, message)
    if code == "batch_expired" or number == 4:
        return Failure("expired", code, message)
    if status is not None and status >= 400:
        is_bad_request = status < 500 and status not in (408, 409)
    else:
        is_bad_request = bool(BAD_REQUEST_CODES.search(words)) and not SERVER_CODES.search(code)
    return Failure("validation" if is_bad_request else "provider", code, message)


def call_error(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """The exception for an HTTP reply that is not a success."""
    try:
        error = _unwrap(msgspec.json.decode(body))
    except NOT_JSON:
        error = {"message": body[:500].decode(errors="replace")}
    failure = read_failure(error, status)
    kind: type[ProviderError]
    if not 400 <= status < 500 or status in (408, 409, 499):
        # Whatever the body says, only a plain refusal proves that nothing was made.
        kind = OutcomeUnknown
    elif failure.error_class == "provider_account":
        kind = AccountFault
    elif failure.error_class == "rate_limit" or headers.get("x-should-retry") == "true":
        kind = Throttled
    elif status in (404, 410) or (status == 403 and MISSING_FILE_MESSAGE in failure.message):
        kind = Unknown
    else:
        kind = Rejected
    return kind(failure.code, failure.message, _retry_after(headers, error), status)


def _retry_after(headers: Mapping[str, str], error: dict[str, Any]) -> float | None:
    waits = []
    with suppress(KeyError, ValueError):
        waits.append(float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        waits.append(float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        sent = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
        waits.append(max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - sent))
    for detail in _details(error):
        with suppress(KeyError, ValueError):
            waits.append(float(str(detail["retryDelay"]).removesuffix("s")))
        if "PerDay" in str(detail.get("violations")):
            # The delay given beside a daily quota is seconds, though the quota lasts until its reset.
            return HOUR
    return next((min(wait, DAY) for wait in waits if wait >= 0), None)


def _unwrap(error: Any) -> dict[str, Any]:
    while isinstance(error, dict) and error.get("error"):
        error = error["error"]
    return error if isinstance(error, dict) else {"message": error if isinstance(error, str) else None}


def _details(error: dict[str, Any]) -> list[dict[str, Any]]:
    """Anthropic gives one object, Gemini a list."""
    details = error.get("details")
    return [detail for detail in (details if isinstance(details, list) else [details]) if isinstance(detail, dict)]
