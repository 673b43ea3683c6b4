"""Whether a model can serve a request."""

from modelgate.dialects.types import BadRequest, Body, Demand, Endpoint, ModelProfile

NOT_IN_BATCH = "batch_capability_not_supported"
NOT_ON_MODEL = "capability_not_supported"

# The dialects of one family translate into one another.
_FAMILIES: dict[Endpoint, str] = {
    "chat.completions": "chat",
    "messages": "chat",
    "generate_content": "chat",
    "embeddings": "embeddings",
    "embed_content": "embeddings",
}
_MISSING = {
    "stored_objects": "points at an object stored at the provider, whose account is shared. Send the content itself.",
    "unbillable_work": "starts work whose cost the provider's reply does not show, so it cannot be billed. Remove it.",
    "several_answers": "asks for several answers, and this model gives one. Send a request for each.",
    "prefill": "is a final assistant turn, which this model does not continue. End with a user turn.",
    "forced_tool_choice": "forces a tool call, which this model refuses. Leave the choice to the model.",
    "thinking_budget": "is refused by this model. Use adaptive thinking with output_config.effort.",
    "built_in_search": "works only on search models. Use one, or the responses endpoint's web_search tool.",
}
_INSTEAD = {"max_tokens": "Use max_completion_tokens."}
# A model that refuses to be tuned still takes the default.
_DEFAULTS = {"temperature": 1, "top_p": 1}


def wire_endpoint(endpoint: Endpoint, profile: ModelProfile) -> Endpoint | None:
    """The dialect that this model is sent for a request in `endpoint`; None if it cannot serve it."""
    if endpoint in profile.endpoints:
        return endpoint
    if endpoint not in _FAMILIES or not profile.translatable:
        return None
    return next((own for own in profile.endpoints if _FAMILIES.get(own) == _FAMILIES[endpoint]), None)


def check_fit(demand: Demand, profile: ModelProfile, *, batch: bool) -> None:
    """Raise BadRequest unless the model has all that the request needs."""
    if demand.features:
        if batch and "stream" in demand.features:
            message = "Batches cannot stream. Remove stream=true or use the live endpoint."
            raise BadRequest(NOT_IN_BATCH, "stream", message)
        for feature, field in demand.features.items():
            if feature not in profile.features:
                usual = f"needs a model that takes {feature.replace('_', ' ')}. Remove it or choose another model."
                code = NOT_IN_BATCH if batch else NOT_ON_MODEL
                raise BadRequest(code, field, f"{field} {_MISSING.get(feature, usual)}")
    if batch and not (profile.batch or profile.live_only):
        raise BadRequest(NOT_IN_BATCH, "model", "This model does not run in batches. Choose another model.")
    cap, limit = demand.output_cap, profile.output_limit
    if cap and limit and cap > limit:
        message = f"{demand.cap_field} is {cap:,}, and this model writes at most {limit:,} tokens. Lower it."
        raise BadRequest("output_limit_exceeded", demand.cap_field, message)


def refuse_fields(body: Body, profile: ModelProfile, batch: bool) -> None:
    """Raise BadRequest for a field that the model, or its batch API, is certain to refuse."""
    for field, value in body.items():
        if field in profile.refused_fields and value != _DEFAULTS.get(field):
            advice = _INSTEAD.get(field, "Remove it or choose another model.")
            raise BadRequest("unsupported_field", field, f"{field} is refused by this model. {advice}")
        if batch and field in profile.refused_in_batch:
            raise BadRequest(NOT_IN_BATCH, field, f"{field} is refused in batches. Remove it or use the live endpoint.")


def with_output_cap(body: Body, cap: int) -> Body:
    """An Anthropic request with the `max_tokens` that it must have."""
    if (body.get("thinking", {}).get("budget_tokens") or 0) >= cap:
        raise BadRequest("invalid_request", "max_tokens", "Set max_tokens above thinking.budget_tokens.")
    return {**body, "max_tokens": cap}
