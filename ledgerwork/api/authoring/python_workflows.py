"""A workflow written in Python: its function runs once, and what it builds is compiled to a `Graph`."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Unpack

from msgspec.structs import replace

from ledgerwork.api.authoring.flow import Flow
from ledgerwork.api.authoring.options import check_options
from ledgerwork.api.authoring.references import Lazy, compile_value
from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.authoring.type_checks import Mistake
from ledgerwork.api.authoring.workflows import CodeOptions, CodeWorkflow, Workflow
from ledgerwork.api.codecs import Codec
from ledgerwork.core.errors import InvalidValue, UsageError, suggest
from ledgerwork.core.graphs.expressions import INPUT_NODE, Ref
from ledgerwork.core.graphs.model import DEFAULT_MAX_BACKWARD, Graph
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.graphs.validator import InvalidWorkflow, validate
from ledgerwork.core.names import LONGEST_NAME
from ledgerwork.core.size_limits import Limits, positive_int


class WorkflowOptions(CodeOptions, total=False):
    max_backward: int


class PythonWorkflow(CodeWorkflow):
    def __init__(
        self,
        fn: Callable[[Flow], object],
        limits: Limits,
        others: Mapping[str, Workflow],
        **options: Unpack[WorkflowOptions],
    ) -> None:
        check_options(options, WorkflowOptions)
        if not inspect.isfunction(fn) or inspect.iscoroutinefunction(fn):
            what = f"A workflow is a plain `def` that builds a graph with its flow, and {fn!r} is not."
            raise InvalidValue(f"{what} For ordinary code, use @app.durable.")
        super().__init__(fn, limits, others, options)
        self._max_backward = positive_int(options.get("max_backward", DEFAULT_MAX_BACKWARD), "max_backward")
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
        if isinstance(wanted, str) and wanted not in self.others and wanted != self.name:
            raise NameError(f"This app has no workflow {wanted!r}.{suggest(wanted, self.others)}")
        found = self.others.get(wanted, self) if isinstance(wanted, str) else wanted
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
        graph = self._with_options(
            Graph(name=self.name, nodes=tuple(nodes), output=output(), max_backward=self._max_backward)
        )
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
        for name in sorted(self.signals.keys() - graph.waits_for.keys()):
            raise self._invalid(f"signals= has {name!r}, which it never waits for.{suggest(name, graph.waits_for)}")
        try:
            return self._with_signals(self._typed(graph, self.steps, final=final))
        except Mistake as mistake:
            line = next((draft.line for draft in flow._all if draft.name == mistake.node), None)
            raise self._invalid(str(mistake), line) from mistake.__cause__

    @cached_property
    def _schema(self) -> dict[str, Any] | None:
        return self._schema_of(self._input) if self._input else None


def _input_step(workflow: str, codec: Codec) -> Step[..., Any]:
    def accept(input: Any) -> Any:
        return input

    accept.__annotations__ = {"input": codec.annotation, "return": codec.annotation}
    return Step(accept, name=f"{INPUT_NODE} {workflow}"[:LONGEST_NAME])
