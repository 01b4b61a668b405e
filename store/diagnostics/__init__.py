"""Read-only questions about the database, for `doctor` and the metrics."""
