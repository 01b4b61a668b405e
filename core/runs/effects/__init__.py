"""Deciding about effects: idempotency keys, effects in doubt, and what people rule about them."""
