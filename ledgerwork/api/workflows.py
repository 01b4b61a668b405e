"""A workflow written in Python: its function runs once, and what it builds is compiled to a `Graph`."""

import inspect
import traceback
from collections.abc import Callable
from functools import cached_property
from typing import Any, get_args

import pydantic
from msgspec.structs import replace

from ledgerwork.api.codecs import Codec
from ledgerwork.api.flow import Flow
from ledgerwork.api.references import Later, compile_value
from ledgerwork.api.steps import Step, check_choice
from ledgerwork.core.errors import InvalidValue, UsageError
from ledgerwork.core.graphs.expressions import INPUT_NODE, Ref
from ledgerwork.core.graphs.model import Graph, Node, OnDeadEnd
from ledgerwork.core.graphs.validator import InvalidWorkflow, Problem, validate
from ledgerwork.core.limits import Limits
from ledgerwork.core.names import LONGEST_NAME, check_name


class Workflow:
    """Pass it to `client.start` in place of its name to start exactly this version."""

    def __init__(
        self,
        fn: Callable[[Flow], object],
        name: str | None,
        input: Any,
        on_dead_end: OnDeadEnd,
        limits: Limits,
    ) -> None:
        if not inspect.isfunction(fn) or inspect.iscoroutinefunction(fn):
            raise InvalidValue(
                f"A workflow is a plain `def` that takes the flow and builds a graph, and {fn!r} is not."
            )
        check_choice("on_dead_end", on_dead_end, get_args(OnDeadEnd))
        self.name = check_name(fn.__name__ if name is None else name, "A workflow's name")
        self._fn, self._on_dead_end, self._limits = fn, on_dead_end, limits
        self._input = None if input is None else Codec(input)
        self.input_step = None if self._input is None else _input_step(self.name, self._input)
        self._built: tuple[Flow, Later] | None = None

    def __repr__(self) -> str:
        return f"<workflow {self.name}>"

    def check(self) -> None:
        """Report mistakes now, unless the function uses names that its module has yet to define."""
        try:
            self._compile()
        except InvalidWorkflow as error:
            if not isinstance(error.__cause__, NameError):
                raise

    @cached_property
    def graph(self) -> Graph:
        """Compiled on first use, so that it includes reconcilers and compensators declared after the workflow."""
        graph = self._compile()
        for step in self.steps:
            step.check()
        return graph

    @property
    def steps(self) -> list[Step[..., Any]]:
        return [*self._build()[0]._steps(), *filter(None, [self.input_step])]

    def _build(self) -> tuple[Flow, Later]:
        if self._built is None:
            fields = self._schema("serialization")
            closed = fields and "properties" in fields and not fields.get("additionalProperties")
            flow = Flow(
                self._limits,
                typed=bool(self._input),
                fields=fields["properties"] if fields and closed else None,
            )
            try:
                self._built = flow, compile_value(self._fn(flow), "result", self._limits)
            except (UsageError, NameError) as error:
                frames = [
                    f for f in traceback.extract_tb(error.__traceback__) if f.filename == self._fn.__code__.co_filename
                ]
                located = self._invalid(
                    str(error), frames[-1].lineno if frames else None, getattr(error, "problems", [])
                )
                raise located from (error if isinstance(error, NameError) else None)
        return self._built

    def _compile(self) -> Graph:
        flow, output = self._build()
        nodes = flow._nodes()
        graph = Graph(name=self.name, nodes=tuple(nodes), output=output(), on_dead_end=self._on_dead_end)
        if self.input_step:
            # The model is the user's code, so it runs as a step, and what it makes of the input is on record.
            policy = replace(self.input_step.policy, queue=nodes[0].policy.queue) if nodes else self.input_step.policy
            entries = set(graph.entries)
            nodes = [replace(node, after=(INPUT_NODE,)) if node.name in entries else node for node in nodes]
            first = Node(name=INPUT_NODE, policy=policy, inputs={"input": Ref()})
            graph = replace(graph, nodes=(first, *nodes), input_schema=self._schema("validation"))
        if problems := validate(graph, self._limits):
            raise self._invalid(" ".join(problem.detail for problem in problems), None, problems)
        return graph

    def _schema(self, mode: Any) -> dict[str, Any] | None:
        try:
            return self._input.adapter.json_schema(mode=mode) if self._input else None
        except pydantic.PydanticUserError as error:
            raise self._invalid(
                f"input= must be a pydantic model or a type that JSON can fill. {error.message}", None, []
            ) from None

    def _invalid(self, message: str, line: int | None, problems: list[Problem]) -> InvalidWorkflow:
        code = self._fn.__code__
        return InvalidWorkflow(
            f"{code.co_filename}:{line or code.co_firstlineno}: workflow {self.name!r}: {message}", problems
        )


def _input_step(workflow: str, codec: Codec) -> Step[..., Any]:
    def accept(input: Any) -> Any:
        return codec.adapter.dump_python(input, mode="json", by_alias=True)

    accept.__annotations__ = {"input": codec.annotation}
    return Step(accept, name=f"{INPUT_NODE} {workflow}"[:LONGEST_NAME])
