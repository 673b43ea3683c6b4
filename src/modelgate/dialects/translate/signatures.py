"""One provider's proof of its own thinking, hidden in a field that another dialect's clients send back unchanged."""

import base64

import msgspec

from modelgate.dialects.types import Body

THINKING_BLOCKS = ("thinking", "redacted_thinking")
_IN_CALL_ID = "--thought-"
_ANTHROPIC_MARK = b"anthropic:"


def call_id_with(call_id: str, signature: str | None) -> str:
    """A tool_use id that holds Gemini's thought signature, in the characters that Anthropic allows."""
    if not signature:
        return call_id
    return call_id + _IN_CALL_ID + base64.urlsafe_b64encode(signature.encode()).decode().rstrip("=")


def split_call_id(given: str) -> tuple[str, str | None]:
    call_id, _, packed = given.partition(_IN_CALL_ID)
    signature = decode_base64(packed)
    return (call_id, signature.decode("ascii", "replace")) if signature else (given, None)


def thought_part(block: Body) -> Body:
    """An Anthropic thinking block as a Gemini thought. The SDK takes only base64 for a signature."""
    packed = _ANTHROPIC_MARK + msgspec.json.encode(block)
    return {"text": block.get("thinking", ""), "thought": True, "thoughtSignature": base64.b64encode(packed).decode()}


def thinking_block(part: Body) -> Body | None:
    signature = part.get("thoughtSignature")
    packed = decode_base64(signature) if type(signature) is str else None
    if not packed or not packed.startswith(_ANTHROPIC_MARK):
        return None
    try:
        return msgspec.json.decode(packed.removeprefix(_ANTHROPIC_MARK), type=Body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def decode_base64(text: str) -> bytes | None:
    """Either alphabet, padded or not."""
    try:
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        return None
