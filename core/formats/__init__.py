"""Outside formats that we read."""
