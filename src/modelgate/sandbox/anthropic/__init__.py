"""The simulated Anthropic API."""
