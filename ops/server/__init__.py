"""The HTTP server, which needs the `server` extra."""

from ledgerwork.ops.server import guards  # noqa: F401  (`{name:id}` must be known before any route is declared)
