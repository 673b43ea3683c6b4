"""The adapter for each kind of provider."""

from collections.abc import Callable

import aiohttp

from modelgate.providers.anthropic import AnthropicAdapter
from modelgate.providers.base import BatchAdapter
from modelgate.providers.gemini import GeminiAdapter
from modelgate.providers.openai import OpenAIAdapter
from modelgate.settings import ProviderKind, ProviderSettings

ADAPTERS: dict[ProviderKind, Callable[[ProviderSettings, aiohttp.ClientSession], BatchAdapter]] = {
    "openai": OpenAIAdapter,
    "anthropic": AnthropicAdapter,
    "gemini": GeminiAdapter,
}


def make_adapter(settings: ProviderSettings, session: aiohttp.ClientSession) -> BatchAdapter:
    if settings.kind not in ADAPTERS:
        raise ValueError(f"a provider of kind {settings.kind} has no batch API")
    return ADAPTERS[settings.kind](settings, session)
