"""Reading and translating requests and replies. Pure: no I/O."""
