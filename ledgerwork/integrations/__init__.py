"""Ledgerwork inside other frameworks. Each integration needs its own extra, and is imported only by name."""
