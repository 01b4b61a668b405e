"""Pydantic AI's tools: an app step as one, what one declares, and the stored form of its result."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NoReturn

from pydantic import TypeAdapter
from pydantic_ai import RunContext, Tool, ToolDefinition, ToolFailed
from pydantic_ai.durable_exec import JSON_CODEC, CallToolResult
from pydantic_ai.toolsets import ToolsetTool

from ledgerwork.api.authoring.steps import Step
from ledgerwork.integrations.agents import declarations
from ledgerwork.integrations.agents.declarations import Kind, Supplied

_PLAIN, _WHOLE = {"kind": "tool_return"}, "(answer)"


def step_tool(step: Step[..., Any], *, inputs: Supplied | None = None, **options: Any) -> Tool[Any]:
    """An app step as a tool. `inputs` gives some of its inputs from the agent's deps, and hides them from the model.

    The other options are those of `Tool`, such as `requires_approval=True`. A `Fail` is told to the model.
    """
    function = declarations.function_for(step, inputs or {}, RunContext, attrgetter("deps"), tell_model)
    return Tool(function, takes_ctx=True, **options)


def tell_model(failure: str) -> NoReturn:
    raise ToolFailed(failure)


def _schema_of(tool: ToolsetTool[Any] | None) -> object:
    while source := getattr(tool, "source_tool", None):
        tool = source
    return getattr(getattr(tool, "call_func", None), "__self__", None)


def function_of(tool: ToolsetTool[Any] | None) -> object:
    """The user's function behind a tool, however its toolset has been wrapped or its name changed."""
    return getattr(_schema_of(tool), "function", None)


def takes_context(tool: ToolsetTool[Any] | None) -> bool:
    """A dynamic toolset's tool is not at hand, so it may. An MCP server's has no function, and does not."""
    return tool is None or getattr(_schema_of(tool), "takes_ctx", hasattr(tool, "call_func"))


def kind_of(tool: ToolsetTool[Any] | None, definition: ToolDefinition | None) -> Kind:
    hints = (definition and definition.metadata and definition.metadata.get("annotations")) or {}
    is_read_only = isinstance(hints, Mapping) and hints.get("readOnlyHint", hints.get("read_only_hint")) is True
    return "repeatable" if is_read_only else declarations.kind_of(function_of(tool))


class Codec:
    """Pydantic AI's JSON codec would drop the aliases under which the model otherwise sees a result's fields."""

    _answers: TypeAdapter[Any] = TypeAdapter(CallToolResult)

    def dump(self, tp: Any, value: Any) -> Any:
        if tp is CallToolResult:
            return self._answers.dump_python(value, mode="json", by_alias=True)
        return JSON_CODEC.dump(tp, value)

    def load(self, tp: Any, payload: Any) -> Any:
        return JSON_CODEC.load(tp, payload)


def is_doubtful(answer: Any, tool: ToolsetTool[Any] | None) -> bool:
    """Whether the model is told of a failure that may have come after the effect.

    A function raises `ModelRetry` on purpose. Pydantic AI also raises it for a timeout, and for any error of MCP.
    """
    is_failure = answer["kind"] in ("model_retry", "tool_failed")
    return is_failure and (function_of(tool) is None or answer["message"].startswith("Timed out after"))


def shortened(answer: Any) -> Any:
    """An ordinary result is stored as it is. Anything else, such as a `ModelRetry`, is stored whole under a key."""
    rest = {key: value for key, value in answer.items() if key != "result" and value is not None}
    return answer["result"] if rest == _PLAIN and not _is_whole(answer["result"]) else {_WHOLE: answer}


def lengthened(stored: Any) -> Any:
    return stored[_WHOLE] if _is_whole(stored) else _PLAIN | {"result": stored}


def _is_whole(stored: object) -> bool:
    return type(stored) is dict and stored.keys() == {_WHOLE}
