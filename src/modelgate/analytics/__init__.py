"""Reports, exports and statements. They only read."""
