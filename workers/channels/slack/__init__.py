"""The adapter for Slack. Only `api.py` needs the `slack` extra."""
