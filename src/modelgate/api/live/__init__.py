"""The live routes of the three SDKs."""
