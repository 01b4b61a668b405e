"""A workflow written as a plain function. Its graph has one node, and its calls become steps at run time."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping
from functools import cached_property
from typing import Any, Generic, Literal, NotRequired, Protocol, TypeVar, Unpack, overload

from msgspec.structs import replace
from typing_extensions import TypedDict

from ledgerwork.api.authoring.functions import UnreadableAnnotation
from ledgerwork.api.authoring.options import check_options
from ledgerwork.api.authoring.steps import P, Step
from ledgerwork.api.authoring.type_checks import Child
from ledgerwork.api.authoring.workflows import CodeOptions, CodeWorkflow, Workflow
from ledgerwork.api.codecs import Codec
from ledgerwork.core.errors import InvalidValue, PayloadError
from ledgerwork.core.graphs import secrets
from ledgerwork.core.graphs.expressions import Ref
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.graphs.policy import DEFAULT_QUEUE
from ledgerwork.core.size_limits import Limits

R = TypeVar("R", covariant=True)  # what the function returns, which for an async one is a coroutine
T = TypeVar("T", covariant=True)  # the result of its run


class DurableOptions(CodeOptions, total=False):
    version: str | int
    queue: str


class Returning(CodeWorkflow, Generic[T]):
    """A workflow whose runs have results of a known type."""


class FunctionStep(Step[..., Any]):
    """The one step of a durable function's graph, by which workers offer its code."""

    def __init__(self, workflow: "AnyDurable", fn: Callable[..., Any], version: str | int, queue: str) -> None:
        super().__init__(fn, name=workflow.name, version=version, queue=queue, max_flakes=0)
        self.policy, self.workflow = replace(self.policy, durable=True, calls_steps=True), workflow


class DurableFunction(Returning[T], Generic[P, R, T]):
    """Calling it calls the plain function, so one durable function can use another as a helper."""

    is_graph: Literal[False] = False  # type: ignore[assignment]

    def __init__(
        self, fn: Callable[P, R], limits: Limits, others: Mapping[str, Workflow], **options: Unpack[DurableOptions]
    ) -> None:
        check_options(options, DurableOptions)
        if isinstance(fn, Step) or not inspect.isroutine(fn):
            raise InvalidValue(f"@app.durable takes a function, and {fn!r} is not one. Options go by keyword.")
        super().__init__(fn, limits, others, options)
        self.step = FunctionStep(self, fn, options.get("version", 1), options.get("queue", DEFAULT_QUEUE))
        self.model = self._input  # given as input=, in place of the parameters' annotations
        functools.update_wrapper(self, fn, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._fn(*args, **kwargs)
        return result

    def check(self) -> None:
        """Its annotations may name classes further down its module, so they are read with its graph."""

    @property
    def steps(self) -> list[Step[..., Any]]:
        return [self.step]

    @property
    def called(self) -> list[Workflow]:
        return []

    @cached_property
    def graph(self) -> Graph:
        function = self.step.function
        try:
            function.check_annotations(function.parameters, returns=True)
            self._check_model()
        except PayloadError as error:
            raise self._invalid(str(error)) from None
        node = StepNode(name=self.name, policy=self.step.policy)
        graph = self._with_options(Graph(name=self.name, nodes=(node,), output=Ref(node=self.name), is_function=True))
        graph = self._with_signals(replace(graph, input_schema=self._schema))
        paths = self._as_child(final=False).secrets
        return replace(graph, secrets=graph.secrets | {secrets.INPUT: paths}) if paths else graph

    @property
    def takes_model(self) -> bool:
        """Whether its only parameter gets the whole of its `input=` model, since it is none of the model's fields."""
        names = self.step.function.parameters
        return self.model is not None and len(names) == 1 and names[0] not in self.model.shape.field_names

    def _check_model(self) -> None:
        fields = self.model.shape.field_names if self.model and not self.takes_model else None
        if fields and (missing := [name for name in self.step.function.required if name not in fields]):
            raise PayloadError(f"It needs {missing[0]!r}, which its input= model does not have.")

    @cached_property
    def _takes(self) -> Codec:
        function = self.step.function
        try:
            hints = {name: function.codec(name).shape.annotation for name in function.parameters}
        except UnreadableAnnotation as error:
            raise NameError(str(error)) from None  # a graph that calls it is built again later
        fields = {name: hint if name in function.required else NotRequired[hint] for name, hint in hints.items()}
        return self.model or Codec(TypedDict(self.name, fields))  # type: ignore[operator]

    @cached_property
    def _schema(self) -> dict[str, Any] | None:
        """An input that no parameter takes is refused, since it may be a misspelt one that has a default."""
        schema = self._schema_of(self._takes)
        return schema if self.model else schema | {"additionalProperties": self.step.function.takes_any}

    def _as_child(self, *, final: bool) -> Child:
        function = self.step.function
        own = ((name, *path) for name in function.parameters for path in function.codec(name).shape.secrets)
        return Child(self._takes.shape, function.returns.shape, (*dict.fromkeys([*self._takes.shape.secrets, *own]),))


AnyDurable = DurableFunction[..., Any, Any]
V = TypeVar("V")
# With `Any` in place of `object` and `None`, mypy would find the overloads that take one ambiguous.
AsyncDurable = DurableFunction[P, Coroutine[object, None, V], V]


class Declare(Protocol):
    """What `app.durable` returns when it is given only options."""

    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, V]], /) -> AsyncDurable[P, V]: ...
    @overload
    def __call__(self, fn: Callable[P, V], /) -> DurableFunction[P, V, V]: ...
