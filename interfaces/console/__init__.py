"""The console: pages for people, rendered on the server. It needs the `server` extra."""
