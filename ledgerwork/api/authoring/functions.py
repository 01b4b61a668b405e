"""Users' functions, with their arguments bound from stored values and validated against their annotations."""

import inspect
import sys
import typing
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from typing import Any, NamedTuple

from ledgerwork.api.codecs import ANY, Codec, codec_of, compatibility
from ledgerwork.api.codecs.classes import is_subclass
from ledgerwork.api.context import Context
from ledgerwork.api.plain_calls import called, is_async
from ledgerwork.core import payloads, typed
from ledgerwork.core.errors import InvalidValue, PayloadError, suggest
from ledgerwork.core.formats.bloge.values import FUNCTIONS
from ledgerwork.core.size_limits import Limits

CONTEXT = "ctx"
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class UnreadableAnnotation(PayloadError):
    """An annotation names something that is not defined, or not yet."""


class Ready(NamedTuple):
    """An argument that is already a Python value, and needs no decoding."""

    value: Any


class Function:
    def __init__(self, fn: Callable[..., Any], name: str | None = None, *, given: Collection[str] = ()) -> None:
        """`given` names the parameters besides `ctx` that we fill ourselves, if it has them."""
        if not callable(fn):
            raise InvalidValue(f"Expected a function, not {fn!r}. Options go by keyword, as in @app.step(name=...).")
        self.fn = fn
        self.name: str = getattr(fn, "__name__", type(fn).__name__) if name is None else name
        self.is_async = is_async(fn)
        if inspect.isgeneratorfunction(called(fn)) or inspect.isasyncgenfunction(called(fn)):
            raise InvalidValue(f"{self.name} is a generator. A step returns its result.")
        self._signature = inspect.signature(fn)
        parameters = self._signature.parameters.values()
        if any(p.kind is p.POSITIONAL_ONLY for p in parameters):
            raise InvalidValue(f"{self.name} has positional-only parameters, and inputs are bound by name.")
        self.wants_context = CONTEXT in self._signature.parameters
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.given = [each for each in given if each in self._signature.parameters]
        self.parameters = [p.name for p in parameters if p.kind not in _VARIADIC and p.name not in (CONTEXT, *given)]
        self.required = [p.name for p in parameters if p.name in self.parameters and p.default is p.empty]
        self.takes_json = False  # it hands its inputs to another program
        self._scope = _declaring_scope()
        self.codecs: dict[str, Codec] = {}
        self._returns: Codec | None = None

    def codec(self, name: str) -> Codec:
        """Built on first use, so that an annotation may name a class further down its module."""
        if name not in self.codecs:
            rest = (each for each in self._signature.parameters.values() if each.kind is each.VAR_KEYWORD)
            if not (parameter := self._signature.parameters[name] if name in self.parameters else next(rest, None)):
                return ANY
            codec = _codec(self.fn, parameter.annotation, self._scope, self.name)
            self.codecs[name] = ANY if typing.get_origin(codec.annotation) is typing.Unpack else codec
        return self.codecs[name]

    @property
    def returns(self) -> Codec:
        """A value says itself what it is, so an annotation that cannot be read, or not yet, is done without."""
        if self._returns is None:
            try:
                self._returns = _codec(self.fn, self._signature.return_annotation, self._scope, self.name)
            except UnreadableAnnotation:
                return ANY
        return self._returns

    @returns.setter
    def returns(self, codec: Codec) -> None:
        """`ANY` while the annotation cannot be read. That is safe, because a stored value records its own type."""
        self._returns = codec

    def check_annotations(self, given: Iterable[str], *, returns: bool = False) -> None:
        """Raises `PayloadError` if pydantic cannot use the annotation of one of these inputs."""
        places = {f"The parameter {name!r} of {self.name}": self.codec(name) for name in given}
        # A subclass of one of JSON's types is stored as that type.
        if returns and not all(is_subclass(each.cls, (*payloads.JSON_TYPES,)) for each in self.returns.shape.options):
            places[f"The result of {self.name}"] = self.returns
        for place, codec in places.items():
            if problem := codec.problem:
                raise PayloadError(f"{place} is annotated {compatibility.spell(codec.shape)}, {problem}")

    def defaults(self) -> dict[str, Any]:
        """Its defaults, which its reconciler and compensator also get for inputs that the workflow left out."""
        optional = (name for name in self.parameters if name not in self.required)
        return {name: Ready(self._signature.parameters[name].default) for name in optional}

    def check_inputs(self, given: Collection[str]) -> str | None:
        """Say what is wrong with calling it with inputs of these names, if anything."""
        for name in given:
            if name not in self.parameters and not (self.takes_any and name not in (CONTEXT, *self.given)):
                return f"{self.name} has no parameter {name!r}.{suggest(name, self.parameters)}"
        missing = [name for name in self.required if name not in given]
        return f"{self.name} needs {', '.join(f'{name}=' for name in missing)}." if missing else None

    def bind(self, context: Context | None, values: Mapping[str, Any]) -> dict[str, Any]:
        """Build the arguments for a call from the stored values that the function takes."""
        arguments = {}
        for name, value in values.items():
            if self.takes_any or name in self.parameters:
                arguments[name] = self._argument(name, value)
        for name in self.required:
            if name not in arguments:
                raise PayloadError(f"{self.name} needs {name!r}, which this run's workflow does not give it.")
        if self.wants_context:
            arguments[CONTEXT] = context
        return arguments

    def _argument(self, name: str, value: Any) -> Any:
        if type(value) is Ready:
            return value.value
        return typed.shown(value, reveal=True) if self.takes_json else self.codec(name).restore(value, name)


def result_codec(fn: Callable[..., Any]) -> Codec:
    """The codec of any callable's return annotation, or `ANY` if it has none that can be read."""
    try:
        inner = inspect.unwrap(inner) if hasattr(inner := called(fn), "__wrapped__") else inner
        hint = Any if isinstance(inner, type) else getattr(inner, "__annotations__", {}).get("return", Any)
        if hint is Any or (type(hint) is type and hint in payloads.JSON_TYPES):  # most need no evaluation
            return codec_of(hint)
        return codec_of(_awaited(typing.get_type_hints(inner, include_extras=True)["return"]))
    except (NameError, TypeError):
        return ANY


def _codec(fn: Callable[..., Any], annotation: Any, scope: dict[str, Any], name: str) -> Codec:
    if annotation is inspect.Parameter.empty:
        return ANY
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    inner = inspect.unwrap(called(inspect.unwrap(fn)))
    module = getattr(inner, "__globals__", None) or getattr(inspect.getmodule(inner), "__dict__", {})
    try:
        return Codec(_awaited(typing.get_type_hints(holder, module, scope, include_extras=True)["value"]))
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise UnreadableAnnotation(f"The annotations of {name} cannot be read at run time: {error}.") from None


def _awaited(annotation: Any) -> Any:
    arguments = typing.get_args(annotation)
    return arguments[-1] if arguments and typing.get_origin(annotation) in (Awaitable, Coroutine) else annotation


def _declaring_scope() -> dict[str, Any]:
    """The classes that are local to the function in which a step is declared, for its annotations."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ledgerwork.api."):
        frame = frame.f_back
    if frame.f_locals is frame.f_globals:
        return {}
    return {name: value for name, value in frame.f_locals.items() if isinstance(value, type)}


class ExpressionFunction:
    """A user's function for `.bloge` expressions. It takes stored values by position, and returns one."""

    def __init__(self, fn: Callable[..., Any], name: str | None, limits: Limits) -> None:
        self._function, self._limits = Function(fn, name), limits
        self._signature = inspect.signature(fn)
        self.name = self._function.name
        if not (isinstance(self.name, str) and self.name.isidentifier()) or self.name in FUNCTIONS:
            raise InvalidValue(f"{self.name!r} is built in, or is not a word. Give the function another name=.")
        if self._function.is_async or self._function.wants_context:
            raise InvalidValue(f"The function {self.name} must be a plain `def` without ctx. For more, use a step.")

    def check(self, arguments: int) -> str | None:
        try:
            self._signature.bind(*range(arguments))
        except TypeError as error:
            return f"{self.name} cannot be called with {arguments} arguments: {error}."
        return None

    def __call__(self, *arguments: Any) -> Any:
        function, bound = self._function, self._signature.bind(*arguments)
        for name, value in bound.arguments.items():
            bound.arguments[name] = function.codec(name).restore(value, f"{self.name}({name})")
        return payloads.load(function.returns.encode(function.fn(*bound.args), f"{self.name}()", self._limits))
