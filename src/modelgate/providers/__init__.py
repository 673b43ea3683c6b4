"""One adapter for each provider, and the capability matrix."""
