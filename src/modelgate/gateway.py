"""What every feature works with: settings, storage, the clock and the providers."""

import asyncio
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, ParamSpec, TypeVar

from opentelemetry.trace import Tracer

from modelgate.catalog import Catalog
from modelgate.clock import Clock, window_seconds
from modelgate.metrics import Metrics
from modelgate.providers.base import AccountFault, BatchAdapter
from modelgate.providers.capabilities import ProviderProfile, provider_profile
from modelgate.providers.live import LiveClient
from modelgate.providers.throttle import Throttles
from modelgate.settings import Config
from modelgate.store.blobs import Blobs
from modelgate.store.database import Database
from modelgate.store.tasks import TaskQueue
from modelgate.store.vault import Vault

P = ParamSpec("P")
T = TypeVar("T")

# Rendering and settling each keep some megabytes in hand. Bounding how many run at once bounds memory.
BULK_STEPS = 2
SMALL_STEP_ITEMS = 1000


@dataclass(frozen=True)
class Gateway:
    config: Config
    clock: Clock
    db: Database
    queue: TaskQueue
    blobs: Blobs
    vault: Vault
    admin_token: str = field(repr=False)
    catalog: Catalog
    adapters: Mapping[str, BatchAdapter]
    live: Mapping[str, LiveClient]
    throttles: Throttles
    threads: Executor
    scratch: Path
    metrics: Metrics
    tracer: Tracer | None
    large_steps: asyncio.Semaphore
    small_steps: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(BULK_STEPS))

    def adapter(self, provider: str) -> BatchAdapter:
        if provider not in self.adapters:
            raise AccountFault("provider_not_configured", f"The settings no longer have a provider {provider}.")
        return self.adapters[provider]

    def limits(self, provider: str) -> ProviderProfile:
        """The provider's row of the capability matrix, with this account's own limits."""
        settings = self.config.providers[provider]
        usual = provider_profile(settings.kind)
        return replace(
            usual,
            max_batch_items=settings.max_batch_items or usual.max_batch_items,
            max_batch_bytes=settings.max_batch_bytes or usual.max_batch_bytes,
            window_seconds=max(usual.window_seconds, window_seconds(settings.completion_window)),
        )

    def bulk_turn(self, items: int) -> asyncio.Semaphore:
        """Small batches have a line of their own, or each would wait for all the batches of a large job."""
        return self.small_steps if items <= SMALL_STEP_ITEMS else self.large_steps

    async def off_loop(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run bulk work on a thread, so that other callers are served meanwhile."""
        return await asyncio.get_running_loop().run_in_executor(self.threads, partial(work, *args, **kwargs))

    def scratch_file(self) -> BinaryIO:
        """A file with no name: not even a crash leaves its content behind."""
        return tempfile.TemporaryFile(dir=self.scratch)
