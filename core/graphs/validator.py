"""The one validator. It reports every mistake in a graph at once, whatever the graph was written in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from ledgerwork.core.errors import UsageError, suggest
from ledgerwork.core.graphs.expressions import references
from ledgerwork.core.graphs.model import Graph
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
    if len(graph.nodes) > limits.nodes:
        return [too_many_nodes(len(graph.nodes), limits)]
    return [*_duplicates(graph), *_unknown_nodes(graph), *_cycles(graph), *_keys(graph)]


def too_many_nodes(count: int, limits: Limits) -> Problem:
    detail = f"The graph has {count:,} nodes; the limit is {limits.nodes:,} (LEDGERWORK_MAX_NODES)."
    return Problem("graph-size", None, detail)


def _duplicates(graph: Graph) -> Iterator[Problem]:
    for name, count in Counter(node.name for node in graph.nodes).items():
        if count > 1:
            yield Problem("duplicate-node", name, f"{count} nodes are named {name!r}. Give each its own name.")


def _unknown_nodes(graph: Graph) -> Iterator[Problem]:
    wanted: list[tuple[str | None, str]] = [(None, r.node) for r in references(graph.output) if r.node]
    wanted += [(name, parent) for name, parents in graph.parents.items() for parent in parents]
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
    for node in graph.nodes:
        if node.key is not None and node.policy.effect is None:
            detail = f'{node.name!r} has a key but no effect to share. Give it effect="idempotent" or "once".'
            yield Problem("key-without-effect", node.name, detail)
