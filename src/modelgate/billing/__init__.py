"""Prices, holds, limits, the ledger and its audit."""
