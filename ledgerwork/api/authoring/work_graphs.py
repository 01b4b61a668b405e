"""A workflow written as a work graph, in a JSON or YAML file or a shipped template, bound to an app's steps."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property, partial
from importlib import resources
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ledgerwork.api.authoring.files import CompiledWorkflow, FileWorkflow, read_capped, read_file
from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.authoring.workflows import Budget, Workflow, compile_budget
from ledgerwork.core.errors import InvalidValue, NotFound, suggest
from ledgerwork.core.formats.workgraph.bounds import Bounds
from ledgerwork.core.formats.workgraph.compiler import Compiled, Compiler, Host
from ledgerwork.core.formats.workgraph.documents import SUFFIXES
from ledgerwork.core.formats.workgraph.placeholders import Values
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.validator import InvalidWorkflow, spell_problems
from ledgerwork.core.names import check_name
from ledgerwork.core.size_limits import Limits

TEMPLATE = "template:"


@cache
def templates() -> dict[str, bytes]:
    files = resources.files("ledgerwork.core.formats.workgraph.templates").iterdir()
    return dict(sorted((f.name.removesuffix(".yaml"), f.read_bytes()) for f in files if f.name.endswith(".yaml")))


def is_work_graph(target: str) -> bool:
    return target.lower().endswith(SUFFIXES) or target.startswith(TEMPLATE)


class WorkFile:
    """A file and the files of its subgraphs. Each is read once, so that both compilations see the same text."""

    def __init__(self, target: str, limits: Limits, values: Values | None = None, *, strict: bool = True) -> None:
        values = {} if values is None else values
        if not isinstance(values, Mapping) or not all(type(each) in (str, int) for each in values.values()):
            raise InvalidValue(f"Give values as a mapping from placeholders to text or whole numbers, not {values!r}.")
        self._limits, self._values, self._strict = limits, dict(values), strict
        self._read = cache(self._read_subgraph)
        if target.lower().endswith(SUFFIXES):
            self.name, self._data = target, read_file(target, Bounds.of(limits).bytes, SUFFIXES)
        elif template := _template(target):
            self.name, self._data = template
        else:
            raise NotFound(
                f"{target!r} is not a .json, .yaml, .yml or .bloge file, and there is no template of that name."
                + suggest(target.removeprefix(TEMPLATE), templates())
            )

    def compile(self, host: Host | None = None, data: bytes | None = None, *, fix: bool = False) -> Compiled:
        host = dataclasses.replace(host or Host(), read=self._read)
        compiler = Compiler(host, self._limits, strict=self._strict, fix=fix)
        return compiler.compile(self.name, data or self._data, self._values)

    def graphs(self, host: Host | None = None) -> list[Graph]:
        """Its graph, then all that it calls. Raises `InvalidWorkflow`."""
        graphs, problems, _ = self.compile(host)
        if problems:
            raise InvalidWorkflow(f"{self.name} is not a valid work graph.\n{spell_problems(problems)}", problems)
        return graphs

    def _read_subgraph(self, holder: str, name: str) -> tuple[str, bytes] | None:
        if name.startswith(TEMPLATE) or not name.lower().endswith(SUFFIXES):
            return _template(name)
        path = (Path(holder).parent / name).resolve()
        return str(path), read_capped(path, Bounds.of(self._limits).bytes)


def _template(name: str) -> tuple[str, bytes] | None:
    name = name.removeprefix(TEMPLATE)
    return (TEMPLATE + name, templates()[name]) if name in templates() else None


def host_of(steps: Mapping[str, Step[..., Any]]) -> Host:
    return Host(
        steps={name: step.full_policy for name, step in steps.items()},
        unfit={name: why for name, step in steps.items() if (why := step.unfit_as_node())},
        without_upstream={name for name, step in steps.items() if step.acts_without_upstream},
    )


class WorkGraph(FileWorkflow):
    def __init__(
        self,
        file: WorkFile,
        steps: Collection[Step[..., Any]],
        workflows: Mapping[str, Workflow],
        name: str | None,
        budget: Budget | None,
    ) -> None:
        self._file, self._allowance = file, compile_budget(budget)
        super().__init__(steps, workflows)
        self.name = self.name if name is None else check_name(name, "A workflow's name")

    def _compile(self, find: Callable[[str], Workflow | None]) -> list[Graph]:
        def family(name: str) -> list[Graph]:
            return [member.graph for member in found.family] if (found := find(name)) else []

        workflows = {name: partial(family, name) for name in self._workflows}
        return self._file.graphs(dataclasses.replace(host_of(self._steps), workflows=workflows))

    @cached_property
    def graph(self) -> Graph:
        return self._checked(replace(self._graphs[0], name=self.name, budget=self._allowance))

    @cached_property
    def called(self) -> list[Workflow]:
        named = {member.graph.digest for workflow in self._subgraphs.values() for member in workflow.family}
        own = {graph.digest: graph for graph in self._graphs[1:] if graph.digest not in named}
        return [*self._subgraphs.values(), *map(CompiledWorkflow, own.values())]
