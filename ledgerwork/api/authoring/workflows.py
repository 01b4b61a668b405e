"""A workflow written in Python: its function runs once, and what it builds is compiled to a `Graph`."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, TypedDict, Unpack, get_args

import pydantic
from msgspec.structs import replace

from ledgerwork.api.authoring.flow import Flow
from ledgerwork.api.authoring.limits import Limit, compile_limit
from ledgerwork.api.authoring.references import Later, compile_value
from ledgerwork.api.authoring.steps import Step, check_choice, check_options
from ledgerwork.api.authoring.type_checks import Child, Mistake, TypeCheck
from ledgerwork.api.codecs import Codec
from ledgerwork.api.codecs.shapes import ANY
from ledgerwork.api.context import to_millionths
from ledgerwork.core.durations import Duration, to_ms
from ledgerwork.core.errors import InvalidValue, UsageError, suggest
from ledgerwork.core.graphs import secrets
from ledgerwork.core.graphs.expressions import INPUT_NODE, Ref
from ledgerwork.core.graphs.model import DEFAULT_MAX_BACKWARD, Allowance, Graph, OnDeadEnd
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.graphs.validator import InvalidWorkflow, Problem, validate
from ledgerwork.core.names import LONGEST_NAME, check_name
from ledgerwork.core.size_limits import Limits, positive_int


@dataclass(frozen=True)
class Budget:
    """What one run may use: attempts of its steps, cost (as `ctx.spend` counts it) and time.

    Past any of them the run is at a dead end, with the reason `budget`. `retry` grants the budget anew.
    """

    attempts: int | None = None
    cost: float | Decimal | None = None
    time: Duration | None = None

    def __post_init__(self) -> None:
        self.compile()

    def compile(self) -> Allowance:
        return Allowance(
            attempts=None if self.attempts is None else positive_int(self.attempts, "attempts"),
            cost=None if self.cost is None else to_millionths(self.cost),
            time_ms=None if self.time is None else to_ms(self.time, "time"),
        )


class WorkflowOptions(TypedDict, total=False):
    name: str | None
    input: Any
    on_dead_end: OnDeadEnd
    budget: Budget | None
    limit: Limit | None
    max_backward: int


class Workflow:
    """Pass it to `client.start` in place of its name to start exactly this version."""

    _input: Codec | None = None
    _child = Child()

    def __init__(
        self,
        fn: Callable[[Flow], object],
        limits: Limits,
        others: Mapping[str, Workflow],
        **options: Unpack[WorkflowOptions],
    ) -> None:
        check_options(options, WorkflowOptions)
        if not inspect.isfunction(fn) or inspect.iscoroutinefunction(fn):
            raise InvalidValue(f"A workflow is a plain `def` that builds a graph with its flow, and {fn!r} is not.")
        name, model, budget = options.get("name"), options.get("input"), options.get("budget")
        if budget is not None and not isinstance(budget, Budget):
            raise InvalidValue(f"budget={budget!r} must be a Budget, such as Budget(attempts=50, cost=5, time='1h').")
        self._on_dead_end = options.get("on_dead_end", "compensate")
        check_choice("on_dead_end", self._on_dead_end, get_args(OnDeadEnd))
        self.name = check_name(fn.__name__ if name is None else name, "A workflow's name")
        self._fn, self._limits, self._others = fn, limits, others
        self._max_backward = positive_int(options.get("max_backward", DEFAULT_MAX_BACKWARD), "max_backward")
        self._budget = budget.compile() if budget else None
        self._limit = compile_limit(options.get("limit"))
        self._input = None if model is None else Codec(model)
        self._input_step = None if self._input is None else _input_step(self.name, self._input)
        self._built: tuple[Flow, Later] | None = None
        self._building = False

    def __repr__(self) -> str:
        return f"<workflow {self.name}>"

    def check(self) -> None:
        """Report mistakes now, unless the function uses names that its module has yet to define."""
        try:
            self._compile(final=False)
        except InvalidWorkflow as error:
            if not isinstance(error.__cause__, NameError):
                raise

    def check_inputs(self, given: Collection[str]) -> str | None:
        """What is wrong with calling it with an input that has these fields, as far as its model tells."""
        schema = self._schema or {}
        if "properties" in schema and not schema.get("additionalProperties"):
            for name in given:
                if name not in schema["properties"]:
                    return f"The input of {self.name} has no field {name!r}.{suggest(name, schema['properties'])}"
        missing = [name for name in schema.get("required", ()) if name not in given]
        return f"{self.name} needs {', '.join(f'{name}=' for name in missing)}." if missing else None

    @cached_property
    def graph(self) -> Graph:
        """Compiled on first use, so that it includes reconcilers and compensators declared after the workflow."""
        for step in self.steps:
            step.check()
        return self._compile(final=True)

    @property
    def steps(self) -> list[Step[..., Any]]:
        return [*self._build()[0]._steps, *filter(None, [self._input_step])]

    @property
    def called(self) -> list[Workflow]:
        return self._build()[0]._called

    @property
    def family(self) -> list[Workflow]:
        """Itself, and every workflow that it calls, however far down."""
        found: dict[Workflow, None] = {self: None}
        frontier: list[Workflow] = [self]
        while frontier:
            fresh = [child for child in dict.fromkeys(frontier.pop().called) if child not in found]
            found |= dict.fromkeys(fresh)
            frontier += fresh
        return list(found)

    def _find(self, wanted: object) -> Workflow:
        if isinstance(wanted, str) and wanted not in self._others and wanted != self.name:
            raise NameError(f"This app has no workflow {wanted!r}.{suggest(wanted, self._others)}")
        found = self._others.get(wanted, self) if isinstance(wanted, str) else wanted
        if not isinstance(found, Workflow):
            raise InvalidWorkflow(f"Expected a workflow, or the name of one, and {wanted!r} is neither.")
        if found._building:
            raise InvalidWorkflow(f"{found.name!r} would call itself, and a graph is finite. Use flow.loop.")
        try:
            found.steps  # noqa: B018  (builds it now, so that a circle of calls is found here)
        except InvalidWorkflow as error:
            raise error.__cause__ if isinstance(error.__cause__, NameError) else error from None
        return found

    def _build(self) -> tuple[Flow, Later]:
        if self._built is None:
            flow = Flow(self._limits, self._find, self._fn.__code__.co_filename, typed=bool(self._input))
            self._building = True
            try:
                self._built = flow, compile_value(self._fn(flow), "result", self._limits)
            except (UsageError, NameError) as error:
                frames = traceback.extract_tb(error.__traceback__)
                lines = [frame.lineno for frame in frames if frame.filename == self._fn.__code__.co_filename]
                located = self._invalid(str(error), lines[-1] if lines else None, getattr(error, "problems", []))
                raise located from (error if isinstance(error, NameError) else None)
            finally:
                self._building = False
        return self._built

    def _compile(self, *, final: bool) -> Graph:
        flow, output = self._build()
        nodes = flow._nodes(final=final)
        graph = Graph(
            name=self.name,
            nodes=tuple(nodes),
            output=output(),
            on_dead_end=self._on_dead_end,
            max_backward=self._max_backward,
            budget=self._budget,
        )
        if self._limit:
            graph = replace(graph, limit=self._limit)
            fields = (self._schema or {}).get("properties")
            if fields and self._limit.per and (key := self._limit.per[0]) not in fields:
                raise self._invalid(f"Its limit is per {key!r}, which its input lacks.{suggest(key, fields)}", None, [])
        if self._limits != Limits():
            graph = replace(graph, limits=self._limits)
        if self._input_step:
            # The model is the user's code, so it runs as a step, and what it makes of the input is on record.
            policy = self._input_step.policy
            queues = (step.policy.queue for step in flow._steps if not step.policy.remote)
            policy = replace(policy, queue=next(queues, policy.queue))
            entries = set(graph.entries[None])
            nodes = [replace(node, after=(INPUT_NODE,)) if node.name in entries else node for node in nodes]
            first = StepNode(name=INPUT_NODE, policy=policy, inputs={"input": Ref()})
            graph = replace(graph, nodes=(first, *nodes), input_schema=self._schema)
        if problems := validate(graph, self._limits):
            raise self._invalid(" ".join(problem.detail for problem in problems), None, problems)
        try:
            return self._typed(graph, self.steps, final=final)
        except Mistake as mistake:
            line = next((draft.line for draft in flow._all if draft.name == mistake.node), None)
            raise self._invalid(str(mistake), line, []) from mistake.__cause__

    def _typed(self, graph: Graph, steps: Collection[Step[..., Any]], *, final: bool) -> Graph:
        """Raises `Mistake`."""
        check = TypeCheck(graph, steps, {child.name: child._as_child(final=final) for child in self.called})
        graph = check.typed_graph()
        takes = self._input.shape if self._input else ANY
        self._child = Child(takes, check.inference.of(graph.output), graph.secrets.get(secrets.INPUT, ()))
        return graph

    def _as_child(self, *, final: bool) -> Child:
        if final:
            self.graph  # noqa: B018  (compiling it tells)
        return self._child

    @cached_property
    def _schema(self) -> dict[str, Any] | None:
        try:
            return self._input.shape.json_schema if self._input else None
        except pydantic.PydanticUserError as error:
            message = f"input= must be a pydantic model or a type that JSON can fill. {error.message}"
            raise self._invalid(message, None, []) from None

    def _invalid(self, message: str, line: int | None, problems: list[Problem]) -> InvalidWorkflow:
        code = self._fn.__code__
        place = f"{code.co_filename}:{line or code.co_firstlineno}"
        return InvalidWorkflow(f"{place}: workflow {self.name!r}: {message}", problems)


def _input_step(workflow: str, codec: Codec) -> Step[..., Any]:
    def accept(input: Any) -> Any:
        return input

    accept.__annotations__ = {"input": codec.annotation, "return": codec.annotation}
    return Step(accept, name=f"{INPUT_NODE} {workflow}"[:LONGEST_NAME])
