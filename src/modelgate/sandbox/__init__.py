"""OpenAI, Anthropic and Gemini, simulated over real HTTP. It shares no code with the gateway that it tests."""

from modelgate.sandbox.answers import Usage, answer_to, embedding_of
from modelgate.sandbox.batches import Batch
from modelgate.sandbox.faults import Fault
from modelgate.sandbox.provider import Provider
from modelgate.sandbox.records import Call, Limits, Work
from modelgate.sandbox.server import Sandbox, serve

__all__ = [
    "Batch",
    "Call",
    "Fault",
    "Limits",
    "Provider",
    "Sandbox",
    "Usage",
    "Work",
    "answer_to",
    "embedding_of",
    "serve",
]
