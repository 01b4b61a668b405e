"""The one validator. It reports every mistake in a graph at once, whatever the graph was written in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from ledgerwork.core.errors import UsageError, suggest
from ledgerwork.core.graphs.expressions import Ref, references
from ledgerwork.core.graphs.model import Graph, uses
from ledgerwork.core.graphs.nodes import Choice, StepNode
from ledgerwork.core.limits import Limits
from ledgerwork.core.names import shorten


class Problem(NamedTuple):
    rule: str
    node: str | None
    detail: str


class InvalidWorkflow(UsageError):
    """A workflow cannot be built. `problems` lists what the validator found, if it got that far."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


def validate(graph: Graph, limits: Limits) -> list[Problem]:
    if len(graph.placed) > limits.nodes:
        return [too_many_nodes(len(graph.placed), limits)]
    if duplicates := list(_duplicates(graph)):
        return [*duplicates, *_unknown_nodes(graph)]  # what waits for what cannot be told
    return [*_unknown_nodes(graph), *_scopes(graph), *_cycles(graph), *_keys(graph)]


def too_many_nodes(count: int, limits: Limits) -> Problem:
    detail = f"The graph has {count:,} nodes; the limit is {limits.nodes:,} (LEDGERWORK_MAX_NODES)."
    return Problem("graph-size", None, detail)


def _duplicates(graph: Graph) -> Iterator[Problem]:
    for name, count in Counter(node.name for node, _ in graph.placed).items():
        if count > 1:
            yield Problem("duplicate-node", name, f"{count} nodes are named {name!r}. Give each its own name.")


def _mentions(graph: Graph) -> Iterator[tuple[str | None, tuple[str, ...], Ref]]:
    """Everything that names a node: who does, inside which maps and loops, and how."""
    yield from ((None, (), ref) for ref in references(graph.output))
    for node, owners in graph.placed:
        yield from ((node.name, place, ref) for place, ref in uses(node, owners))
        names = (*node.after, *(guard.choice for guard in node.guards))
        yield from ((node.name, owners, Ref(node=name)) for name in names)


def _scopes(graph: Graph) -> Iterator[Problem]:
    found: dict[Problem, None] = {}
    for user, place, ref in _mentions(graph):
        if ref.node in graph.by_name:
            assert ref.node
            around = graph.owners[ref.node] + (() if ref.part == "output" else (ref.node,))
            if place[: len(around)] != around:
                what = repr(ref.node) if ref.part == "output" else f"The {ref.part}"
                detail = f"{what} exists only inside {around[-1]!r}. Outside, use the output of {around[-1]!r}."
                found[Problem("out-of-scope", user, detail)] = None
    for node, owners in graph.placed:
        for name in (guard.choice for guard in node.guards if guard.choice in graph.by_name):
            if not isinstance(graph.by_name[name], Choice) or graph.owners[name] != owners:
                found[Problem("out-of-scope", node.name, f"{name!r} is not a branch beside {node.name!r}.")] = None
    yield from found


def _unknown_nodes(graph: Graph) -> Iterator[Problem]:
    wanted: list[tuple[str | None, str]] = [(user, ref.node) for user, _, ref in _mentions(graph) if ref.node]
    missing = [pair for pair in dict.fromkeys(wanted) if pair[1] not in graph.by_name]
    for count, (user, name) in enumerate(missing):
        hint = suggest(name, graph.by_name) if count < 10 else ""  # each hint reads every name
        yield Problem("unknown-node", user, f"There is no node {name!r}.{hint}")


def _cycles(graph: Graph) -> Iterator[Problem]:
    try:
        TopologicalSorter(graph.parents).prepare()
    except CycleError as error:
        cycle = error.args[1]
        yield Problem("acyclic", cycle[0], f"These wait for each other: {shorten(' -> '.join(cycle), 400)}.")


def _keys(graph: Graph) -> Iterator[Problem]:
    for node in graph.by_name.values():
        if isinstance(node, StepNode) and node.key is not None and node.policy.effect is None:
            detail = f'{node.name!r} has a key but no effect to share. Give it effect="idempotent" or "once".'
            yield Problem("key-without-effect", node.name, detail)
