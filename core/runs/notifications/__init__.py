"""Messages into and out of a run: the outbox, subscriptions, summaries and inbound requests."""
