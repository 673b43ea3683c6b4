"""Live calls and async requests: one request at a time, with its money held first and settled once."""
