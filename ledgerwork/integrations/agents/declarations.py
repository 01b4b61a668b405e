"""What a tool can say about itself, and how an app step is made into a tool's function."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, TypeVar

from ledgerwork.api import codecs, plain_calls
from ledgerwork.api.authoring.functions import CONTEXT
from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.context import RUNNING, Context, Fail
from ledgerwork.core import payloads, typed
from ledgerwork.core.errors import InvalidValue, UsageError, suggest

F = TypeVar("F")
Kind = Literal["once", "repeatable", "inline"]
Supplied = Mapping[str, Callable[[Any], object]]

_KIND, _SUPPLIED = "_ledgerwork_kind", "_ledgerwork_supplied"
_RUN_CONTEXT = "run_context_"  # no step is likely to have an input of this name


def repeatable(tool: F) -> F:
    """Declare that a tool is safe to repeat, so that it is simply called again after a crash."""
    return _declared(tool, "repeatable")


def inline(tool: F) -> F:
    """Declare that an async tool is part of the durable function: it is replayed, and may call steps and agents."""
    if callable(tool) and not plain_calls.is_async(tool):
        raise InvalidValue(f"An inline tool must be an `async def`, and {plain_calls.name_of(tool)} is not.")
    return _declared(tool, "inline")


def _declared(tool: F, kind: Kind) -> F:
    function = getattr(tool, "function", tool)  # Pydantic AI's `Tool` is not at hand when its function is called
    if isinstance(tool, Step) or inspect.ismethod(function) or not hasattr(function, "__dict__"):
        raise InvalidValue(f"@{kind} goes on the definition of a tool's function or method, and not on {tool!r}.")
    setattr(function, _KIND, kind)
    return tool


def kind_of(*parts: object) -> Kind:
    """`parts` are a tool and its function, since a declaration may stand above or below the framework's decorator."""
    for part in parts:
        if isinstance(part, Step):
            raise UsageError(f"{part.name} is an app step. Give the agent step_tool({part.name}) as its tool.")
        if kind := getattr(part, _KIND, None):
            return kind  # type: ignore[no-any-return]
    return "once"


def current_context() -> Context:
    """The durable function's `ctx`, in an inline tool, a hook or a guardrail. In any other tool, its own step's."""
    if (context := RUNNING.get()) is None:
        raise UsageError("No durable function is running here. Run the agent in a function that has @app.durable.")
    return context


def function_context() -> Context | None:
    """The durable function's `ctx`, if this is one of the function's own lines."""
    context = RUNNING.get()
    return context if context and context.durable else None


def supplied_inputs(function: object, deps: object) -> dict[str, object]:
    """The inputs that a step's tool takes from the agent's deps, and not from the model."""
    return {name: supply(deps) for name, supply in getattr(function, _SUPPLIED, {}).items()}


def function_for(
    step: Step[..., Any],
    supplied: Supplied,
    context_type: type,
    deps_of: Callable[[Any], object],
    on_fail: Callable[[str], object],
) -> Callable[..., Awaitable[object]]:
    """A function with the step's name, parameters and docstring, from which a framework can make a tool."""
    if not isinstance(step, Step):
        raise InvalidValue(f"step_tool takes a step that is declared with @app.step, and {step!r} is not one.")
    function = step.function
    for name, supply in supplied.items():
        if name not in function.parameters:
            raise InvalidValue(f"{step.name} has no parameter {name!r}.{suggest(name, function.parameters)}")
        if not callable(supply):
            raise InvalidValue(f"inputs[{name!r}] must be a function that takes the agent's deps, not {supply!r}.")

    async def call(run_context: object, /, **inputs: object) -> object:
        if (context := function_context()) is None:
            raise UsageError(
                f"The tool {step.name} is an app step, so its agent must run in a durable function. "
                "If another agent's tool runs this agent, declare that tool @inline."
            )
        try:
            result = await context.step(step, **inputs, **supplied_inputs(call, deps_of(run_context)))
        except Fail as failure:
            return on_fail(str(failure))
        return typed.shown(payloads.load(codecs.ANY.encode(result, "the result", context.limits)))

    own = inspect.signature(function.fn).parameters
    hints = {name: function.codec(name).annotation for name in function.parameters if name not in (*supplied, CONTEXT)}
    first = inspect.Parameter(_RUN_CONTEXT, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=context_type)
    rest = (own[name].replace(kind=inspect.Parameter.KEYWORD_ONLY, annotation=hint) for name, hint in hints.items())
    call.__name__ = call.__qualname__ = step.name
    call.__doc__, call.__annotations__ = function.fn.__doc__, {_RUN_CONTEXT: context_type, **hints}
    vars(call).update({"__signature__": inspect.Signature([first, *rest]), _SUPPLIED: dict(supplied)})
    return inline(call)
