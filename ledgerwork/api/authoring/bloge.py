"""A workflow written in a `.bloge` file, bound to the steps, workflows and functions of an app."""

from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from ledgerwork.api.authoring.files import CompiledWorkflow, FileWorkflow, read_capped, read_file
from ledgerwork.api.authoring.functions import ExpressionFunction
from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.authoring.workflows import Workflow
from ledgerwork.core.formats.bloge.compiler import SUFFIX, Compiled, compile_file
from ledgerwork.core.formats.bloge.host import Host, Operator
from ledgerwork.core.formats.bloge.source import MOST_BYTES
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.size_limits import Limits


class File:
    """A file and its imports. Each is read once, so that both compilations see the same text."""

    def __init__(self, path: str | Path, limits: Limits) -> None:
        self._name, self._limits, self._read = str(path), limits, cache(_read_import)
        self._data = read_file(self._name, MOST_BYTES, (SUFFIX,))

    def compile(self, host: Host | None = None) -> Compiled:
        return compile_file(self._name, self._data, self._read, self._limits, host)


def _read_import(importer: str, relative: str) -> tuple[str, bytes]:
    path = Path(importer).parent / relative
    data = read_capped(path, MOST_BYTES)
    return str(path.resolve()), data


class BlogeWorkflow(FileWorkflow):
    def __init__(
        self,
        file: File,
        steps: Collection[Step[..., Any]],
        workflows: Mapping[str, Workflow],
        functions: Mapping[str, ExpressionFunction],
    ) -> None:
        self._file, self._functions = file, {name: function.check for name, function in functions.items()}
        super().__init__(steps, workflows)

    def _compile(self, find: Callable[[str], Workflow | None]) -> list[Graph]:
        def subgraph(name: str) -> Graph:
            return found.graph if (found := find(name)) else Graph(name=name, nodes=())

        operators = {name: Operator(step.full_policy, step.function.check_inputs) for name, step in self._steps.items()}
        workflows = {name: partial(subgraph, name) for name in self._workflows}
        compiled = self._file.compile(Host(operators, workflows, self._functions))
        return [compiled.graph, *compiled.called]

    @cached_property
    def graph(self) -> Graph:
        return self._checked(self._graphs[0])

    @cached_property
    def called(self) -> list[Workflow]:
        subgraphs = {workflow.graph.digest: workflow for workflow in self._subgraphs.values()}
        own = (graph for graph in self._graphs[1:] if graph.digest not in subgraphs)
        return [*subgraphs.values(), *map(CompiledWorkflow, own)]
