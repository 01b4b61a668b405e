"""Which nodes are upstream of which. The graph may still have cycles and unknown names.

A set of nodes is an integer with one bit for each, in topological order. So a question about any two nodes
costs one machine operation for each 30 nodes, and the highest bit of a set is the nearest node in it.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

Links = Mapping[str, Sequence[str]]


class Ancestry:
    def __init__(self, parents: Links, children: Links) -> None:
        self._parents = parents
        # The strongly connected components, in topological order.
        self.components = _components(parents, children)

    def is_upstream(self, name: str, of: str) -> bool:
        return bool(self._upstream[of] & 1 << self._place[name])

    def among(self, names: Iterable[str]) -> int:
        found = 0
        for name in names:
            found |= 1 << self._place[name]
        return found

    def nearest(self, among: int, to: str) -> str | None:
        """The last node of `among` that is upstream of `to`."""
        return self._last(self._upstream[to] & among)

    def before(self, name: str) -> str | None:
        """The node's immediate dominator (for a join, the node before the fork), or else its last parent."""
        return self._last(self._dominators[name] or self.among(self._earlier_parents(name)))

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
    def _upstream(self) -> dict[str, int]:
        upstream: dict[str, int] = {}
        place, parents = self._place, self._parents
        for component in self.components:
            found = 0
            for parent in (parent for name in component for parent in parents[name] if parent in place):
                found |= upstream.get(parent, 0) | 1 << place[parent]
            upstream.update(dict.fromkeys(component, found))
        return upstream

    @cached_property
    def _dominators(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for name in self._order:
            common = -1
            for parent in self._earlier_parents(name):
                common &= found[parent] | 1 << self._place[parent]
            found[name] = max(common, 0)
        return found


def _components(parents: Links, children: Links) -> list[list[str]]:
    """Kosaraju's algorithm, without recursion, since a chain may be longer than the stack is deep."""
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
