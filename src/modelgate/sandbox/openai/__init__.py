"""The simulated OpenAI API."""
