"""Postgres: finding the database, its tables, the log, the queue and wake-ups."""
