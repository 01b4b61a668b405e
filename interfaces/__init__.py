"""The ways in besides Python: the command line, the HTTP API, the console and MCP."""
