"""What workflows loaded from `.bloge` files and from work graphs have in common."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ledgerwork.api.authoring.steps import Step
from ledgerwork.api.authoring.type_checks import Child, Mistake, TypeCheck
from ledgerwork.api.authoring.workflows import Workflow
from ledgerwork.core.errors import InvalidValue, NotFound, suggest
from ledgerwork.core.formats.bloge.function_calls import PASSING_STEP
from ledgerwork.core.graphs import secrets
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import Call, StepNode
from ledgerwork.core.graphs.rewriting import rewritten
from ledgerwork.core.graphs.validator import InvalidWorkflow


def _pass(value: Any) -> Any:
    return value


_PASSING: Step[..., Any] = Step(_pass, name=PASSING_STEP)


def read_file(path: str, most: int, suffixes: Collection[str]) -> bytes:
    try:
        return read_capped(Path(path), most)
    except FileNotFoundError:
        beside = (str(other) for suffix in suffixes for other in Path(path).parent.glob(f"*{suffix}"))
        raise NotFound(f"There is no file {path}.{suggest(path, beside)}") from None
    except OSError as error:
        raise InvalidValue(f"{path} cannot be read: {error.strerror}.") from None


def read_capped(path: Path, most: int) -> bytes:
    """Read at most one byte past the limit, so that the caller can tell that the file is too large."""
    with path.open("rb") as file:
        return file.read(most + 1)


def _as_child(graph: Graph) -> Child:
    return Child(secrets=graph.secrets.get(secrets.INPUT, ()))


class CompiledWorkflow(Workflow):
    """A workflow whose graph is already compiled, such as a subgraph inside a file."""

    def __init__(self, graph: Graph) -> None:
        self.name, self._graph, self._child = graph.name, graph, _as_child(graph)

    def check(self) -> None:
        """It was checked when it was compiled."""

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


class FileWorkflow(CompiledWorkflow):
    """Compiled twice: at once, to report mistakes, and on first use, to include reconcilers declared since."""

    def __init__(self, steps: Collection[Step[..., Any]], workflows: Mapping[str, Workflow]) -> None:
        self._steps, self._workflows = {step.name: step for step in steps}, dict(workflows)
        self._subgraphs: dict[str, Workflow] = {}
        super().__init__(self._compile(self._note_subgraph)[0])

    @abstractmethod
    def _compile(self, find: Callable[[str], Workflow | None]) -> list[Graph]:
        """Return the file's graph, then the graphs that it calls. `find` looks up one of the app's workflows."""

    def _note_subgraph(self, name: str) -> None:
        """Reading the workflow's graph now would freeze it before its module has declared everything."""
        self._subgraphs[name] = self._workflows[name]

    @cached_property
    def _graphs(self) -> list[Graph]:
        if self._building:
            raise InvalidWorkflow(f"{self.name!r} would call itself through a subgraph, and a graph is finite.")
        for step in self._steps.values():
            step.check()
        self._building = True
        try:
            return self._with_inner_secrets(*self._compile(self._workflows.get))
        finally:
            self._building = False

    def _with_inner_secrets(self, top: Graph, *called: Graph) -> list[Graph]:
        """Mark the secrets in the graphs that are not the app's, such as imports. That changes their digests."""
        declared = {member.graph.digest for workflow in self._subgraphs.values() for member in workflow.family}
        by_digest = {graph.digest: graph for graph in called}

        def linked(part: Any) -> Any:
            is_known = isinstance(part, Call) and part.graph in by_digest
            return replace(part, graph=new) if is_known and (new := marked(part.graph).digest) != part.graph else part

        @cache
        def marked(digest: str) -> Graph:
            if digest in declared:
                return by_digest[digest]
            calls = (node for node in by_digest[digest].by_name.values() if isinstance(node, Call))
            children = {call.workflow: _as_child(marked(call.graph)) for call in calls if call.graph in by_digest}
            graph = rewritten(by_digest[digest], linked)
            return TypeCheck(graph, self._steps.values(), children).with_secrets(graph)

        return [rewritten(top, linked), *(marked(graph.digest) for graph in called)] if called else [top]

    def _checked(self, graph: Graph) -> Graph:
        try:
            return self._typed(graph, self._steps.values(), final=True)
        except Mistake as mistake:
            where = "" if mistake.node is None else f", node {mistake.node!r}"
            raise InvalidWorkflow(f"Workflow {self.name!r}{where}: {mistake}") from None
