"""What billing needs from a model's answer, read without building its text or vectors."""

from collections.abc import Callable

from msgspec import DecodeError, Raw

from modelgate.dialects.replies.anthropic import read_message
from modelgate.dialects.replies.gemini import read_embed_content, read_generate_content
from modelgate.dialects.replies.openai import read_chat, read_embeddings, read_moderations, read_response
from modelgate.dialects.types import Endpoint, Reply, UnreadableReply

_READERS: dict[Endpoint, Callable[[bytes | Raw], Reply]] = {
    "chat.completions": read_chat,
    "responses": read_response,
    "embeddings": read_embeddings,
    "moderations": read_moderations,
    "messages": read_message,
    "generate_content": read_generate_content,
    "embed_content": read_embed_content,
}
UNREADABLE = (DecodeError, UnicodeDecodeError, RecursionError)


def read_reply(endpoint: Endpoint, raw: bytes | Raw) -> Reply:
    """Raises UnreadableReply if the body is empty, or is not an answer in this dialect."""
    try:
        return _READERS[endpoint](raw)
    except UNREADABLE as error:
        raise UnreadableReply(f"The reply is not a {endpoint} answer: {error}") from None
