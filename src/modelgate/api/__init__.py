"""The HTTP faces of the gateway."""
