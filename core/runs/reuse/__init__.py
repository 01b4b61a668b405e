"""Deciding what a retry or a fork may reuse, so that it repeats no effect and reuses no approval."""
