"""Governance on the write path: storing evidence, publishing, and what runs owe to their work."""
