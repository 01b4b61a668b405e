"""An MCP server on standard input and output, which notes each call in the file that its argument names."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("stock")


def note(line):
    with Path(sys.argv[1]).open("a") as file:
        print(line, file=file)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def count(item: str) -> str:
    note(f"count {item}")
    return "3 left"


@server.tool()
def reserve(item: str) -> str:
    note(f"reserve {item}")
    if item == "fatal":
        os._exit(1)
    if item == "faulty":
        raise OSError("The warehouse did not answer.")
    return "reserved"


if __name__ == "__main__":
    server.run()
