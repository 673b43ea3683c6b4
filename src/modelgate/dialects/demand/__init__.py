"""What a request asks of a model: its shape is checked, its loose forms are cleaned, and its size is estimated."""

from collections.abc import Callable

from modelgate.dialects.demand.chat import inspect_chat
from modelgate.dialects.demand.gemini import inspect_embed_content, inspect_generate_content
from modelgate.dialects.demand.inputs import inspect_embeddings, inspect_moderations
from modelgate.dialects.demand.messages import inspect_messages
from modelgate.dialects.demand.responses import inspect_responses
from modelgate.dialects.shape import drop_nulls, too_deep
from modelgate.dialects.types import BadRequest, Body, Demand, Endpoint

MAX_INPUT_TOKENS = 100_000_000

_INSPECTORS: dict[Endpoint, Callable[[Body], Demand]] = {
    "chat.completions": inspect_chat,
    "responses": inspect_responses,
    "embeddings": inspect_embeddings,
    "moderations": inspect_moderations,
    "messages": inspect_messages,
    "generate_content": inspect_generate_content,
    "embed_content": inspect_embed_content,
}


def inspect_request(endpoint: Endpoint, body: Body) -> Demand:
    """Check a request whose `model` has been removed, and normalise it in place. Raises only BadRequest."""
    if type(body) is not dict:
        raise BadRequest("invalid_request", "", "The request must be a JSON object.")
    drop_nulls(body)
    try:
        demand = _INSPECTORS[endpoint](body)
    except RecursionError:
        raise too_deep() from None
    except UnicodeEncodeError:
        raise BadRequest("invalid_request", "", "The request holds half of a surrogate pair. Remove it.") from None
    if demand.input_tokens > MAX_INPUT_TOKENS:
        raise BadRequest("invalid_request", "", "The request holds more input than any model takes. Split it.")
    return demand
