"""Checkpoints: signed statements that commit to the head of every stream. See docs/reference/checkpoints.md."""
