"""The validator. It reports every mistake in a graph at once, whatever format the graph was written in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise

from ledgerwork.core.errors import UsageError, suggest
from ledgerwork.core.graphs import edge_rules
from ledgerwork.core.graphs.expressions import Ref, references
from ledgerwork.core.graphs.model import Graph, uses
from ledgerwork.core.graphs.nodes import Choice, StepNode
from ledgerwork.core.graphs.rules import Problem as Problem
from ledgerwork.core.graphs.rules import Rule
from ledgerwork.core.names import shorten
from ledgerwork.core.size_limits import Limits

_MOST_SPELLED = 50
# Edges of a file that belong to no node, each as its other end and the unknown name.
Strays = Sequence[tuple[str, str]]


class InvalidWorkflow(UsageError):
    """A workflow cannot be built. `problems` lists what the validator found, if it got that far."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


def validate(
    graph: Graph, limits: Limits, *, strict: bool = False, strays: Strays = (), repeated: bool = False
) -> list[Problem]:
    """`strict` requires a default edge on every step but the entry. Set `repeated` if the graph may run again."""
    if len(graph.placed) > limits.nodes:
        return [too_many_nodes(len(graph.placed), limits.nodes)]
    found = [*_duplicates(graph), *_unknown_nodes(graph, strays)]
    if len(graph.by_name) < len(graph.placed) and not graph.is_work:
        return found  # duplicate names make dependencies ambiguous, except in a work graph
    found += [*dict.fromkeys(_scopes(graph)), *_cycles(graph), *_keys(graph)]
    return [*found, *edge_rules.check(graph, strict=strict, repeated=repeated)]


def proposals(graph: Graph, *, strict: bool) -> list[tuple[str, str]]:
    """The backward default edges that would mend `fail-fallback-edge`, as pairs of from and to."""
    return [(name, to) for name, to in edge_rules.missing_defaults(graph, strict=strict) if to]


def spell_problems(problems: Sequence[Problem]) -> str:
    lines = [str(problem) for problem in problems[:_MOST_SPELLED]]
    return "\n".join(lines + [f"... and {len(problems) - len(lines):,} more."] * (len(problems) > len(lines)))


def too_many_nodes(count: int, most: int) -> Problem:
    detail = f"The graph has {count:,} nodes; the limit is {most:,} (LEDGERWORK_MAX_NODES)."
    return Rule.GRAPH_SIZE.broken(None, detail)


def _duplicates(graph: Graph) -> Iterator[Problem]:
    for name, count in Counter(node.name for node, _ in graph.placed).items():
        if count > 1:
            yield Rule.DUPLICATE_NODE.broken(name, f"{count} nodes are named {name!r}. Give each its own name.")


def _mentions(graph: Graph) -> Iterator[tuple[str | None, tuple[str, ...], Ref]]:
    """Each mention of a node: the node that makes it, the maps and loops around it, and the reference."""
    yield from ((None, (), ref) for ref in references(graph.output))
    for node, owners in graph.placed:
        yield from ((node.name, place, ref) for place, ref in uses(node, owners))
        names = (*node.after, *(guard.choice for guard in node.guards))
        yield from ((node.name, owners, Ref(node=name)) for name in names)


def _scopes(graph: Graph) -> Iterator[Problem]:
    for user, place, ref in _mentions(graph):
        if ref.node is not None and ref.node in graph.by_name:
            around = graph.owners[ref.node] + (() if ref.part == "output" else (ref.node,))
            if place[: len(around)] != around:
                what = repr(ref.node) if ref.part == "output" else f"The {ref.part}"
                detail = f"{what} exists only inside {around[-1]!r}. Outside, use the output of {around[-1]!r}."
                yield Rule.OUT_OF_SCOPE.broken(user, detail)
    for node, owners in graph.placed:
        for name in (guard.choice for guard in node.guards if guard.choice in graph.by_name):
            if not isinstance(graph.by_name[name], Choice) or graph.owners[name] != owners:
                yield Rule.OUT_OF_SCOPE.broken(node.name, f"{name!r} is not a branch beside {node.name!r}.")


def _unknown_nodes(graph: Graph, strays: Strays) -> Iterator[Problem]:
    mentioned = ((user, ref.node) for user, _, ref in _mentions(graph) if ref.node)
    led_to = ((node.name, edge.to) for node, _ in graph.placed for edge in node.edges)
    missing: dict[str, str | None] = {}  # each with the first node that names it
    for user, name in chain(mentioned, led_to, strays):
        if name not in graph.by_name:
            missing.setdefault(name, user if user in graph.by_name else None)
    for count, (name, user) in enumerate(missing.items()):
        hint = suggest(name, graph.by_name) if count < 10 else ""  # each hint reads every name
        yield Rule.UNKNOWN_NODE.broken(user, f"There is no node {name!r}.{hint}")


def _cycles(graph: Graph) -> Iterator[Problem]:
    """One problem for each strongly connected component, however many cycles it has."""
    for component in (each for each in graph.ancestry.components if len(each) > 1 or each[0] in graph.parents[each[0]]):
        try:
            TopologicalSorter({name: graph.parents[name] for name in component}).prepare()
        except CycleError as error:
            cycle = error.args[1]
            detail = f"These wait for each other: {shorten(' -> '.join(cycle), 400)}."
            if graph.is_work and any(start in graph.rescues.get(end, ()) for start, end in pairwise(cycle)):
                detail += ' A fail edge that leads back needs "edgeKind": "backward".'
            yield Rule.ACYCLIC.broken(cycle[0], detail)


def _keys(graph: Graph) -> Iterator[Problem]:
    for node in graph.by_name.values():
        if isinstance(node, StepNode) and node.key is not None and node.policy.effect is None:
            detail = f'{node.name!r} has a key but no effect to share. Give it effect="idempotent" or "once".'
            yield Rule.KEY_WITHOUT_EFFECT.broken(node.name, detail)
