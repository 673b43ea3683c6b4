"""The database, blobs and leased background tasks."""
