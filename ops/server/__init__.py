"""The HTTP server, which needs the `server` extra."""
