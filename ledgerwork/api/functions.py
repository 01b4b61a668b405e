"""A user's function, with its parameters bound by name and validated from their annotations."""

import inspect
import sys
import typing
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from ledgerwork.api.codecs import ANY, Codec, codec_of
from ledgerwork.api.context import Context
from ledgerwork.core.errors import InvalidValue, PayloadError, suggest

CONTEXT = "ctx"
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class _Default(NamedTuple):
    """A value that is Python's own already, and needs no restoring."""

    value: Any


class Function:
    def __init__(self, fn: Callable[..., Any], name: str | None = None) -> None:
        if not callable(fn):
            raise InvalidValue(f"Expected a function, not {fn!r}. Options go by keyword, as in @app.step(name=...).")
        self.fn = fn
        self.name: str = getattr(fn, "__name__", type(fn).__name__) if name is None else name
        self.is_async = inspect.iscoroutinefunction(fn)
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise InvalidValue(f"{self.name} is a generator. A step returns its result.")
        self._signature = inspect.signature(fn)
        parameters = self._signature.parameters.values()
        if any(p.kind is p.POSITIONAL_ONLY for p in parameters):
            raise InvalidValue(f"{self.name} has positional-only parameters, and inputs are bound by name.")
        self.wants_context = CONTEXT in self._signature.parameters
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.parameters = [p.name for p in parameters if p.kind not in _VARIADIC and p.name != CONTEXT]
        self.required = [
            name for name in self.parameters if self._signature.parameters[name].default is inspect.Parameter.empty
        ]
        self._scope = _declaring_scope()

    @cached_property
    def codecs(self) -> dict[str, Codec]:
        """Built on first use, so that an annotation may name a class further down its module."""
        return {name: self._codec(self._signature.parameters[name].annotation) for name in self.parameters}

    @cached_property
    def returns(self) -> Codec:
        try:
            return self._codec(self._signature.return_annotation)
        except PayloadError:
            return ANY  # plain data needs no annotation, and anything else is refused with its place

    def _codec(self, annotation: Any) -> Codec:
        if annotation is inspect.Parameter.empty:
            return ANY
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        module = getattr(inspect.unwrap(self.fn), "__globals__", {})
        try:
            return Codec(typing.get_type_hints(holder, module, self._scope, include_extras=True)["value"])
        except NameError as error:
            raise PayloadError(f"The annotations of {self.name} cannot be read at run time: {error}.") from None

    def defaults(self) -> dict[str, Any]:
        """Its defaults, which its reconciler and compensator also get for inputs that the workflow left out."""
        optional = (name for name in self.parameters if name not in self.required)
        return {name: _Default(self._signature.parameters[name].default) for name in optional}

    def check_inputs(self, given: Collection[str]) -> str | None:
        """What is wrong with calling it with inputs of these names, if anything."""
        for name in given:
            if name not in self.parameters and not (self.takes_any and name != CONTEXT):
                return f"{self.name} has no parameter {name!r}.{suggest(name, self.parameters)}"
        missing = [name for name in self.required if name not in given]
        return f"{self.name} needs {', '.join(f'{name}=' for name in missing)}." if missing else None

    def bind(self, context: Context | None, values: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments for a call, from those of the decoded values that it asks for."""
        codecs = self.codecs
        arguments = {
            name: value.value if type(value) is _Default else codecs.get(name, ANY).restore(value, name)
            for name, value in values.items()
            if self.takes_any or name in codecs
        }
        if len(arguments) < len(codecs) and (missing := [name for name in self.required if name not in arguments]):
            raise PayloadError(f"{self.name} needs {missing[0]!r}, which this run's workflow does not give it.")
        if self.wants_context:
            arguments[CONTEXT] = context
        return arguments


def result_codec(fn: Callable[..., Any]) -> Codec:
    """For any callable at all: its return annotation, if it has one that can be read."""
    try:
        return codec_of(typing.get_type_hints(fn, include_extras=True).get("return", Any))
    except (NameError, TypeError):
        return ANY


def _declaring_scope() -> dict[str, Any]:
    """The classes that are local to the function in which a step is declared, for its annotations."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ledgerwork.api."):
        frame = frame.f_back
    if frame.f_locals is frame.f_globals:
        return {}
    return {name: value for name, value in frame.f_locals.items() if isinstance(value, type)}
