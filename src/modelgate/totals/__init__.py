"""Running totals for the reports, written in the transactions that change the work."""
