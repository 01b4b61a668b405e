"""Durable functions: graphs of one node, whose calls become steps while the run goes on.

A call is an inner step of the function, with a node's name of its own. `docs/internals/functions.md` has the design.
"""
