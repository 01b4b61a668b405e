"""The SDK's tools, with each call as a step of the durable function, and each approval as one of its approvals."""

import copy
import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import pydantic
import pydantic_core
from agents import (
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    HostedMCPTool,
    LocalShellTool,
    ModelBehaviorError,
    RunContextWrapper,
    ShellTool,
    Tool,
    ToolTimeoutError,
    UserError,
    function_tool,
)
from agents import tool as sdk
from agents.function_schema import FuncSchema, function_schema
from agents.tool_context import ToolContext

from ledgerwork.api import codecs
from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.context import Fail, Flake
from ledgerwork.core import payloads
from ledgerwork.core.errors import PayloadError, UsageError
from ledgerwork.integrations.agents import arguments, declarations
from ledgerwork.integrations.agents.calls import AgentCalls, question
from ledgerwork.integrations.agents.declarations import Kind, Supplied
from ledgerwork.integrations.agents.tool_calls import Doubtful, ToolCall, ToolCalls
from ledgerwork.workers.execution import errors

log = logging.getLogger("ledgerwork.worker")

C = TypeVar("C", bound=RunContextWrapper[Any])
# In a tool's step: whether each answer of an MCP server was an error. The SDK passes one on as it does a result.
MCP_ERRORS: ContextVar[list[bool]] = ContextVar("ledgerwork_mcp_errors")
_SCHEMAS: WeakKeyDictionary[Any, FuncSchema | None] = WeakKeyDictionary()


def step_tool(step: Step[..., Any], *, inputs: Supplied | None = None, **options: Any) -> FunctionTool:
    """An app step as a tool. `inputs` gives some of its inputs from the run's context, and hides them from the model.

    The other options are those of `function_tool`, such as `needs_approval=True`. A `Fail` is told to the model.
    """
    function = declarations.function_for(step, inputs or {}, RunContextWrapper, attrgetter("context"), _tell_model)
    options.setdefault("failure_error_function", None)
    return function_tool(function, **options)


def _tell_model(failure: str) -> str:
    return f"The tool failed, and had no effect. {failure}"


class DurableTools:
    def __init__(self, agent: str, calls: AgentCalls, tool_calls: ToolCalls) -> None:
        self._agent, self._calls, self._tool_calls = agent, calls, tool_calls

    def wrap(self, tool: Tool) -> Tool:
        if isinstance(tool, FunctionTool):
            wrapped = copy.copy(tool)
            wrapped.on_invoke_tool, wrapped.needs_approval = partial(self._call, tool), False
            if _kind_of(tool) != "inline":
                wrapped.timeout_seconds = None  # it applies within the step
            elif tool.timeout_seconds and tool.needs_approval:
                raise UserError(f"The timeout of the tool {tool.name} would run while it waits for its approval.")
            return wrapped
        if isinstance(tool, CustomTool):
            custom = copy.copy(tool)
            custom.on_invoke_tool, custom.needs_approval = partial(self._call_custom, tool), False
            return custom
        if isinstance(tool, HostedMCPTool):
            hosted = copy.copy(tool)
            hosted.on_approval_request = tool.on_approval_request or self._decide
            return hosted
        if isinstance(tool, ComputerTool | LocalShellTool | ApplyPatchTool) or (
            isinstance(tool, ShellTool) and tool.executor
        ):
            raise UserError(
                f"The calls of a {type(tool).__name__} cannot be recorded, so each replay would make them again. "
                "Give the agent a function tool that does its work."
            )
        return tool

    async def _call(self, tool: FunctionTool, context: ToolContext[Any], text: str) -> Any:
        kind, function = _kind_of(tool), _function_of(tool)
        schema = _schema_of(function)
        try:
            sent = pydantic_core.from_json(text.strip() or "{}", allow_inf_nan=False)
            if not isinstance(sent, dict):
                raise ValueError("The arguments must be a JSON object.")
            validated = _validated(schema, sent) if tool.needs_approval or kind == "inline" else sent
        except ValueError as error:
            return f"The arguments are not valid, so the tool was not called. {_problems(error)}"
        if kind == "inline":
            await self._tool_calls.wait_for_changes()
        if await _asks(tool.needs_approval, context, sent, validated):
            shown = arguments.to_approve(validated, sent, schema.params_json_schema if schema else {})
            approved = None  # another tool may change the context while a person decides
            while approved != (supplied := arguments.shown(declarations.supplied_inputs(function, context.context))):
                if refusal := await self._refusal(tool.qualified_name, shown | supplied):
                    return refusal
                approved = supplied
        if kind == "inline":
            return await tool.on_invoke_tool(context, text)

        def values() -> dict[str, Any]:
            with suppress(ValueError):
                return arguments.to_approve(_validated(schema, sent), sent, schema.params_json_schema if schema else {})
            return sent

        made = ToolCall(
            name=tool.qualified_name,
            arguments=sent,
            values=values,
            call=lambda shared: _storable(partial(_invoke, tool, sharing(context, shared), text)),
            function=function,
            is_repeatable=kind == "repeatable",
            sees_shared=schema.takes_context if schema else tool._mcp_server_ref is None,
        )
        return await self._tool_calls.call(made)

    async def _call_custom(self, tool: CustomTool, context: ToolContext[Any], text: str) -> Any:
        sent = {"input": text}
        if await _asks(tool.needs_approval, context, text) and (refusal := await self._refusal(tool.name, sent)):
            return refusal
        is_repeatable = declarations.kind_of(tool, tool.on_invoke_tool) == "repeatable"

        def call(shared: object) -> Awaitable[object]:
            return _storable(partial(tool.on_invoke_tool, sharing(context, shared), text))

        made = ToolCall(name=tool.name, arguments=sent, call=call, is_repeatable=is_repeatable, sees_shared=True)
        return await self._tool_calls.call(made)

    async def _decide(self, request: Any) -> Any:
        """The provider asks before it calls a tool of a hosted MCP server."""
        asked = request.data
        sent = pydantic_core.from_json(asked.arguments or "{}")
        refusal = await self._refusal(f"{asked.server_label}.{asked.name}", sent)
        return {"approve": False, "reason": refusal} if refusal else {"approve": True}

    def _refusal(self, tool: str, shown: dict[str, Any]) -> Awaitable[str | None]:
        return self._calls.refusal(question(self._agent, tool), tool, shown)


def sharing(context: C, shared: object) -> C:
    (own := copy.copy(context)).context = shared
    return own


async def _storable(call: Callable[[], Any]) -> object:
    result = await _awaited(call())
    try:
        codecs.ANY.encode(result.result if isinstance(result, Doubtful) else result, "", payloads.UNLIMITED)
    except PayloadError:
        return str(result)  # which is what the model would have got
    return result


async def _invoke(tool: FunctionTool, context: ToolContext[Any], text: str) -> object:
    """As the SDK does, but a message that stands for an exception or a timeout is told from a result."""
    raising = sdk.set_function_tool_failure_error_function(copy.copy(tool), None)
    raising.timeout_behavior = "raise_exception"
    are_errors: list[bool] = []
    MCP_ERRORS.set(are_errors)
    try:
        result = await sdk.invoke_function_tool(function_tool=raising, context=context, arguments=text)
        return Doubtful(result, "its MCP server reported an error") if any(are_errors) else result
    except Exception as error:
        if any(isinstance(each, Flake | UsageError) for each in errors.causes(error)):
            raise
        if not isinstance(error, ToolTimeoutError):
            told = await sdk.maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
        elif tool.timeout_behavior == "error_as_result":
            told = (
                await _awaited(tool.timeout_error_function(context, error))
                if tool.timeout_error_function
                else str(error)
            )
        else:
            raise
        if told is None:
            raise
        log.warning("The tool %s raised %s, and the model is told so.", tool.name, type(error).__name__)
        log.debug("Its error:", exc_info=error)
        had_no_effect = isinstance(error, Fail | ModelBehaviorError)
        return told if had_no_effect else Doubtful(told, type(error).__name__)


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def _asks(setting: Any, context: ToolContext[Any], sent: Any, validated: Any = None) -> bool:
    """A rule is also shown the values that the tool would get, since validation may make "9900" a number."""
    if not callable(setting):
        return bool(setting)
    actual = sent if validated is None else arguments.shown(validated, sent)
    versions = [sent] if actual == sent else [sent, actual]
    try:
        return any([await _awaited(setting(context, each, context.tool_call_id)) for each in versions])
    except (TypeError, KeyError):  # it cannot judge these arguments, so a person must
        return True


def _function_of(tool: FunctionTool) -> object:
    return getattr(tool, "__wrapped__", None)


def _kind_of(tool: FunctionTool) -> Kind:
    """An agent that is used as a tool is recorded call by call."""
    if tool._is_agent_tool:
        return "inline"
    hints = tool.mcp_annotations
    return "repeatable" if hints and hints.read_only_hint else declarations.kind_of(tool, _function_of(tool))


def _schema_of(function: Any) -> FuncSchema | None:
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    if (key := getattr(function, "__func__", function)) not in _SCHEMAS:
        try:
            _SCHEMAS[key] = function_schema(function, strict_json_schema=False)
        except UserError:
            _SCHEMAS[key] = None
    return _SCHEMAS[key]


def _validated(schema: FuncSchema | None, sent: dict[str, Any]) -> dict[str, Any]:
    """So that nobody is asked to approve a call that cannot be made."""
    return dict(schema.params_pydantic_model.model_validate_json(pydantic_core.to_json(sent))) if schema else sent


def _problems(error: ValueError) -> str:
    if not isinstance(error, pydantic.ValidationError):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
