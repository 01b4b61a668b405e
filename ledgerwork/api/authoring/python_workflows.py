"""A workflow written in Python: its function runs once, and what it builds is compiled to a `Graph`."""

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypedDict, Unpack, get_args

import pydantic
from msgspec.structs import replace

from ledgerwork.api.authoring.flow import Flow
from ledgerwork.api.authoring.limits import Limit, compile_limit
from ledgerwork.api.authoring.references import Lazy, compile_value
from ledgerwork.api.authoring.steps import Step, check_choice, check_options
from ledgerwork.api.authoring.type_checks import Mistake
from ledgerwork.api.authoring.workflows import Budget, Workflow, compile_budget
from ledgerwork.api.codecs import Codec
from ledgerwork.core.errors import InvalidValue, UsageError, suggest
from ledgerwork.core.graphs.expressions import INPUT_NODE, Ref
from ledgerwork.core.graphs.model import DEFAULT_MAX_BACKWARD, Graph, OnDeadEnd
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.graphs.validator import InvalidWorkflow, Problem, validate
from ledgerwork.core.names import LONGEST_NAME, check_name
from ledgerwork.core.size_limits import Limits, positive_int


class WorkflowOptions(TypedDict, total=False):
    name: str | None
    input: Any
    on_dead_end: OnDeadEnd
    budget: Budget | None
    limit: Limit | None
    max_backward: int


class PythonWorkflow(Workflow):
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
        name, model = options.get("name"), options.get("input")
        self._budget = compile_budget(options.get("budget"))
        self._on_dead_end = options.get("on_dead_end", "compensate")
        check_choice("on_dead_end", self._on_dead_end, get_args(OnDeadEnd))
        self.name = check_name(fn.__name__ if name is None else name, "A workflow's name")
        self._fn, self._limits, self._others = fn, limits, others
        self._max_backward = positive_int(options.get("max_backward", DEFAULT_MAX_BACKWARD), "max_backward")
        self._limit = compile_limit(options.get("limit"))
        self._input = None if model is None else Codec(model)
        self._input_step = None if self._input is None else _input_step(self.name, self._input)
        self._built: tuple[Flow, Lazy] | None = None

    def check(self) -> None:
        """Report mistakes now, unless the function uses names that its module has yet to define."""
        try:
            self._compile(final=False)
        except InvalidWorkflow as error:
            if not isinstance(error.__cause__, NameError):
                raise

    @cached_property
    def graph(self) -> Graph:
        for step in self.steps:
            step.check()
        return self._compile(final=True)

    @property
    def steps(self) -> list[Step[..., Any]]:
        return [*self._build()[0]._steps, *filter(None, [self._input_step])]

    @property
    def called(self) -> list[Workflow]:
        return self._build()[0]._called

    def _find(self, wanted: object) -> Workflow:
        if isinstance(wanted, str) and wanted not in self._others and wanted != self.name:
            raise NameError(f"This app has no workflow {wanted!r}.{suggest(wanted, self._others)}")
        found = self._others.get(wanted, self) if isinstance(wanted, str) else wanted
        if not isinstance(found, Workflow):
            raise InvalidWorkflow(f"Expected a workflow, or the name of one, and {wanted!r} is neither.")
        if found._building:
            raise InvalidWorkflow(f"{found.name!r} would call itself, and a graph is finite. Use flow.loop.")
        try:
            found.steps  # noqa: B018  (builds it now, so that a cycle of calls is found here)
        except InvalidWorkflow as error:
            raise error.__cause__ if isinstance(error.__cause__, NameError) else error from None
        return found

    def _build(self) -> tuple[Flow, Lazy]:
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
                raise self._invalid(f"Its limit is per {key!r}, which its input lacks.{suggest(key, fields)}")
        if self._limits != Limits():
            graph = replace(graph, limits=self._limits)
        if self._input_step:
            # The input model is user code, so it runs as the first step, and the validated input is recorded.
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
            raise self._invalid(str(mistake), line) from mistake.__cause__

    @cached_property
    def _schema(self) -> dict[str, Any] | None:
        try:
            return self._input.shape.json_schema if self._input else None
        except pydantic.PydanticUserError as error:
            message = f"input= must be a pydantic model or a type that JSON can fill. {error.message}"
            raise self._invalid(message) from None

    def _invalid(self, message: str, line: int | None = None, problems: Sequence[Problem] = ()) -> InvalidWorkflow:
        code = self._fn.__code__
        place = f"{code.co_filename}:{line or code.co_firstlineno}"
        return InvalidWorkflow(f"{place}: workflow {self.name!r}: {message}", problems)


def _input_step(workflow: str, codec: Codec) -> Step[..., Any]:
    def accept(input: Any) -> Any:
        return input

    accept.__annotations__ = {"input": codec.annotation, "return": codec.annotation}
    return Step(accept, name=f"{INPUT_NODE} {workflow}"[:LONGEST_NAME])
