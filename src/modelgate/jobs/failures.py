"""The ways that the gateway itself ends an item, and what follows from each class of error."""

from modelgate.providers.base import Failure
from modelgate.providers.faults import EMPTY, UNREADABLE

CANCELLED = Failure("cancelled", "job_cancelled", "The job was cancelled before this item had an answer.")
JOB_EXPIRED = Failure("expired", "job_expired", "The job reached its expires_at before this item had an answer.")
MAX_COST = Failure("cancelled", "max_cost_reached", "Not sent: it could have taken the job past its max_cost.")
STALLED = Failure("expired", "provider_stalled", "The provider had not ended its batch a day after it was due.")
LOST = Failure("lost", "batch_lost", "The provider lost the batch or its results. The item may have run.")
WRITTEN_OFF = Failure("lost", "written_off", "The operator gave up on the provider's batch. The item may have run.")
MISSING = Failure("provider", "missing_result", "The provider's results had no line for this item.")
UNMATCHED = Failure(
    "provider", "unmatched_result", "The provider's results had lines that match no item, and none for this one."
)
UNANSWERED = Failure("provider", "no_answer", "The call timed out or broke, or its reply could not be read.")
# A verdict on a batch alone: its items stay open.
WENT_LIVE = Failure("cancelled", "went_live", "")
UNSENDABLE = Failure("validation", "request_not_sendable", "The request no longer fits this model's limits.")

# The provider may well have charged for these. The operator bears that, at the item's estimate.
_PRESUMED_RUN = (STALLED, LOST, WRITTEN_OFF, MISSING, UNMATCHED, UNANSWERED, UNREADABLE, EMPTY)
PRESUMED_RUN = frozenset(failure.code for failure in _PRESUMED_RUN)
# Their messages are ours, so they need not be stored.
OWN = {failure.code: failure for failure in (CANCELLED, JOB_EXPIRED, MAX_COST, UNSENDABLE, *_PRESUMED_RUN)}

# A batch with such a verdict may run at its provider, even if its id was never learned.
GIVEN_UP = tuple(failure.code for failure in (WENT_LIVE, WRITTEN_OFF, LOST))

RETRIED_IN_JOB = frozenset({"provider", "rate_limit", "expired"})


def status_for(failure: Failure) -> str:
    return status_of_class(failure.error_class)


def status_of_class(error_class: str) -> str:
    return error_class if error_class in ("cancelled", "expired") else "failed"


def is_fault(failure: Failure | None) -> bool:
    """Whether a whole batch that ended this way counts as a fault of the job."""
    return failure is not None and status_for(failure) == "failed"


def standard_message(error_class: str, code: str) -> str:
    """What is said when no reason of the provider's is stored."""
    if code in OWN:
        return OWN[code].message
    if error_class == "safety":
        return f"The provider blocked this request or its answer ({code})."
    return f"The provider reported {code}."
