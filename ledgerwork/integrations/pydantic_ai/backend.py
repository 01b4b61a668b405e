"""Makes each of Pydantic AI's durable operations a step of the durable function in which the agent runs."""

import copy
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, Literal

from pydantic_ai import RunContext, RunUsage, ToolDefinition
from pydantic_ai import durable_exec as durable
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.messages import ModelResponse
from pydantic_ai.native_tools import MCPServerTool

from ledgerwork.api.context import RUNNING
from ledgerwork.integrations.agents import arguments
from ledgerwork.integrations.agents.calls import AgentCalls
from ledgerwork.integrations.agents.declarations import current_context
from ledgerwork.integrations.agents.options import Options
from ledgerwork.integrations.agents.tool_calls import Doubtful, ToolCall, ToolCalls
from ledgerwork.integrations.pydantic_ai import messages, tools
from ledgerwork.integrations.pydantic_ai.models import ModelCall
from ledgerwork.workers.functions.loop import INLINE

Operation = durable.DurableOperation[Any, Any, Any]


@dataclass
class AgentRun:
    """What one run of an agent keeps while it is in memory."""

    tools: ToolCalls
    started: datetime
    # By the id of a tool call:
    validated: dict[str, tuple[ToolDefinition, dict[str, Any]]] = field(default_factory=dict)
    approved: dict[str, dict[str, Any]] = field(default_factory=dict)


RUN: ContextVar[AgentRun] = ContextVar("ledgerwork_agent_run")
# In a tool's step: the costs that the agents which it runs have reported themselves.
SPENT: ContextVar[list[Decimal]] = ContextVar("ledgerwork_spent")
_USAGE = "(usage)"


def _leaves_out(variable: ContextVar[Any], value: object) -> bool:
    """Without the second, a step's events would reach the agent at once, and so at another point than in a replay."""
    return value is INLINE or variable.name.lower().endswith("unit_bodies_run_here")


def agent_calls(options: Options) -> AgentCalls:
    return AgentCalls(current_context(), options, _leaves_out)


class _Elsewhere:
    """Passes parameters as they are. With the default transport, the function would close what a step has opened."""

    def dump(self, params: Any) -> Any:
        return params

    def load(self, payload: Any, *, runtime: object) -> Any:
        return payload


class _Transports(durable.ParameterTransports):
    def dynamic_get_tools(self, toolset: object) -> _Elsewhere:
        return _Elsewhere()


class Backend(durable.DurableOperationBackend[dict[str, Any]]):
    parameter_transports = _Transports()

    def __init__(self, agent: str, options: Options, *, handles_events: bool) -> None:
        self._agent, self._options, self._handles_events = agent, options, handles_events

    def bind(self, operation: Operation) -> "_Bound":
        return _Bound(operation, self._call)

    def config_for_tool(self, operation: Operation, *, tool: Any, tool_name: str) -> dict[str, Any] | Literal[False]:
        return False if tools.kind_of(tool, None) == "inline" else {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        return context.attempt if (context := RUNNING.get()) else 1

    async def _call(self, operation: Operation, params: Any) -> Any:
        calls, codec = agent_calls(self._options), operation.result_codec

        async def call() -> object:
            with durable.durable_unit_scope():
                return codec.dump(await operation.handler(params))

        match which := operation.operation_id:
            case durable.ModelRequestId():
                return await self._request(calls, operation, params)
            case durable.ModelCompactMessagesId():
                conversation = messages.digest(params.request_context.messages)
                return await calls.model(
                    f"{self._agent}.compact", conversation, ModelCall(operation, params, self._options)
                )
            case durable.ToolsetCallToolId():
                return await self._tool(operation, params)
            case durable.EventStreamHandlerId() if not self._handles_events:
                return None
        run_context = getattr(params, "run_context", None) or getattr(params, "ctx", None)
        inputs = {"conversation": messages.digest(run_context.messages)} if run_context else {}
        return codec.load(await calls.other(f"{self._agent}.{_purpose(which, params)}", inputs, call))

    def _request(self, calls: AgentCalls, operation: Operation, params: durable.ModelRequestParams) -> Any:
        has_effects = any(isinstance(each, MCPServerTool) for each in params.model_request_parameters.native_tools)
        return calls.model(
            f"{self._agent}.model",
            messages.digest(params.messages),
            ModelCall(operation, params, self._options),
            has_effects=has_effects,
            may_flake=params.attempt > _fallbacks(params.run_context),
        )

    async def _tool(self, operation: Operation, params: Any) -> Any:
        """A tool counts the usage of the agents that it runs in a copy, which the record then adds to the run's own."""
        tool, codec = getattr(params, "tool", None), operation.result_codec
        definition, sees_context = tool.tool_def if tool else params.tool_def, tools.takes_context(tool)

        async def call(deps: object) -> object:
            own, before = copy.copy(params.ctx) if sees_context else None, params.ctx.usage
            if own:
                own.deps, own.usage, before = deps, copy.deepcopy(before), copy.deepcopy(before)
            spent: list[Decimal] = []
            SPENT.set(spent)
            with durable.durable_unit_scope():
                answer: Any = codec.dump(await operation.handler(replace(params, ctx=own) if own else params))
            if own and own.usage != before:
                answer[_USAGE] = durable.JSON_CODEC.dump(RunUsage, used := own.usage - before)
                current_context().spend(max((used.cost or 0) - sum(spent), 0))
            stored = tools.shortened(answer)
            return Doubtful(stored, answer["message"]) if tools.is_doubtful(answer, tool) else stored

        described = params.tool_args, _sent(params), definition.parameters_json_schema
        made = ToolCall(
            name=params.name,
            arguments=arguments.as_sent(*described),
            values=partial(arguments.to_approve, *described),
            call=call,
            is_repeatable=tools.kind_of(tool, definition) == "repeatable",
            sees_shared=sees_context,
            function=tools.function_of(tool),
        )
        answer = tools.lengthened(await RUN.get().tools.call(made))
        if used := answer.pop(_USAGE, None):
            params.ctx.usage.incr(durable.JSON_CODEC.load(RunUsage, used))
        return codec.load(answer)


@dataclass
class _Bound:
    operation: Operation
    call: Callable[[Operation, Any], Any]

    async def __call__(self, params: Any, *, config: object = None) -> Any:
        return await self.call(self.operation, params)


def _sent(params: Any) -> dict[str, Any]:
    """The arguments as the model sent them. A call that another tool has made is in no response."""
    response = next((each for each in reversed(params.ctx.messages) if isinstance(each, ModelResponse)), None)
    for call in response.tool_calls if response else ():
        if call.tool_call_id == params.ctx.tool_call_id:
            return call.args_as_dict()
    return {**params.tool_args}


def _fallbacks(run_context: RunContext[Any]) -> int:
    """How many other models a request can go to. Waiting for this one would only delay them."""
    return sum(len(each.models) for each in run_context.capabilities.values() if isinstance(each, ModelFallback))


def _purpose(which: durable.DurableOperationId, params: Any) -> str:
    match which:
        case durable.CapabilityOperationId():
            return f"{which.capability_id}.{which.operation}"
        case durable.ToolsetGetToolsId():
            return f"{which.toolset_id}.list_tools"
        case durable.ToolsetGetInstructionsId():
            return f"{which.toolset_id}.instructions"
        case durable.ToolsetValidateToolArgumentsId():
            return f"{params.name}.validate"
        case durable.ModelCountTokensId():
            return "count_tokens"
        case durable.ModelCancelSuspendedResponseId():
            return "cancel_response"
    return "event"
