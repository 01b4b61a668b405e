"""The capability that makes a Pydantic AI agent durable."""

import asyncio
import copy
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar, Unpack

from pydantic_ai import Agent, AgentRunResult, DeferredToolRequests, DeferredToolResults, RunContext, ToolDefinition
from pydantic_ai import durable_exec as durable
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.messages import (
    AgentStreamEvent,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPart,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT, ToolDenied
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from ledgerwork.api.context import RUNNING
from ledgerwork.integrations.agents import arguments
from ledgerwork.integrations.agents.calls import needs_inline, question
from ledgerwork.integrations.agents.declarations import function_context, supplied_inputs
from ledgerwork.integrations.agents.options import AgentOptions, Options
from ledgerwork.integrations.agents.tool_calls import ToolCalls
from ledgerwork.integrations.pydantic_ai import messages, models, tools
from ledgerwork.integrations.pydantic_ai.backend import RUN, SPENT, AgentRun, Backend, agent_calls
from ledgerwork.integrations.pydantic_ai.external_events import SignalWaiter
from ledgerwork.workers.functions.loop import INLINE

Handler = EventStreamHandler[Any]


class LedgerworkDurability(durable.BaseDurabilityCapability[AgentDepsT]):
    """In a durable function, each model call and tool call of the agent is a step. Elsewhere it changes nothing."""

    engine_spec: ClassVar[durable.DurabilityEngineSpec] = durable.DurabilityEngineSpec(
        engine_name="Ledgerwork",
        durable_unit_noun="step",
        durable_container_noun="durable function",
        codec=tools.Codec(),
        toolset_lifecycles={"function": "enter-always", "mcp": "enter-outside-durable", "dynamic": "enter-never"},
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        thread_wakeable_loop=False,
    )
    # Otherwise a tool that another capability adds would run in the function, and so again in each replay.
    _records_wrapper_toolset_leaves = True

    def __init__(
        self,
        *,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        self._options, self._handles_events = Options(options), event_stream_handler is not None
        stream = self._options.stream
        handler = _writing_to(stream, event_stream_handler) if stream else event_stream_handler
        super().__init__(name=name, models=models, event_stream_handler=handler)

    @property
    def in_durable_context(self) -> bool:
        return function_context() is not None

    def for_agent(self, agent: AbstractAgent[AgentDepsT, Any]) -> AbstractCapability[AgentDepsT]:
        if self.name or agent.name:
            return super().for_agent(agent)
        (named := copy.copy(self)).name = "agent"
        return named.for_agent(agent)

    def get_durable_operation_backend(self) -> Backend:
        return Backend(self.name, self._options, handles_events=self._handles_events)

    def get_default_run_id(self) -> str | None:
        return str(context.uuid()) if (context := function_context()) else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return durable.conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        return context.now if (context := function_context()) else None

    async def durable_sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)  # the function's own timers are durable

    def external_event_waiter(self) -> SignalWaiter:
        return SignalWaiter(self._options)

    def get_wrapper_toolset(self, toolset: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT] | None:
        if self.in_durable_context:
            toolset.apply(_refuse_if_unrecorded)
        return super().get_wrapper_toolset(toolset)

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        if (context := function_context()) is None:
            return await handler()
        function, started = context.durable, context.now()
        assert function

        async def run() -> AgentRunResult[Any]:
            messages.fix_times((result := await handler()).all_messages(), ctx.run_id, started)
            return result

        token = RUN.set(AgentRun(ToolCalls(agent_calls(self._options), ctx.deps, tools.tell_model), started))
        try:
            with Agent.using_thread_executor(INLINE), durable.replay_scope(is_replaying=lambda: function.is_replaying):
                return await super().wrap_run(ctx, handler=run)
        finally:
            RUN.reset(token)

    async def after_model_request(
        self, ctx: RunContext[AgentDepsT], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if self.in_durable_context:
            messages.fix_times(ctx.messages, ctx.run_id, RUN.get().started)
        elif context := RUNNING.get():  # a tool runs this agent, as part of its own step
            context.spend(cost := models.cost(response, self._options) or Decimal(0))
            SPENT.get([]).append(cost)
        return response

    async def after_tool_validate(
        self, ctx: RunContext[AgentDepsT], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        if self.in_durable_context:
            RUN.get().validated[call.tool_call_id] = tool_def, args
        return args

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if not (RUNNING.get() and requests.approvals):
            return None
        if not self.in_durable_context:
            raise needs_inline(requests.approvals[0].tool_name)

        async def decide(call: ToolCallPart) -> bool | ToolDenied:
            refusal = await self._refusal(ctx, call, *RUN.get().validated[call.tool_call_id])
            return ToolDenied(refusal) if refusal else True

        decisions = await asyncio.gather(*map(decide, requests.approvals))
        ids = (call.tool_call_id for call in requests.approvals)
        return requests.build_results(approvals=dict(zip(ids, decisions, strict=True)))

    async def before_tool_execute(
        self, ctx: RunContext[AgentDepsT], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        """This is the last hook before the tool. If another has changed what was approved, a person is asked again."""
        if self.in_durable_context:
            run = RUN.get()
            run.validated[call.tool_call_id] = tool_def, args
            if tools.kind_of(_tool_of(ctx, call), tool_def) == "inline":
                await run.tools.wait_for_changes()
            approved = run.approved.pop(call.tool_call_id, None)
            if approved is not None and ctx.tool_call_approved and approved != _to_approve(ctx, call, tool_def, args):
                if refusal := await self._refusal(ctx, call, tool_def, args):
                    raise ToolFailed(refusal)
                del run.approved[call.tool_call_id]
        return args

    async def _refusal(
        self, ctx: RunContext[AgentDepsT], call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> str | None:
        shown = _to_approve(ctx, call, tool_def, args)
        title = question(self.name, call.tool_name)
        if (refusal := await agent_calls(self._options).refusal(title, call.tool_name, shown)) is None:
            RUN.get().approved[call.tool_call_id] = shown
        return refusal


def _tool_of(ctx: RunContext[Any], call: ToolCallPart) -> ToolsetTool[Any] | None:
    known = ctx.tool_manager.tools if ctx.tool_manager else None
    return (known or {}).get(call.tool_name)


def _to_approve(
    ctx: RunContext[Any], call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
) -> dict[str, Any]:
    supplied = supplied_inputs(tools.function_of(_tool_of(ctx, call)), ctx.deps)
    shown = arguments.to_approve(args, call.args_as_dict(), tool_def.parameters_json_schema)
    return shown | {name: arguments.shown(value) for name, value in supplied.items()}


def _refuse_if_unrecorded(leaf: AbstractToolset[Any]) -> None:
    """Pydantic AI makes steps only of the toolsets that it defines itself."""
    theirs = (kind for kind in type(leaf).__mro__ if kind.__module__.startswith("pydantic_ai"))
    if next(theirs) is AbstractToolset:
        raise UserError(
            f"The tools of a {type(leaf).__name__} cannot be recorded, so each replay would call them again. "
            'Give the agent DynamicToolset(lambda ctx: toolset, id="...") in its place.'
        )


def _writing_to(name: str, handler: Handler | None) -> Handler:
    """A handler of a model's events that writes their text to the run's stream, and then passes them on."""

    async def written(events: AsyncIterable[AgentStreamEvent]) -> AsyncIterator[AgentStreamEvent]:
        stream = context.stream(name) if (context := RUNNING.get()) else None
        async for event in events:
            if stream and (text := _text_of(event)):
                stream.write(text)
            yield event

    async def handle(ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        passed = written(events)
        if handler:
            await handler(ctx, passed)
        async for _ in passed:
            pass

    return handle


def _text_of(event: AgentStreamEvent) -> str | None:
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    return (
        event.delta.content_delta
        if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta)
        else None
    )
