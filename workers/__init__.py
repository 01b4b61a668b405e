"""Workers, which claim steps, run them and record their results."""
