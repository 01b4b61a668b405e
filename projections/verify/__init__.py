"""Checking the log, and checking the tables against a full replay of it."""
