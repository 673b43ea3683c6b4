"""The simulated Gemini Developer API."""
