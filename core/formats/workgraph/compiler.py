"""Compiling a work-graph file and its subgraphs to `Graph`s, reporting every problem at once."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec.structs import replace

from ledgerwork.core.errors import InvalidValue, suggest
from ledgerwork.core.formats.workgraph import documents
from ledgerwork.core.formats.workgraph.bounds import Bounds
from ledgerwork.core.formats.workgraph.edges import wire, with_edges
from ledgerwork.core.formats.workgraph.errors import Unreadable
from ledgerwork.core.formats.workgraph.fields import Contract, FileEdge, FileGraph, FileNode, S, convert
from ledgerwork.core.formats.workgraph.placeholders import Filler, Values
from ledgerwork.core.graphs import nodes
from ledgerwork.core.graphs.expressions import DictOf, Ref
from ledgerwork.core.graphs.model import Graph, inside_of
from ledgerwork.core.graphs.policy import Policy
from ledgerwork.core.graphs.rules import Problem, Rule
from ledgerwork.core.graphs.validator import proposals, validate
from ledgerwork.core.size_limits import Limits

_LEAST_BYTES = 16  # that a node, an edge or a contract takes to write
_MOST_HINTS = 10  # each suggestion reads every name


@dataclass(frozen=True)
class Host:
    """What a file's names can mean. With no `steps` there is no app, and names are not checked."""

    steps: Mapping[str, Policy] | None = None
    unfit: Mapping[str, str] = field(default_factory=dict)  # why a step cannot be a node
    workflows: Mapping[str, Callable[[], list[Graph]]] = field(default_factory=dict)  # each with all that it calls
    # Given a file and what it names, the name and bytes of that file or template. Raises `OSError`.
    read: Callable[[str, str], tuple[str, bytes] | None] = lambda file, name: None
    without_upstream: Collection[str] = ()  # the steps with an effect that take no `upstream`, so cannot depend on it


class Compiled(NamedTuple):
    graphs: list[Graph]  # the file's own, then all that it calls. None of them may run if there are problems
    problems: list[Problem]
    fixed: Any  # if that was asked for: the document, with the default edges that the validator proposes


class _Place(NamedTuple):
    files: tuple[str, ...]  # from the outermost to the current one
    nodes: tuple[str, ...]  # the subgraph nodes around it
    values: ChainMap[str, str | int]  # never copied, since every subgraph would pay for all of them


class Compiler:
    """For one file, or with `parents_backward` for a plan, which may be run again and may not use graphFrom."""

    def __init__(
        self, host: Host, limits: Limits, *, strict: bool, parents_backward: int | None = None, fix: bool = False
    ) -> None:
        self._host, self._limits, self._strict, self._fix = host, limits, strict, fix
        self._bounds, self._planned = Bounds.of(limits, parents_backward), parents_backward is not None
        self._filler, self._nodes = Filler(self._bounds), 0
        self._room = self._bounds.bytes  # a file counts each time that it is used as a subgraph
        self._problems: list[Problem] = []

    def compile(self, file: str, data: bytes, values: Values) -> Compiled:
        try:
            document = documents.read(data, self._bounds, as_json=documents.is_json(file))
            graphs, fixed = self._graph(document, PurePath(file).stem, _Place((file,), (), ChainMap(dict(values))))
        except Unreadable as error:
            return Compiled([], [error.rule.broken(None, str(error))], None)
        for name in () if self._problems else sorted(values.keys() - self._filler.seen):
            detail = f"There is no placeholder {name!r}.{suggest(name, self._filler.seen)}"
            self._problems.append(Rule.PLACEHOLDER.broken(None, detail))
        return Compiled(graphs, list(dict.fromkeys(self._problems)), fixed)

    def _report(self, place: _Place, rule: Rule, node: str | None, detail: str) -> None:
        self._add(place, rule.broken(node, detail))

    def _add(self, place: _Place, problem: Problem) -> None:
        path = "/".join(filter(None, [*place.nodes, problem.node])) or None
        where = f"In {place.files[-1]}: " if place.files[1:] else ""
        self._problems.append(problem._replace(node=path, detail=where + problem.detail))

    def _read(self, given: object, shape: type[S], place: _Place, where: str, node: object = None) -> S | None:
        self._spend(_LEAST_BYTES)
        found, mistake = None, None
        try:
            found = convert(given, shape, self._filler, place.values)
        except Unreadable:
            raise
        except InvalidValue as error:
            mistake = f"{where}: {error}"
        if self._lacks_values(place):
            return None
        if mistake:
            self._report(
                place, Rule.FILE_FORMAT, node if isinstance(node, str) and node.isprintable() else None, mistake
            )
        return found

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise self._bounds.too_large("The file, with its subgraphs written out, expands")

    def _lacks_values(self, place: _Place) -> bool:
        missing, self._filler.missing = self._filler.missing, {}
        for name in missing:
            self._report(place, Rule.PLACEHOLDER, None, f"The placeholder {{{{{name}}}}} has no value.")
        return bool(missing)

    def _graph(self, document: Any, name: str, place: _Place) -> tuple[list[Graph], Any]:
        defaults = document.get("placeholders") if isinstance(document, dict) else None
        if isinstance(defaults, dict):
            place = place._replace(values=ChainMap(*place.values.maps, defaults))
        head = self._read(document, FileGraph, place, "The graph")
        if head is None:
            return [], document
        self._nodes += len(head.nodes)
        self._bounds.check_nodes(self._nodes)
        self._bounds.check_backward(head.max_backward)
        listed = [
            self._read(given, FileNode, place, f"nodes[{at}]", isinstance(given, dict) and given.get("nodeName"))
            for at, given in enumerate(head.nodes)
        ]
        edges = [self._read(given, FileEdge, place, f"edges[{at}]") for at, given in enumerate(head.edges or ())]
        called: list[Graph] = []
        written = list(document["nodes"])
        built = [self._node(node, place, called, written, at) if node else None for at, node in enumerate(listed)]
        if None in built or None in edges:
            return [], document  # the rules would only report what follows from the parts that are missing

        wired = wire([node for node in built if node], [edge for edge in edges if edge])
        graph = Graph(
            name=head.name or name,
            nodes=wired.nodes,
            output=DictOf(items={node.name: Ref(node=node.name) for node in wired.nodes}),
            on_dead_end=head.on_dead_end,
            max_backward=head.max_backward,
            is_work=True,
            limits=None if self._limits == Limits() else self._limits,
        )
        repeated = self._planned and not place.nodes
        found = validate(graph, self._limits, strict=self._strict, strays=wired.strays, repeated=repeated)
        for problem in (*wired.problems, *found):
            self._add(place, problem)
        wanted = proposals(graph, strict=self._strict) if found and self._fix else []
        return [graph, *called], with_edges(document | {"nodes": written}, graph, wanted)

    def _node(
        self, given: FileNode, place: _Place, called: list[Graph], written: list[Any], at: int
    ) -> nodes.Node | None:
        name = given.node_name
        contracts = [
            self._read(each, Contract, place, f"nodes[{at}].contracts[{number}]", name)
            for number, each in enumerate(given.contracts or ())
        ]
        common: dict[str, Any] = {"name": name, "remediation_from": given.remediation_from}
        for role in ("needs", "produces") if contracts else ():
            common[role] = tuple(dict.fromkeys(each.name for each in contracts if each and each.role == role))
        upstream = Ref(part="upstream", of=name)
        node: nodes.Node
        if given.node_type == "agent_call":
            key = Ref(keys=tuple(given.key.split(".")[1:])) if given.key else None
            policy = self._step(given.agent or name, place, name)
            policy = policy if self._host.steps is not None or not key else replace(policy, effect="idempotent")
            if key and policy.step in self._host.without_upstream:
                common["key_ignores"] = ("upstream",)
            node = nodes.StepNode(policy=policy, inputs={"input": Ref(), "upstream": upstream}, key=key, **common)
        elif given.graph_from:
            steps = self._offered(given, place)
            without = tuple(step for step in steps if step in self._host.without_upstream)
            plan = nodes.Plan(graph=Ref(node=given.graph_from), steps=steps, without_upstream=without)
            node = nodes.Call(workflow=name, graph="", input=Ref(), upstream=upstream, undoes=True, plan=plan, **common)
        else:
            family, fixed = self._subgraph(given, place)
            written[at] = written[at] | {"graph": fixed} if isinstance(given.graph, dict) else written[at]
            called += family
            child = family[0] if family else Graph(name=given.graph if isinstance(given.graph, str) else name, nodes=())
            common |= {"workflow": child.name, "graph": child.digest, "undoes": child.undoes}
            node = nodes.Call(input=Ref(), upstream=upstream, inside=inside_of(family), **common)
        return None if None in contracts else node

    def _step(self, agent: str, place: _Place, node: str) -> Policy:
        steps = self._host.steps
        if agent in self._host.unfit:
            self._report(place, Rule.UNFIT_AGENT, node, self._host.unfit[agent])
        elif steps is not None and agent not in steps:
            hint = suggest(agent, steps) if len(self._problems) < _MOST_HINTS else ""
            self._report(place, Rule.UNKNOWN_AGENT, node, f"There is no step or agent {agent!r}.{hint}")
        policy = (steps or {}).get(agent) or Policy(step=agent)
        return policy if policy.evidence else replace(policy, evidence="report")

    def _offered(self, given: FileNode, place: _Place) -> dict[str, Policy]:
        if self._planned:
            self._report(place, Rule.FILE_FORMAT, given.node_name, "A plan cannot use graphFrom.")
        everything = [name for name in self._host.steps or () if name not in self._host.unfit]
        names = everything if given.agents is None else given.agents
        return {name: self._step(name, place, given.node_name) for name in sorted(names)}

    def _subgraph(self, given: FileNode, place: _Place) -> tuple[list[Graph], Any]:
        name, wanted = given.node_name, given.graph
        own = self._filler.fill(given.values or {}, place.values)
        inner = _Place(place.files, (*place.nodes, name), place.values.new_child(own))
        if self._lacks_values(place):
            return [], wanted
        self._bounds.check_subgraphs(len(inner.nodes))
        if not isinstance(wanted, str):
            return self._graph(wanted, name, inner)
        if wanted in self._host.workflows:
            return self._host.workflows[wanted](), None
        try:
            found = self._host.read(place.files[-1], wanted)
        except OSError as error:
            self._report(place, Rule.UNKNOWN_GRAPH, name, f"{wanted} cannot be read: {error.strerror or error}.")
            return [], None
        if found is None:
            if self._host.steps is not None:
                hint = "Write the graph in place." if self._planned else suggest(wanted, self._host.workflows)
                self._report(place, Rule.UNKNOWN_GRAPH, name, f"There is no graph {wanted!r}. {hint.strip()}".strip())
            return [], None
        file, data = found
        if file in place.files:
            self._report(
                place, Rule.ACYCLIC, name, f"These files hold each other: {' -> '.join([*place.files, file])}."
            )
            return [], None
        self._spend(len(data))
        inner = inner._replace(files=(*place.files, file))
        try:
            document = documents.read(data, self._bounds, as_json=documents.is_json(file))
        except Unreadable as error:
            self._report(inner, error.rule, None, str(error))
            return [], None
        return self._graph(document, PurePath(file).stem, inner)
