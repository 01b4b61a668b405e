"""The part of the laws' checker that follows failure edges. Like the rest, it shares no code with the machine."""

from collections import Counter
from collections.abc import Iterator

from ledgerwork.core.events import edges as ev
from ledgerwork.core.graphs.model import Graph


class EdgeWatcher:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._taken: Counter[tuple[str, str | None]] = Counter()
        self._withheld: dict[str, set[str]] = {}  # by target: the nodes whose revisit has yet to begin

    @property
    def bypassed(self) -> set[str]:
        """The nodes that a forward edge, taken or not, can have skipped directly."""
        graph = self._graph
        return {child for names in graph.rescues.values() for name in names for child in graph.children[name]}

    def region(self, target: str) -> set[str]:
        """The nodes that a backward edge sends round again, with those in their bodies."""
        top = self._graph.downstream({target})
        return {name for name, owners in self._graph.owners.items() if (*owners, name)[0] in top}

    def withholds(self, node: str) -> bool:
        return bool(self._withheld) and any(node in region for region in self._withheld.values())

    def take(self, fact: ev.EdgeTaken) -> Iterator[tuple[int, str]]:
        wanted = (fact.to, fact.reason, fact.forward)
        edge = next((e for e in self._graph.by_name[fact.node].edges if (e.to, e.reason, e.forward) == wanted), None)
        if edge is None or self.withholds(fact.node):
            yield 5, "the graph has no such edge, or the failure is that of a superseded visit"
        elif not edge.forward:
            self._taken[fact.node, fact.reason] += 1
            if self._taken[fact.node, fact.reason] > edge.max_loops or self._taken.total() > self._graph.max_backward:
                yield 5, "a breaker should have tripped"
            region = self.region(fact.to)
            self._withheld = {to: nodes for to, nodes in self._withheld.items() if to not in region} | {fact.to: region}

    def begin(self, fact: ev.RevisitBegan) -> set[str] | None:
        """The nodes that may start again. None if no edge has led there."""
        return self._withheld.pop(fact.to, None)

    def retry(self) -> None:
        self._taken.clear()
        self._withheld.clear()
