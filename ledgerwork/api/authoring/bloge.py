"""A workflow written in a `.bloge` file, bound to the steps, workflows and functions of an app."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from ledgerwork.api.authoring.functions import ExpressionFunction
from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.authoring.type_checks import Mistake
from ledgerwork.api.authoring.workflows import Workflow
from ledgerwork.core.errors import InvalidValue, NotFound, suggest
from ledgerwork.core.formats.bloge.compiler import SUFFIX, Compiled, compile_file
from ledgerwork.core.formats.bloge.function_calls import PASSING_STEP
from ledgerwork.core.formats.bloge.host import Host, Operator
from ledgerwork.core.formats.bloge.source import MOST_BYTES
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import StepNode
from ledgerwork.core.graphs.validator import InvalidWorkflow
from ledgerwork.core.size_limits import Limits


def _pass(value: Any) -> Any:
    return value


_PASSING: Step[..., Any] = Step(_pass, name=PASSING_STEP)


class File:
    """A file and its imports. Each is read once, so compiling it again cannot meet another version."""

    def __init__(self, path: str | Path, limits: Limits) -> None:
        self._name, self._limits, self._read = str(path), limits, cache(_read_import)
        self._data = read_file(self._name, MOST_BYTES, (SUFFIX,))

    def compile(self, host: Host | None = None) -> Compiled:
        return compile_file(self._name, self._data, self._read, self._limits, host)


def read_file(path: str, most: int, suffixes: Collection[str]) -> bytes:
    try:
        return read_past(Path(path), most)
    except FileNotFoundError:
        beside = (str(other) for suffix in suffixes for other in Path(path).parent.glob(f"*{suffix}"))
        raise NotFound(f"There is no file {path}.{suggest(path, beside)}") from None
    except OSError as error:
        raise InvalidValue(f"{path} cannot be read: {error.strerror}.") from None


def read_past(path: Path, most: int) -> bytes:
    """Enough of the file to tell whether it is over the limit."""
    with path.open("rb") as file:
        return file.read(most + 1)


def _read_import(importer: str, relative: str) -> tuple[str, bytes]:
    path = Path(importer).parent / relative
    data = read_past(path, MOST_BYTES)
    return str(path.resolve()), data


class ReadyWorkflow(Workflow):
    """A workflow that no function builds. This class is for the graphs that exist only as parts of a file's."""

    def __init__(self, graph: Graph) -> None:
        self.name, self._graph, self._building = graph.name, graph, False

    def check(self) -> None:
        """It was checked when it was compiled."""

    def _checked(self, graph: Graph, steps: Collection[Step[..., Any]]) -> Graph:
        try:
            return self._typed(graph, steps, final=True)
        except Mistake as mistake:
            where = "" if mistake.node is None else f", node {mistake.node!r}"
            raise InvalidWorkflow(f"Workflow {self.name!r}{where}: {mistake}") from None

    @cached_property
    def _schema(self) -> dict[str, Any] | None:
        return self._graph.input_schema and self._graph.input_schema | {"additionalProperties": True}

    @cached_property
    def graph(self) -> Graph:
        return self._graph

    @property
    def steps(self) -> list[Step[..., Any]]:
        policies = (node.policy for node in self._graph.by_name.values() if isinstance(node, StepNode))
        return [_PASSING] if any(policy.step == PASSING_STEP for policy in policies) else []

    @property
    def called(self) -> list[Workflow]:
        return []


class FileWorkflow(ReadyWorkflow):
    """Compiled at once, for its mistakes, and again on first use, for the reconcilers declared since."""

    def __init__(
        self,
        file: File,
        steps: Collection[Step[..., Any]],
        workflows: Mapping[str, Workflow],
        functions: Mapping[str, ExpressionFunction],
    ) -> None:
        self._file, self._workflows = file, dict(workflows)
        self._steps = {step.name: step for step in steps}
        self._functions = {name: function.check for name, function in functions.items()}
        self._subgraphs: dict[str, Workflow] = {}
        super().__init__(self._bind(self._note_subgraph).graph)

    def _note_subgraph(self, name: str) -> Graph:
        """Its own graph is not asked for yet: that would fix it before its module has declared everything."""
        self._subgraphs[name] = self._workflows[name]
        return Graph(name=name, nodes=())

    def _bind(self, subgraph: Callable[[str], Graph]) -> Compiled:
        operators = {name: Operator(step.full_policy, step.function.check_inputs) for name, step in self._steps.items()}
        workflows = {name: partial(subgraph, name) for name in self._workflows}
        return self._file.compile(Host(operators, workflows, self._functions))

    @cached_property
    def _final(self) -> Compiled:
        if self._building:
            raise InvalidWorkflow(f"{self.name!r} would call itself through a subgraph, and a graph is finite.")
        for step in self._steps.values():
            step.check()
        self._building = True
        try:
            return self._bind(lambda name: self._workflows[name].graph)
        finally:
            self._building = False

    @cached_property
    def graph(self) -> Graph:
        return self._checked(self._final.graph, self._steps.values())

    @cached_property
    def called(self) -> list[Workflow]:
        subgraphs = {workflow.graph.digest: workflow for workflow in self._subgraphs.values()}
        return [
            *subgraphs.values(),
            *(ReadyWorkflow(graph) for graph in self._final.called if graph.digest not in subgraphs),
        ]
