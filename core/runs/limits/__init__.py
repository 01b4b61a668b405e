"""Flow control as the state machine sees it: permits under concurrency and rate limits, and pauses."""
