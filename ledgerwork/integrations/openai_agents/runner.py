"""Runs the SDK's agents in a durable function."""

import dataclasses
import weakref
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, NamedTuple, Unpack

from agents import (
    Agent,
    Model,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    UserError,
)
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from ledgerwork.api.context import RUNNING
from ledgerwork.integrations.agents.calls import AgentCalls
from ledgerwork.integrations.agents.options import AgentOptions, Options
from ledgerwork.integrations.agents.tool_calls import ToolCalls
from ledgerwork.integrations.openai_agents.copies import Copies, original
from ledgerwork.integrations.openai_agents.models import DurableProvider
from ledgerwork.integrations.openai_agents.sessions import DurableSession


class _Settings(NamedTuple):
    options: Options
    first: list[Agent[Any]]  # the agent whose text goes to the stream, until its run has begun


_SETTINGS: ContextVar[_Settings | None] = ContextVar("ledgerwork_runner", default=None)
# These hold futures of the function's own event loop.
_OF_THE_LOOP = frozenset({"run_scope", "input_guardrail_tool_gate", "agent_tool_parent", "deferred_model_dispatch"})


class LedgerworkRunner:
    """Use it in place of `Runner`. In a durable function, each model call and tool call is then a step.

    That includes the agents that the run hands off to, uses as tools, or runs in its guardrails.
    """

    def __init__(self, **options: Unpack[AgentOptions]) -> None:
        self._options = Options(options)
        _install()

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        """Takes what `Runner.run` does."""
        token = _SETTINGS.set(_Settings(self._options, [starting_agent]))
        try:
            return await Runner.run(starting_agent, input, **options)
        finally:
            _SETTINGS.reset(token)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        """Takes what `Runner.run_streamed` does."""
        (context := copy_context()).run(_SETTINGS.set, _Settings(self._options, [starting_agent]))
        return context.run(lambda: Runner.run_streamed(starting_agent, input, **options))


@cache
def _install() -> None:
    """The SDK starts nested runs through its default runner, so that is where they can be made durable."""
    set_default_agent_runner(_Default(get_default_agent_runner()))


class _Default(AgentRunner):
    """Outside a `LedgerworkRunner`'s run, it only passes each call on."""

    def __init__(self, runner: AgentRunner) -> None:
        self._runner = runner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if (settings := _SETTINGS.get()) is None:
            return await self._runner.run(starting_agent, input, **options)
        agent, options = _prepared(starting_agent, input, options, settings)
        return _with_originals(await self._runner.run(agent, input, **options))

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        if settings := _SETTINGS.get():
            starting_agent, options = _prepared(starting_agent, input, options, settings)
        return self._runner.run_streamed(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        return self._runner.run_sync(starting_agent, input, **options)


def _prepared(
    agent: Agent[Any], input: object, options: dict[str, Any], settings: _Settings
) -> tuple[Agent[Any], dict[str, Any]]:
    if (context := RUNNING.get()) is None:
        return original(agent), options
    if isinstance(input, RunState):
        raise UserError("A durable function resumes a run by itself. Give the runner an input, and not a RunState.")
    calls = AgentCalls(context, settings.options, lambda variable, _: variable.name in _OF_THE_LOOP)
    shared = options.get("context")
    tool_calls = ToolCalls(calls, shared.context if isinstance(shared, RunContextWrapper) else shared, str)
    is_first, settings.first[:] = bool(settings.first), []
    copies = Copies(calls, tool_calls, settings.options.stream if is_first else None)
    config = _with_models(options.get("run_config"), copies.model)
    if (session := options.get("session")) is not None:
        session = DurableSession(session.wrapped if isinstance(session, DurableSession) else session, calls)
    return copies.of(agent), options | {"run_config": config, "session": session}


def _with_models(given: RunConfig | dict[str, Any] | None, wrap: Callable[..., Model]) -> RunConfig:
    config = given if isinstance(given, RunConfig) else RunConfig(**given or {})
    provider = config.model_provider
    return dataclasses.replace(
        config,
        model=wrap(config.model) if isinstance(config.model, Model) else config.model,
        model_provider=DurableProvider(provider.provider if isinstance(provider, DurableProvider) else provider, wrap),
    )


def _with_originals(result: RunResult) -> RunResult:
    """So that `result.last_agent is billing` holds, and the result can be used after the function has ended."""
    for holder in (result, *result.new_items):
        for name in ("_last_agent", "agent", "source_agent", "target_agent"):
            if isinstance(agent := vars(holder).get(name), Agent):
                vars(holder).update({name: original(agent), f"_{name.lstrip('_')}_ref": weakref.ref(original(agent))})
    return result
