"""The tools over standard input and output, for an agent that has a token. Each call is passed on to `serve --mcp`."""

import re
from contextlib import suppress
from typing import Any

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, Tool

from ledgerwork.api.authoring.channels import check_url
from ledgerwork.core.errors import UsageError
from ledgerwork.interfaces.mcp.server import create_server

TOKEN_VARIABLE = "LEDGERWORK_TOKEN"
# Longer than a server keeps trying its database, so that its own answer arrives first.
_TIMEOUT = httpx2.Timeout(120, connect=10)


class Forwarder(MCPServer):
    """It connects anew for each call, so the server may start later than the agent, or be restarted."""

    def __init__(self, server: str, token: str) -> None:
        self._url = check_url(server, "--server").rstrip("/").removesuffix("/mcp") + "/mcp"
        if "@" in server or "?" in server:
            raise UsageError(f"--server takes only the server's address. The token goes in {TOKEN_VARIABLE}.")
        if not re.fullmatch("[!-~]+", token := token.strip()):
            raise UsageError(
                f"Set {TOKEN_VARIABLE} to the agent's token. `ledgerwork token create NAME --role operator` makes one."
            )
        self._headers = {"Authorization": f"Bearer {token}"}
        self._described = ours = create_server(_no_client)
        super().__init__(ours.name, instructions=ours.instructions, version=ours.version, log_level="CRITICAL")

    async def list_tools(self) -> list[Tool]:
        return await self._described.list_tools()

    async def call_tool(self, name: str, arguments: dict[str, Any], context: object = None) -> CallToolResult:
        refusals: list[str] = []
        sent = False

        async def note(response: httpx2.Response) -> None:
            if response.status_code in (401, 403, 404, 405, 413):
                await response.aread()
                refusals.append(_refusal(response))

        try:
            async with (
                httpx2.AsyncClient(headers=self._headers, timeout=_TIMEOUT, event_hooks={"response": [note]}) as http,
                mcp.Client(streamable_http_client(self._url, http_client=http)) as remote,
            ):
                sent = True
                return await remote.call_tool(name, arguments)
        except Exception:  # the SDK wraps what went wrong in groups, and keeps no status
            if refusals:
                raise ToolError(f"{self._url} refused the call. {refusals[-1]}") from None
            outcome = "A change may or may not have been made." if sent else "Nothing was done."
            raise ToolError(f"{self._url} did not answer. {outcome} Is `ledgerwork serve --mcp` running?") from None


def _refusal(response: httpx2.Response) -> str:
    if response.status_code in (404, 405):
        return "It serves no tools there. Check --server, and that the server was started with --mcp."
    with suppress(ValueError, KeyError, TypeError):
        return str(response.json()["detail"])
    return f"It answered {response.status_code}."


def _no_client(*_: object) -> Any:
    raise AssertionError("the local tools only describe those of the server")
