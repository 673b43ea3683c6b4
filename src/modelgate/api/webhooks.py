"""Where providers say that a batch has ended."""

from fastapi import Request

from modelgate.api.calls import new_router
from modelgate.api.context import Gate
from modelgate.api.fields import Output
from modelgate.jobs.cues import take_cue

router = new_router("/v1/providers", "Operations")


class Received(Output):
    replayed: bool


@router.post("/{name}/webhook")
async def receive_provider_webhook(gate: Gate, name: str, request: Request) -> Received:
    """A signed event makes the gateway poll that batch now. Nothing else in it is believed."""
    return Received(replayed=not await take_cue(gate, name, request.headers, await request.body()))
