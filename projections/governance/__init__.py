"""The Reader's results as tables: reading them, writing them, and checking them against the log."""
