"""Relaying a provider's stream to a caller, and reading on the way what billing needs."""

from collections.abc import Callable

from modelgate.dialects.streams.anthropic import MessagesAsChat, MessagesRelay
from modelgate.dialects.streams.chat import ChatRelay
from modelgate.dialects.streams.gemini import GeminiAsChat, GeminiRelay
from modelgate.dialects.streams.relay import Audience, Relay
from modelgate.dialects.streams.responses import ResponsesRelay
from modelgate.dialects.streams.sse import MAX_EVENT_BYTES
from modelgate.dialects.types import Endpoint

__all__ = ["MAX_EVENT_BYTES", "Relay", "can_stream", "open_relay"]

_RELAYS: dict[tuple[Endpoint, Endpoint], Callable[[Audience], Relay]] = {
    ("chat.completions", "chat.completions"): ChatRelay,
    ("responses", "responses"): ResponsesRelay,
    ("messages", "messages"): MessagesRelay,
    ("generate_content", "generate_content"): GeminiRelay,
    ("chat.completions", "messages"): MessagesAsChat,
    ("chat.completions", "generate_content"): GeminiAsChat,
}


def can_stream(caller: Endpoint, wire: Endpoint) -> bool:
    return (caller, wire) in _RELAYS


def open_relay(
    caller: Endpoint, wire: Endpoint, *, model: str, now: int, wants_usage: bool, clean: Callable[[str], str]
) -> Relay:
    """A relay for one stream, of a pair that `can_stream`. `clean` makes a provider's error fit for a tenant."""
    return _RELAYS[caller, wire](Audience(caller, model, now, wants_usage, clean))
