"""Deciding control flow: branches, maps, loops, waits, approvals, child runs and failure edges."""
