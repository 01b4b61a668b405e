"""The typed queries behind the client, the command line, HTTP, MCP and the console."""
