"""Messages out of a run: the outbox, subscriptions and summaries."""
