"""Checking nodes' outputs against their declared types.

The check is a node of its own, `name (output)`. So a step whose output does not fit keeps its receipt and can still
be compensated, and it makes no difference whether a worker, a reconciler or a person gave that output.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from ledgerwork.core.formats.bloge.declared_types import Shape
from ledgerwork.core.formats.bloge.values import apply, const
from ledgerwork.core.graphs.expressions import NOTHING, Let, Ref
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import Compute, Loop, Map, Node


def with_checks(graph: Graph, declared: Mapping[str, Shape]) -> Graph:
    """Whatever follows a node with a declared output also waits for its check."""

    def checked(nodes: tuple[Node, ...]) -> Iterator[Node]:
        for node in nodes:
            if checks := [_check_of(source) for source in graph.sources[node.name] if source in declared]:
                node = replace(node, after=(*node.after, *checks))
            if isinstance(node, Map | Loop):
                node = replace(node, body=replace(node.body, nodes=tuple(checked(node.body.nodes))))
            yield node
            if shape := declared.get(node.name):
                fits = apply("conform", Ref(node=node.name), const(shape), const(f"{node.name}.output"))
                yield Compute(name=_check_of(node.name), value=Let(names=("(checked)",), items=(fits, NOTHING)))

    return replace(graph, nodes=tuple(checked(graph.nodes)))


def _check_of(name: str) -> str:
    return f"{name} (output)"
