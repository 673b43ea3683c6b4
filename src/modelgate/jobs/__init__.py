"""Batch jobs, from manifest to settled results."""
