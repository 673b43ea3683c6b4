"""How many calls of batch work one process has open at a provider, and whose turn it is.

A server that takes one call at a time does not say so: it queues the rest. So the limit is found by trial. It is
doubled or halved for a round of calls, and the higher of the two stays if the calls were not much slower under it.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from time import perf_counter

from modelgate.clock import Clock
from modelgate.providers.base import ProviderError
from modelgate.providers.capabilities import provider_profile
from modelgate.providers.refusals import (
    LONGEST_PAUSE_SECONDS,
    Refusals,
    asked_wait,
    growing_pause,
    is_full,
    turns_away,
)
from modelgate.settings import ProviderSettings

# Begins one call and returns True, or has none to begin.
Sender = Callable[[], bool]

# One call is worked on while the next waits. A provider with a batch API is a large service, and starts higher.
LOW_LIMIT = 2
FIRST_LIMIT_OF_A_SERVICE = 16
SHORTEST_ROUND = 4
ROUNDS_BETWEEN_TRIALS = 4
# Twice the calls take twice as long where they only queue. Delays of a few milliseconds are our own.
TOLERATED_SLOWDOWN = 1.4
TOLERATED_SECONDS = 0.01
# While no call ends for this many usual latencies, a few more may pass the slow ones.
STALL_LATENCIES = 10
MAX_PASSING = 8
CEILING_SECONDS = 30
CALLER_RETRY_SECONDS = 2
# Each batch that is calling keeps a page of prompts in memory.
MAX_SENDERS = 128
MAX_SENDERS_OF_TENANT = 8


class Throttle:
    def __init__(self, clock: Clock, first_limit: int, most: int) -> None:
        self._clock, self._most = clock, most
        self.limit = min(first_limit, most)
        self.running = 0
        self.callers = 0  # live calls, which never wait here and take their room from batch work
        self.paused_until = 0.0
        self.refusal: ProviderError | None = None  # the cause of the pause
        # By model, as providers set their limits.
        self.refusals: defaultdict[str, Refusals] = defaultdict(lambda: Refusals(clock))
        self._turns: dict[str, deque[Sender]] = {}
        self._strikes = 0
        self._ceiling, self._ceiling_until = most, 0.0
        self._latency = self._last_end = 0.0
        self._upward, self._rest = True, 0
        self._before_trial: tuple[int, float] | None = None
        self._begin_round()

    @property
    def is_paused(self) -> bool:
        return self._clock() < self.paused_until

    def offer(self, tenant_id: str, sender: Sender) -> None:
        """The sender is called whenever it is its turn, until it has nothing to begin."""
        senders = self._turns.setdefault(tenant_id, deque())
        if sender not in senders:
            senders.append(sender)
        is_stalled = self._latency and perf_counter() - self._last_end > max(1, STALL_LATENCIES * self._latency)
        self._give_turns(MAX_PASSING if is_stalled and not self._has_ceiling else 0)

    def withdraw(self, tenant_id: str, sender: Sender) -> None:
        if sender in self._turns.get(tenant_id, ()):
            self._turns[tenant_id].remove(sender)

    def answered(self, started: float) -> None:
        """`started` is the call's `perf_counter`."""
        self._strikes, self._last_end = 0, perf_counter()
        if started >= self._round_began:
            self._round_calls += 1
            self._round_seconds += self._last_end - started
            if self._round_calls >= max(self.limit, SHORTEST_ROUND):
                self._end_round()

    def failed(self, error: ProviderError, started: float) -> None:
        # Calls that left together fail together, and count as one sign.
        if started >= self._round_began and (turns_away(error) or error.code == "timeout" or error.status == 504):
            self._shrink(error)
        if turns_away(error):
            wait = asked_wait(error)
            # With more calls out than the limit, the wait for them to end is pause enough.
            if self.running <= self.limit:
                self._strikes += self.running == 1
                wait = max(wait, growing_pause(self._strikes))
            self._pause(error, wait)

    def release(self) -> None:
        self.running -= 1
        self._give_turns()

    def caller_failed(self, error: ProviderError) -> None:
        """If a live caller found the provider full of batch work, that stands back until the caller has tried again."""
        if self.running and is_full(error):
            self._shrink(error)
            self._pause(error, min(error.retry_after or 0, LONGEST_PAUSE_SECONDS) + CALLER_RETRY_SECONDS)

    @property
    def _has_ceiling(self) -> bool:
        return self._clock() < self._ceiling_until

    def _give_turns(self, extra: int = 0) -> None:
        room = min(max(self.limit - self.callers, self.limit // 2, 1) + extra, self._most)
        while self._turns and self.running < room and not self.is_paused:
            tenant_id = next(iter(self._turns))
            senders = self._turns.pop(tenant_id)
            if senders and (sender := senders.popleft())():
                self.running += 1
                senders.append(sender)
            if senders:
                self._turns[tenant_id] = senders
        self._was_full |= self.running >= room

    def _pause(self, error: ProviderError, seconds: float) -> None:
        self.refusal, self.paused_until = error, max(self.paused_until, self._clock() + seconds)

    def _shrink(self, error: ProviderError) -> None:
        taken = min(self.running, self.limit)
        if is_full(error):
            # It stays clear of the point where the provider refuses, which leaves live callers room.
            self._ceiling, self._ceiling_until = max(taken * 2 // 3, 1), self._clock() + CEILING_SECONDS
        self.limit = max(taken // 2, 1)
        self._before_trial, self._upward, self._rest = None, True, 0
        self._begin_round()

    def _begin_round(self) -> None:
        self._round_began, self._round_calls, self._round_seconds, self._was_full = perf_counter(), 0, 0.0, False

    def _end_round(self) -> None:
        self._latency = self._round_seconds / self._round_calls
        best = self.limit
        if self._before_trial:
            (low, quick), (high, slow) = sorted((self._before_trial, (self.limit, self._latency)))
            best = high if slow <= quick * TOLERATED_SLOWDOWN + TOLERATED_SECONDS else low
        self._before_trial = None
        if best != self.limit:
            self.limit, self._upward, self._rest = best, not self._upward, ROUNDS_BETWEEN_TRIALS
        elif self._rest:
            self._rest -= 1
        elif self._was_full:
            self._begin_trial()
        self._begin_round()

    def _begin_trial(self) -> None:
        most = self._ceiling if self._has_ceiling else self._most
        other = min(2 * self.limit, most) if self._upward else max(self.limit // 2, min(LOW_LIMIT, self.limit))
        if other == self.limit:
            self._upward, self._rest = not self._upward, ROUNDS_BETWEEN_TRIALS
        else:
            self._before_trial, self.limit = (self.limit, self._latency), other


class Throttles(dict[str, Throttle]):
    """Each provider's throttle, and the batches that this process is running through them."""

    def __init__(self, providers: Mapping[str, ProviderSettings], clock: Clock) -> None:
        for name, settings in providers.items():
            first_limit = FIRST_LIMIT_OF_A_SERVICE if provider_profile(settings.kind).batch else LOW_LIMIT
            self[name] = Throttle(clock, first_limit, settings.max_concurrency)
        self._clock = clock
        self.senders: Counter[tuple[str, str]] = Counter()  # by provider and tenant
        self.is_closing = False

    def __missing__(self, provider: str) -> Throttle:
        """Work can outlive its provider's place in the settings."""
        return self.setdefault(provider, Throttle(self._clock, 1, 1))

    def has_seat(self, provider: str, tenant_id: str, is_urgent: bool) -> bool:
        has_share = is_urgent or self.senders[provider, tenant_id] < MAX_SENDERS_OF_TENANT
        return has_share and self.senders.total() < MAX_SENDERS
