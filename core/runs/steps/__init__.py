"""Deciding the life of one step: its attempts, its failures and its inner steps."""
