"""Calling users' code, and turning what it returns or raises into a report."""
