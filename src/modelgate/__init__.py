"""Model Gate: a self-hosted AI API gateway that bills each item exactly once."""
