"""An agent that calls the MCP tools through the SDK's own client."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import mcp

from ledgerwork.interfaces.mcp.server import create_server


def talk(server, conversation):
    async def run():
        async with mcp.Client(server) as session:

            async def call(tool, error=None, **arguments):
                result = await session.call_tool(tool, arguments)
                assert result.is_error == bool(error), result.content
                assert not error or error in result.content[0].text
                return result.structured_content

            call.session = session
            return await conversation(call)

    return asyncio.run(run())


def in_process(web, identity):
    return create_server(lambda ctx, writes: web.client_for(identity))


def ask(web, identity, tool, error=None, **arguments):
    """Make one call, on a connection of its own. It has a thread too, since Playwright keeps a loop on this one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(talk, in_process(web, identity), lambda call: call(tool, error, **arguments)).result()
