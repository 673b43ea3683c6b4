"""The hub's request, finished for a model that speaks OpenAI chat."""

from modelgate.dialects.translate import schemas
from modelgate.dialects.translate.carry import cannot_carry
from modelgate.dialects.types import Body, ModelProfile

_MOST_STOP_SEQUENCES = 4


def finish_chat(body: Body, profile: ModelProfile, _default_cap: int) -> Body:
    """Changes `body`, which was made for this request alone."""
    if "max_completion_tokens" in body:
        body[profile.chat_cap_field] = body.pop("max_completion_tokens")
    if len(body.get("stop", ())) > _MOST_STOP_SEQUENCES:
        raise cannot_carry("stop", f"It takes at most {_MOST_STOP_SEQUENCES}.")
    if profile.thinking == "none" and body.pop("reasoning_effort", "none") != "none":
        raise cannot_carry("reasoning_effort", "It does not reason. Remove it or choose another model.")
    for index, message in enumerate(body["messages"]):
        # Another provider's signatures mean nothing here.
        for holder in message, *message.get("tool_calls", ()):
            holder.pop("extra_content", None)
        if message["role"] != "user" and type(message["content"]) is list:
            for place, part in enumerate(message["content"]):
                if part["type"] != "text":
                    raise cannot_carry(f"messages[{index}].content[{place}]", "Put it in a turn of the user's own.")

    # Strict mode refuses a schema that it cannot enforce; without it the schema still guides the model.
    for tool in body.get("tools", ()):
        function = tool["function"]
        if function.get("strict"):
            function["strict"] = schemas.fits_openai_strict_mode(function.get("parameters", {}))
    if wrapper := body.get("response_format", {}).get("json_schema"):
        wrapper["strict"] = schemas.fits_openai_strict_mode(wrapper["schema"])
    return body
