"""The files and batches that the providers' SDKs expect, kept beside the jobs that do the work."""
