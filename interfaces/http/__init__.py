"""The HTTP server, which needs the `server` extra."""

from ledgerwork.interfaces.http import guards  # noqa: F401  (`{name:id}` must be known before any route is declared)
