"""The states of jobs and provider batches, and the kinds of task that move them."""

from enum import StrEnum

from modelgate.store.sql import Record

JOB_TASK = "job"
BATCH_TASK = "batch"
LANE_TASK = "lane"


class Status(StrEnum):
    # Still being made, or deleted. No caller sees it, and it is removed unless its maker holds its lease.
    HIDDEN = "hidden"
    DRAFT = "draft"
    QUEUED = "queued"
    RUNNING = "running"
    FINALIZING = "finalizing"
    CANCEL_REQUESTED = "cancel_requested"
    COMPLETED = "completed"
    COMPLETED_WITH_ERRORS = "completed_with_errors"
    EXPIRED = "expired"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (Status.QUEUED, Status.RUNNING, Status.FINALIZING, Status.CANCEL_REQUESTED)
ENDED = (Status.COMPLETED, Status.COMPLETED_WITH_ERRORS, Status.EXPIRED, Status.FAILED, Status.CANCELLED)


class BatchState(StrEnum):
    WAITING = "waiting"  # nothing has been sent
    UPLOADING = "uploading"  # a file may exist under its tag
    CREATING = "creating"  # a batch may exist under its tag
    CONFIRMING = "confirming"  # the create had no answer: looking for the batch
    OPEN = "open"  # the provider has it
    CALLING = "calling"  # its items are going through live calls
    ENDING = "ending"  # its items are being ended by its verdict, with no results
    REUSING = "reusing"  # its items have earlier answers, and go to no provider
    CLEANING = "cleaning"  # done with its items; deleting what the provider stores
    KEPT = "kept"  # its results stay at the provider, which holds the only copy
    CLOSED = "closed"


IN_FLIGHT = (BatchState.UPLOADING, BatchState.CREATING, BatchState.CONFIRMING, BatchState.OPEN)
UNSETTLED = (BatchState.WAITING, *IN_FLIGHT, BatchState.CALLING, BatchState.ENDING, BatchState.REUSING)


class Waiting(StrEnum):
    """Why a job is not moving. Where several hold, the first is shown."""

    CONFIRMING_SUBMISSION = "confirming_submission"
    PROVIDER_ACCOUNT = "provider_account"
    SUSPENDED = "suspended"
    INSUFFICIENT_FUNDS = "insufficient_funds"
    PROVIDER_LOST_BATCH = "provider_lost_batch"
    PROVIDER_OVERDUE = "provider_overdue"
    PROVIDER_CANCELLING = "provider_cancelling"
    PROVIDER_UNAVAILABLE = "provider_unavailable"
    PROVIDER_QUEUE_FULL = "provider_queue_full"
    SPEND_PACING = "spend_pacing"
    RETRY_BACKOFF = "retry_backoff"


# How an item ran, by its `live` column.
WAYS = ("batch", "live")


def pending(job: Record) -> int:
    count: int = job.submitted - job.completed - job.failed - job.expired - job.cancelled
    return count


def is_hurried(job: Record, now: float) -> bool:
    """Whether it has turned to live calls, to meet its `finish_by`."""
    return job.live_from is not None and (now >= job.live_from or job.give_up_at is not None)


def end_status(job: Record) -> Status:
    if job.completed == job.submitted:
        return Status.COMPLETED
    if job.cancelled:
        return Status.CANCELLED
    if job.has_fault and not job.completed:
        return Status.FAILED
    return Status.EXPIRED if job.expired else Status.COMPLETED_WITH_ERRORS
