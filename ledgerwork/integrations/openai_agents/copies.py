"""Copies of a run's agents whose models, tools, servers and handoffs are durable. The originals are not changed."""

import copy
from functools import partial
from typing import Any

from agents import Agent, Handoff, Model, RunContextWrapper, Tool, UserError
from agents.mcp import MCPServer
from agents.sandbox import SandboxAgent

from ledgerwork.integrations.agents.calls import AgentCalls
from ledgerwork.integrations.agents.tool_calls import ToolCall, ToolCalls
from ledgerwork.integrations.openai_agents.models import DurableModel
from ledgerwork.integrations.openai_agents.tools import MCP_ERRORS, DurableTools, sharing

_ORIGINAL = "_ledgerwork_original"


def original(agent: Agent[Any]) -> Agent[Any]:
    return getattr(agent, _ORIGINAL, agent)


class Copies:
    """`stream` is where the models' text goes."""

    def __init__(self, calls: AgentCalls, tool_calls: ToolCalls, stream: str | None) -> None:
        self._calls, self._tool_calls, self._stream = calls, tool_calls, stream
        self._made: dict[int, Agent[Any]] = {}
        self._servers: dict[int, MCPServer] = {}
        self._current = "agent"

    def of(self, given: Agent[Any]) -> Agent[Any]:
        if made := self._made.get(id(agent := original(given))):
            return made
        if isinstance(agent, SandboxAgent):
            raise UserError(f"The commands of the SandboxAgent {agent.name} cannot be recorded. Use an Agent.")
        made = self._made[id(agent)] = copy.copy(agent)
        vars(made).update({_ORIGINAL: agent, "get_all_tools": partial(self._tools, made)})
        if isinstance(agent.model, Model):
            made.model = self.model(agent.model)
        made.mcp_servers = [self._server(server) for server in agent.mcp_servers]
        made.handoffs = [self._handoff(each) if isinstance(each, Handoff) else self.of(each) for each in agent.handoffs]
        return made

    def model(self, model: Model, name: str | None = None) -> Model:
        model = model.wrapped if isinstance(model, DurableModel) else model
        return DurableModel(model, name, lambda: self._current, self._calls, self._stream)

    async def _tools(self, agent: Agent[Any], context: RunContextWrapper[Any]) -> list[Tool]:
        """The SDK asks for an agent's tools at the start of each of its turns."""
        self._current, tools = agent.name, DurableTools(agent.name, self._calls, self._tool_calls)
        return [tools.wrap(tool) for tool in await type(agent).get_all_tools(agent, context)]

    def _handoff(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        """Its `on_handoff` is treated as a tool. One that chooses its agent itself runs in the function."""
        target = handoff._agent_ref and handoff._agent_ref()

        async def invoke(context: RunContextWrapper[Any], text: str) -> Agent[Any]:
            if not isinstance(target, Agent):
                return self.of(await handoff.on_invoke_handoff(context, text))

            async def call(shared: object) -> None:
                await handoff.on_invoke_handoff(sharing(context, shared), text)

            made = ToolCall(
                name=handoff.tool_name, arguments={"input": text}, call=call, is_repeatable=False, sees_shared=True
            )
            await self._tool_calls.call(made)
            return self.of(target)

        made = copy.copy(handoff)
        made.on_invoke_handoff = invoke
        return made

    def _server(self, server: MCPServer) -> MCPServer:
        return self._servers.setdefault(id(server), _Server(server, self._calls))  # type: ignore[arg-type]


class _Server:
    """Lists an MCP server's tools in a step, and is otherwise that server."""

    def __init__(self, server: MCPServer, calls: AgentCalls) -> None:
        self._server, self._calls = server, calls
        self._listed: dict[str, list[Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server, name)

    async def list_tools(self, context: RunContextWrapper[Any], agent: Agent[Any]) -> list[Any]:
        from mcp.types import Tool as ServerTool

        async def listed() -> object:
            tools = await self._server.list_tools(context, agent)
            return [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]

        if agent.name not in self._listed or not getattr(self._server, "cache_tools_list", False):
            self._listed[agent.name] = await self._calls.other(f"{agent.name}.list_tools", {}, listed)
        tools = [ServerTool.model_validate(each) for each in self._listed[agent.name]]
        for tool in tools if getattr(self._server, "max_retry_attempts", 0) else ():
            if not (
                tool.name in self._calls.options.repeatable or (tool.annotations and tool.annotations.read_only_hint)
            ):
                raise UserError(
                    f"With max_retry_attempts, the SDK could repeat the effect of the MCP tool {tool.name} after a "
                    f"timeout. Leave that option out, or say that it is safe: repeatable=[{tool.name!r}]."
                )
        return tools

    async def call_tool(self, *arguments: Any, **options: Any) -> Any:
        result = await self._server.call_tool(*arguments, **options)
        MCP_ERRORS.get([]).append(bool(result.is_error))
        return result
