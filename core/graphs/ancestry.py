"""What lies upstream of what, for a whole graph at once. The graph may still have cycles and unknown names.

A set of nodes is an integer with one bit for each, in topological order. So a question about any two nodes
costs one machine operation for each 30 nodes, and the highest bit of a set is the nearest node in it.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

Links = Mapping[str, Sequence[str]]


class Ancestry:
    def __init__(self, parents: Links, children: Links) -> None:
        self._parents = parents
        # The nodes of a cycle are one component, and every other node is one by itself. Upstream comes first.
        self.components = _components(parents, children)

    def is_upstream(self, name: str, of: str) -> bool:
        return bool(self._above[of] & 1 << self._place[name])

    def among(self, names: Iterable[str]) -> int:
        found = 0
        for name in names:
            found |= 1 << self._place[name]
        return found

    def nearest(self, among: int, to: str) -> str | None:
        """The last of these nodes that lies upstream of that one."""
        return self._last(self._above[to] & among)

    def before(self, name: str) -> str | None:
        """The nearest node that every path to this one passes: its parent or, for a join, the node before the fork.

        Where paths have no node in common, it is the last of its parents.
        """
        return self._last(self._gates[name] or self.among(self._earlier_parents(name)))

    def _last(self, nodes: int) -> str | None:
        return self._order[nodes.bit_length() - 1] if nodes else None

    def _earlier_parents(self, name: str) -> list[str]:
        place = self._place
        return [parent for parent in self._parents[name] if place.get(parent, len(place)) < place[name]]

    @cached_property
    def _order(self) -> list[str]:
        return [name for component in self.components for name in component]

    @cached_property
    def _place(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self._order)}

    @cached_property
    def _above(self) -> dict[str, int]:
        above: dict[str, int] = {}
        place, parents = self._place, self._parents
        for component in self.components:
            found = 0
            for parent in (parent for name in component for parent in parents[name] if parent in place):
                found |= above.get(parent, 0) | 1 << place[parent]
            above.update(dict.fromkeys(component, found))
        return above

    @cached_property
    def _gates(self) -> dict[str, int]:
        """For each node, its dominators."""
        gates: dict[str, int] = {}
        for name in self._order:
            common = -1
            for parent in self._earlier_parents(name):
                common &= gates[parent] | 1 << self._place[parent]
            gates[name] = max(common, 0)
        return gates


def _components(parents: Links, children: Links) -> list[list[str]]:
    """Kosaraju's two walks, as loops, since a chain may be far longer than the stack is deep."""
    finished: list[str] = []
    unplaced: set[str] = set()
    walk = list(parents)[::-1]
    left: set[str] = set()
    while walk:
        name = walk[-1]
        if name not in unplaced:
            unplaced.add(name)
            walk += [child for child in children[name] if child not in unplaced]
        elif walk.pop() not in left:
            left.add(name)
            finished.append(name)
    components = []
    for root in reversed(finished):
        if root in unplaced:
            unplaced.remove(root)
            components.append(component := [root])
            for name in component:
                fresh = [parent for parent in parents[name] if parent in unplaced]
                unplaced.difference_update(fresh)
                component += fresh
    return components
