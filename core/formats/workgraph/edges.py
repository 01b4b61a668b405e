"""A file lists its edges apart from its nodes, and a `Graph` keeps each with a node. This converts, both ways."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ledgerwork.core.formats.workgraph.fields import FileEdge
from ledgerwork.core.graphs import nodes
from ledgerwork.core.graphs.edge_rules import as_written
from ledgerwork.core.graphs.model import DEFAULT_MAX_BACKWARD, Graph
from ledgerwork.core.graphs.nodes import Node
from ledgerwork.core.graphs.rules import Problem, Rule


class Wired(NamedTuple):
    nodes: tuple[Node, ...]
    strays: list[tuple[str, str]]  # see `validator.Strays`
    problems: list[Problem]


def wire(bare: Sequence[Node], edges: Sequence[FileEdge]) -> Wired:
    names = {node.name for node in bare}
    after: dict[str, dict[str, None]] = {}
    failing: dict[str, list[nodes.Edge]] = {}
    strays, problems = [], []
    for edge in edges:
        forward = edge.edge_kind == "forward"
        owner, other = (edge.source, edge.to) if edge.condition == "fail" else (edge.to, edge.source)
        if owner not in names:
            strays += [(other, owner)] if other in names else [(other, owner), (owner, other)]
        elif edge.condition == "fail":
            most = edge.max_loops or nodes.DEFAULT_MAX_LOOPS
            made = nodes.Edge(to=edge.to, reason=edge.fail_reason, max_loops=most, forward=forward)
            failing.setdefault(owner, []).append(made)
        elif forward:
            after.setdefault(owner, {})[other] = None
        else:
            detail = f'The backward edge from {other!r} to {owner!r} needs "condition": "fail".'
            problems.append(Rule.BACKWARD_EDGE.broken(other, detail))
    wired = (replace(node, after=(*after.get(node.name, ()),), edges=(*failing.get(node.name, ()),)) for node in bare)
    return Wired(tuple(map(nodes.with_way_back, wired)), strays, problems)


def with_edges(document: dict[str, Any], graph: Graph, wanted: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Add these default edges, using the document's unfilled names so that a template stays a template."""
    if not wanted:
        return document
    spelled = {node.name: given["nodeName"] for node, given in zip(graph.nodes, document["nodes"], strict=True)}
    added = [as_written(spelled[name], spelled[to]) for name, to in wanted]
    return document | {"edges": [*(document.get("edges") or ()), *added]}


def as_document(family: Sequence[Graph]) -> dict[str, Any]:
    """A template, given as its graph and all that it calls, with its subgraphs written in place."""
    by_digest = {graph.digest: graph for graph in family}

    def written(node: Node) -> dict[str, Any]:
        head = {"nodeName": node.name} | ({"remediationFrom": node.remediation_from} if node.remediation_from else {})
        if isinstance(node, nodes.Call):
            return {**head, "nodeType": "subgraph", "graph": document(by_digest[node.graph])}
        assert isinstance(node, nodes.StepNode)
        return {**head, "agent": node.policy.step}

    def failing(node: Node, edge: nodes.Edge) -> dict[str, Any]:
        fields = as_written(node.name, edge.to) | {"edgeKind": "forward" if edge.forward else "backward"}
        fields |= {"failReason": edge.reason} if edge.reason else {}
        return fields | ({"maxLoops": edge.max_loops} if edge.max_loops != nodes.DEFAULT_MAX_LOOPS else {})

    def document(graph: Graph) -> dict[str, Any]:
        head: dict[str, Any] = {"onDeadEnd": graph.on_dead_end} if graph.on_dead_end != "block" else {}
        head |= {"maxBackward": graph.max_backward} if graph.max_backward != DEFAULT_MAX_BACKWARD else {}
        edges = [{"from": source, "to": node.name} for node in graph.nodes for source in node.after]
        edges += [failing(node, edge) for node in graph.nodes for edge in node.edges]
        return head | {"nodes": [*map(written, graph.nodes)], "edges": edges}

    return document(family[0])
