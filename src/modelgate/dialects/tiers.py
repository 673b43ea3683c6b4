"""Service tiers, under one set of names."""

# Where a request asks for its tier, in the dialects that do not call it `service_tier`.
TIER_FIELDS = {"messages": "speed", "generate_content": "serviceTier"}
_STANDARD = frozenset({"", "auto", "default", "standard", "standard_only", "batch", "unspecified"})


def tier_named(name: object) -> str | None:
    """None for the standard tier. A batch's discount follows from how it was sent, not from its tier."""
    if type(name) is not str or name in _STANDARD:
        return None
    name = name.lower().removeprefix("service_tier_")
    return None if name in _STANDARD else name
