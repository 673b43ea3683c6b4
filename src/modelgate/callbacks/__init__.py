"""Signed callbacks. Receivers import this package, so it loads nothing of the server."""

from modelgate.callbacks.verify import InvalidSignature, verify

__all__ = ["InvalidSignature", "verify"]
