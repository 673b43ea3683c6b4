"""What a provider means when it turns a live call away, and how long to leave it alone."""

from collections import Counter
from dataclasses import dataclass, field
from time import perf_counter

from modelgate.clock import HOUR, Clock
from modelgate.providers.base import AccountFault, ProviderError, Throttled, Unreachable

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 30
LONGEST_RETRY_AFTER_SECONDS = 6 * HOUR
# An item is to blame after so many refusals, if its model has shown no limit for longer than one by the minute lasts.
REFUSALS_TO_BLAME = 3
CALM_SECONDS = 120
FORGET_REFUSALS_SECONDS = LONGEST_RETRY_AFTER_SECONDS + HOUR


def is_full(error: ProviderError) -> bool:
    return isinstance(error, Throttled) or error.status in (503, 529)


def turns_away(error: ProviderError) -> bool:
    """Whether the provider ran nothing, for a reason that passes."""
    return is_full(error) or isinstance(error, Unreachable | AccountFault)


def asked_wait(error: ProviderError) -> float:
    return min(error.retry_after or 0, LONGEST_RETRY_AFTER_SECONDS)


def growing_pause(strikes: int) -> float:
    pause: float = min(FIRST_PAUSE_SECONDS * 2 ** min(strikes, 20) / 2, LONGEST_PAUSE_SECONDS)
    return pause


@dataclass
class _RefusedJob:
    times: Counter[int] = field(default_factory=Counter)  # by position, for items that have had no answer since
    last_at: float = 0
    has_met_limit: bool = False  # its last answer was to an item that had been refused
    signs_in_a_row: int = 0
    strikes: int = 0
    struck: float = 0  # the `perf_counter` of the last strike


@dataclass(frozen=True)
class Reaction:
    """What follows from one refusal."""

    slows_all: bool = False
    spends_attempt: bool = False
    rest_seconds: float = 0  # for the item's own batch


class Refusals:
    """Tells a full model from an item that it never takes, where the replies are alike.

    A limit shows in other items being refused too, and in refused ones getting through later.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._jobs: dict[int, _RefusedJob] = {}
        # When a limit last showed. The other two are the `perf_counter` at which a call began.
        self._sign_at = self._sign_started = self._answer_started = 0.0

    def answered(self, job_number: int, position: int, started: float) -> None:
        self._answer_started = max(self._answer_started, started)
        if job := self._jobs.get(job_number):
            job.signs_in_a_row = job.strikes = 0
            job.has_met_limit = job.times.pop(position, None) is not None
            if job.has_met_limit:
                self._note_sign(started)

    def refused(self, job_number: int, position: int, error: ProviderError, started: float) -> Reaction:
        job = self._job(job_number)
        is_first = position not in job.times
        job.times[position] += 1
        if is_first:
            self._note_sign(started)
        elif job.times[position] < REFUSALS_TO_BLAME:
            # Its first refusal may be a whole round ago, and this one a new limit that is about to pass.
            self._sign_at = self._clock()
        elif self._takes_others:
            job.strikes = 0
            return Reaction(spends_attempt=True)
        is_sign = is_first or job.has_met_limit
        job.signs_in_a_row += is_sign
        if is_first and job.signs_in_a_row == 1:
            # The next item will tell whether it is this one alone.
            return Reaction(rest_seconds=asked_wait(error))
        if started >= job.struck:  # calls that left together count as one
            job.strikes, job.struck = job.strikes + 1, perf_counter()
        # Only once between two of its answers, or a job of nothing but such items would hold everyone back.
        slows_all = is_sign and job.signs_in_a_row == 2
        return Reaction(slows_all, rest_seconds=max(asked_wait(error), growing_pause(job.strikes)))

    @property
    def _takes_others(self) -> bool:
        return self._answer_started > self._sign_started and self._clock() >= self._sign_at + CALM_SECONDS

    def _note_sign(self, started: float) -> None:
        self._sign_at, self._sign_started = self._clock(), max(self._sign_started, started)

    def _job(self, number: int) -> _RefusedJob:
        """Kept in the order of their last refusals. A job may end on another node, so they go by age."""
        now, job = self._clock(), self._jobs.pop(number, None) or _RefusedJob()
        job.last_at, self._jobs[number] = now, job
        while self._jobs[oldest := next(iter(self._jobs))].last_at < now - FORGET_REFUSALS_SECONDS:
            del self._jobs[oldest]
        return job
